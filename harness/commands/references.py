"""`harness references`: fits a finished run's Elo pool, on any machine that has its tables."""

from collections.abc import Sequence
from pathlib import Path

from harness import suites
from harness.commands.report import publish
from harness.config.compose import compose_saved
from harness.errors import InputError, Status
from harness.plan import fetch_tasks
from harness.running.local import fit_references
from harness.store.experiment import PoolKind
from harness.store.folder import RunFolder
from harness.store.loading import load_run


def references(path: Path, overrides: Sequence[str]) -> Status:
    folder = RunFolder(path)
    run = load_run(folder)
    if run.experiment.scored_in is not PoolKind.REFERENCES:
        pool = run.experiment.pool_file or "TabArena's results"
        raise InputError(f"{path} is scored against {pool}. Use `harness report`.")
    config = compose_saved(path / "config.yaml", overrides)
    wanted = [dataset for dataset in run.finished if folder.references(dataset) is None]
    with folder.writing():
        if wanted:
            config.datasets = [dataset.name for dataset in wanted]
            listings = suites.select(config)
            fetch_tasks(config, listings)
            for found, dataset in zip(suites.prepare(config, listings), wanted, strict=True):
                if found != dataset:
                    raise InputError(f"{dataset.name} is not the table that was timed. Restore it.")
            fit_references(wanted, folder, config)
        return publish(folder)
