"""`harness run`: plan, time, fit the reference models, report."""

import contextlib
import copy
import dataclasses
import datetime
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import disk
from harness.assets.sources import without_credentials
from harness.commands.report import add_official_pool, publish, publish_skip
from harness.commands.timing import time_replicates
from harness.compose import to_yaml
from harness.config import Config
from harness.dataset import Dataset, longest_first
from harness.errors import InputError, Status, tell
from harness.plan import NothingChanged, Plan, make_plan
from harness.running.devices import Device, choose_devices
from harness.running.jobs import TimeVariants
from harness.running.local import fit_references
from harness.running.provenance import new_launch
from harness.store.compatibility import differences, loaded_weights
from harness.store.folder import RunFolder
from harness.store.records import PoolKind

NO_GPU = "There is no GPU in this run: every variant runs eagerly, and no graph is captured."
_COLUMNS_SHOWN = 30


def run(config: Config) -> Status:
    try:
        with opened(config) as (folder, measure):
            try:
                measure()
            except KeyboardInterrupt:
                tell(f"Interrupted. The same command with out={folder.path} resumes.")
            return publish(folder)
    except NothingChanged as reason:
        if not config.pass_same_code:
            raise
        return publish_skip(RunFolder(Path(str(config.out)).expanduser()), reason.finding)


@contextlib.contextmanager
def opened(config: Config) -> Iterator[tuple[RunFolder, Callable[[], None]]]:
    """The planned run's folder, held for writing, and the function that fills it."""
    devices = _devices(config)
    on_gpu = devices[0].gpu is not None if devices else bool(config.slurm.gpus_per_task)
    config.out = config.out or default_out(config)
    folder = RunFolder(Path(config.out).expanduser())
    folder.check_usable()
    tell(f"Running suite={config.suite.name} ({config.suite.label} data) into {folder.path}.")
    if not on_gpu:
        tell(NO_GPU)
    plan = make_plan(config, on_gpu)

    def measure() -> None:
        if wanted and plan.experiment.pool is PoolKind.OFFICIAL:
            add_official_pool(folder, config)  # Now, so that nobody learns of it an hour later.
        time_replicates(job, plan, config, devices, launch.id)
        _complete_pool(folder, plan, config)

    with folder.writing():
        job, wanted = _open(folder, plan, config)
        _log_columns(folder, plan)
        launch = new_launch()
        folder.save_launch(launch)
        tell(
            f"{', '.join(plan.experiment.variants)} with "
            f"{plan.experiment.weights.kind} weights: "
            f"{len(wanted)} of {len(plan.experiment.datasets)} dataset(s) to run."
        )
        yield folder, measure


def default_out(config: Config) -> str:
    return f"results/{config.suite.name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"


def _devices(config: Config) -> list[Device]:
    if config.launcher == "local":
        return choose_devices(config.gpus, config.cpu_workers)
    from harness.running.slurm import check_available

    check_available()
    return []


def _open(folder: RunFolder, plan: Plan, config: Config) -> tuple[TimeVariants, list[Dataset]]:
    """Starts or resumes the folder's experiment, and finds the datasets still to run."""
    experiment, done, weights = plan.experiment, {}, {}
    if folder.has_experiment() and (earlier := folder.load()).results:
        # An unfinished dataset is bound to nothing, so a table that failed may be mended.
        settled = dataclasses.replace(earlier.experiment, datasets=earlier.finished)
        if found := differences(settled, experiment):
            raise InputError(
                f"Cannot resume {folder.path}; it differs in {'; '.join(found)}. "
                "Restore that, or choose a new out=."
            )
        if not folder.has_predictions():
            raise InputError(f"{folder.path} has lost its predictions folder. Choose a new out=.")
        datasets = {d.name: d for d in (*earlier.experiment.datasets, *experiment.datasets)}
        experiment = dataclasses.replace(experiment, datasets=list(datasets.values()))
        done = earlier.results
        weights = {name: loaded_weights(done.values(), name)[0] for name in experiment.variants}
    else:
        folder.set_results_aside()
    folder.save_experiment(experiment)
    disk.write_text(folder.path / "config.yaml", to_yaml(_shareable(config)))
    wanted = [dataset for dataset in plan.experiment.datasets if dataset.name not in done]
    job = TimeVariants(folder, weights)
    if config.check_ways and wanted and not any(result.way_checks for result in done.values()):
        job.check_ways_after = longest_first(wanted)[-1].name
    return job, wanted


def _log_columns(folder: RunFolder, plan: Plan) -> None:
    if lines := plan.columns.splitlines():
        disk.write_text(log := folder.path / "logs" / "columns.log", plan.columns)
        tell("\n".join([*lines[:_COLUMNS_SHOWN], f"Every column's type is listed in {log}."]))


def _shareable(config: Config) -> Config:
    config = copy.deepcopy(config)
    for variant in config.variants.values():
        variant.repo = variant.repo and without_credentials(variant.repo)
    return config


def _complete_pool(folder: RunFolder, plan: Plan, config: Config) -> None:
    if plan.experiment.pool is PoolKind.OFFICIAL:
        add_official_pool(folder, config)
    elif config.references:
        finished = [d for d in plan.experiment.datasets if folder.file("datasets", d.name).exists()]
        fit_references(finished, folder, config)
