"""`harness run`: plan, time, fit the reference models, report. `references` does the last two."""

import contextlib
import copy
import dataclasses
import datetime
import importlib.metadata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import disk, suites
from harness.commands.report import add_official_pool, publish, publish_skip
from harness.commands.results import Interrupted, Result
from harness.commands.timing import time_replicates, work_left
from harness.config.compose import compose_saved, to_yaml
from harness.config.models import arms, model_of, spec_for
from harness.dataset import SCALING, longest_first
from harness.errors import InputError, tell
from harness.plan import Plan, make_plan
from harness.plan.code import NothingChanged
from harness.running.devices import Device, check_driver, choose_devices
from harness.running.jobs import TimeVariants
from harness.running.local import fit_references
from harness.running.provenance import new_launch
from harness.schema import AUTO, Config, GraphMode, WeightsKind
from harness.store.experiment import Experiment, PoolKind
from harness.store.fingerprint import differences
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.run import Run

_COLUMNS_SHOWN = 30
_HASHES_OUTSIDE_CODE = 3
"""The first format that does."""


class CannotResume(InputError):
    pass


def run(config: Config, command: Sequence[str] = ()) -> Result:
    """`command` is what the user typed, for the report."""
    try:
        with opened(config, command) as (folder, measure):
            try:
                measure()
            except KeyboardInterrupt:
                tell(f"The same command with out={folder.path} resumes.")
                raise Interrupted(publish(folder)) from None
            return publish(folder)
    except NothingChanged as reason:
        if not config.pass_same_code:
            raise
        return publish_skip(RunFolder(Path(str(config.out)).expanduser()), reason.finding)


def references(path: Path, overrides: Sequence[str]) -> Result:
    """On any machine that has the run's tables."""
    folder = RunFolder(path)
    run = load_run(folder)
    if run.experiment.has_requests:
        raise InputError(f"{path} timed requests, which have no Elo. Use `harness report`.")
    if run.experiment.scored_in is not PoolKind.REFERENCES:
        pool = run.experiment.pool_file or "TabArena's results"
        raise InputError(f"{path} is scored against {pool}. Use `harness report`.")
    config = compose_saved(path / "config.yaml", overrides)
    wanted = [dataset for dataset in run.finished if folder.references(dataset) is None]
    with folder.writing():
        if wanted:
            config.datasets = [dataset.name for dataset in wanted]
            staged = suites.prepare(config, suites.select(config))
            for found, dataset in zip(staged, wanted, strict=True):
                if found != dataset:
                    raise InputError(f"{dataset.name} is not the table that was timed. Restore it.")
            fit_references(wanted, folder, config)
        return publish(folder)


@contextlib.contextmanager
def opened(
    config: Config, command: Sequence[str] = ()
) -> Iterator[tuple[RunFolder, Callable[[], None]]]:
    """The planned run's folder, held for writing, and the function that fills it."""
    devices = devices_for(config)
    on_gpu = uses_gpu(devices, config)
    config.out = config.out or default_out(config)
    folder = RunFolder(Path(config.out).expanduser())
    folder.check_usable()
    tell(f"Running suite={config.suite.name} ({config.suite.label} data) into {folder.path}.")
    if not on_gpu:
        tell_of_no_gpu(config)
    plan = make_plan(config, on_gpu)
    experiment = plan.experiment

    def measure() -> None:
        if due and experiment.scored_in is PoolKind.OFFICIAL:
            add_official_pool(folder, config)  # Now, so that nobody learns of it an hour later.
        time_replicates(job, plan, config, devices, launch.id)
        _complete_pool(folder, plan, config)

    with folder.writing():
        job = _open(folder, plan, config)
        _log_columns(folder, plan)
        packages = (each.source.package for each in experiment.variants.values())
        launch = new_launch(command, filter(None, packages))
        folder.save_launch(launch)
        due = work_left(job, plan, config)
        tell(f"{_with_weights(experiment)}: {_to_run(due, plan, config)}")
        yield folder, measure


def uses_gpu(devices: list[Device], config: Config) -> bool:
    return devices[0].gpu is not None if devices else bool(config.slurm.gpus_per_task)


def tell_of_no_gpu(config: Config) -> None:
    if any(each.graph != GraphMode.NONE or each.fused for each in arms(config).values()):
        tell("There is no GPU in this run: every variant runs eagerly, and no graph is captured.")


def _with_weights(experiment: Experiment) -> str:
    by_kind: dict[WeightsKind, list[str]] = {}
    for name in experiment.variants:
        by_kind.setdefault(experiment.weights_of(name).kind, []).append(name)
    return "; ".join(
        ", ".join(names) + f" with {kind} weights" * (kind is not WeightsKind.OWN)
        for kind, names in by_kind.items()
    )


def _to_run(due: int, plan: Plan, config: Config) -> str:
    tables = len(plan.experiment.datasets)
    if config.replicates == 1:
        return f"{due} of {tables} dataset(s) to run."
    if config.replicates == AUTO:
        return f"{tables} dataset(s), in as many replicates as it takes."
    count = int(config.replicates)
    return f"{due} of {tables * count} timing(s) to run: {tables} dataset(s), {count} times each."


def default_out(config: Config) -> str:
    return f"results/{config.suite.name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"


def devices_for(config: Config) -> list[Device]:
    """None under Slurm."""
    if config.launcher != "local":
        from harness.running.slurm import check_available

        check_available()
        return []
    devices = choose_devices(config.gpus, config.cpu_workers)
    variants = (each for each in arms(config).values() if not (each.requirements or each.python))
    if devices[0].gpu and any(spec_for(model_of(config, each)).has_graphs for each in variants):
        check_driver(importlib.metadata.requires("torch") or ())
    return devices


def _open(folder: RunFolder, plan: Plan, config: Config) -> TimeVariants:
    """Starts or resumes the folder's experiment."""
    experiment, done, workers = plan.experiment, set(), {}
    earlier = load_run(folder) if folder.has_experiment() else None
    results = earlier.stored_results if earlier else []
    # Predictions whose measurements are lost still count, but hold no folder to its experiment.
    is_bound = any(result.workers for result in results)
    if earlier and (is_bound or (results and not differences(earlier.experiment, experiment))):
        _check_resumable(folder, earlier, experiment)
        datasets = {d.name: d for d in (*earlier.experiment.datasets, *experiment.datasets)}
        is_same = experiment.subset == earlier.experiment.subset
        experiment = dataclasses.replace(
            experiment,
            datasets=list(datasets.values()),
            subset=experiment.subset if is_same else None,
        )
        done = earlier.results.keys() | earlier.out_of_memory.keys()
        workers = {name: each for result in results[::-1] for name, each in result.workers.items()}
    else:
        folder.set_results_aside()
    folder.save_experiment(experiment)
    disk.write_text(folder.path / "config.yaml", to_yaml(config))
    if plan.given_pool is not None:
        disk.write_text(folder.given_pool_file, plan.given_pool.to_csv(index=False))
    for dataset in plan.experiment.datasets:
        folder.save_arrays("truth", dataset.name, dataset.truth(config.cache()))
    wanted = [dataset for dataset in plan.experiment.datasets if dataset.name not in done]
    job = TimeVariants(folder, workers)
    is_checked = earlier and any(result.way_checks for result in earlier.results.values())
    if config.check_ways and wanted and not is_checked:
        job.check_ways_after = longest_first(wanted)[-1].name
    return job


def _check_resumable(folder: RunFolder, earlier: Run, experiment: Experiment) -> None:
    # A dataset with no result is bound to nothing, so a table that failed may be mended.
    timed = {result.name for result in earlier.stored_results if result.workers}
    settled = copy.deepcopy(earlier.experiment)
    settled.datasets = [dataset for dataset in settled.datasets if dataset.name in timed]
    for name, variant in settled.variants.items():
        now = experiment.variants.get(name, variant).outside_sha256
        if now and not variant.outside_sha256 and folder.format_version() < _HASHES_OUTSIDE_CODE:
            tell(f"Warning: this folder has no hash of {name}'s own code, which may have changed.")
            variant.outside_sha256 = now
    if found := differences(settled, experiment):
        raise CannotResume(
            f"Cannot resume {folder.path}; it differs in {'; '.join(found)}. "
            "Restore that, or choose a new out=."
        )
    if not folder.has_predictions():
        raise CannotResume(f"{folder.path} has lost its predictions folder. Choose a new out=.")


def _log_columns(folder: RunFolder, plan: Plan) -> None:
    if lines := plan.columns.splitlines():
        disk.write_text(log := folder.path / "logs" / "columns.log", plan.columns)
        tell("\n".join([*lines[:_COLUMNS_SHOWN], f"Every column's type is listed in {log}."]))


def _complete_pool(folder: RunFolder, plan: Plan, config: Config) -> None:
    pool = None if plan.experiment.has_requests else plan.experiment.scored_in
    if pool is PoolKind.OFFICIAL:
        add_official_pool(folder, config)
    elif pool is PoolKind.REFERENCES and config.references and config.suite.name != SCALING:
        finished = [d for d in plan.experiment.datasets if folder.file("datasets", d.name).exists()]
        fit_references(finished, folder, config)
