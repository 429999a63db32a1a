"""The commands that work on finished folders alone: `load`, `report`, `merge`, `diff`."""

import contextlib
import dataclasses
import errno
from collections.abc import Sequence
from pathlib import Path

from harness import disk
from harness.assets.downloads import DownloadError
from harness.assets.official_pool import fetch_pool, pool_file
from harness.commands import results
from harness.config import keys
from harness.config.compose import compose, read_saved
from harness.errors import InputError, redact, tell
from harness.reporting import markdown, write_report
from harness.schema import Config
from harness.scores import cautions, identity
from harness.scores.summary import Summary, summarise
from harness.store.experiment import Experiment, PoolKind
from harness.store.folder import SKIPPED, RunFolder
from harness.store.loading import load_run
from harness.store.merge import merge as merge_folders
from harness.store.pairing import pair_runs
from harness.store.pool import by_repeat, read_pool
from harness.store.run import Run
from harness.suites import subsets
from harness.suites.pools import read_given_pool


def load(path: Path) -> results.Run:
    run = load_run(RunFolder(path))
    return results.Run(run, summarise(run), path)


def report(path: Path, overrides: Sequence[str] = (), out: Path | None = None) -> results.Run:
    folder = RunFolder(path)
    experiment = folder.experiment()
    if out is None and [*map(keys.bare, overrides)] == ["baseline"]:
        out = path / "against" / _baseline(overrides, experiment)
    if out is not None and (overrides or out.resolve() != path.resolve()):
        return _report_elsewhere(folder, overrides, out)
    if overrides:
        raise InputError(f"With {overrides[0]} this is not the run's own report. Give --out DIR.")
    try:
        with folder.writing():
            if experiment.scored_in is PoolKind.OFFICIAL:
                add_official_pool(folder, _config_with_pool(folder))
            return publish(folder)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise InputError(f"{path} cannot be written to. Give --out DIR for the report.") from None


def _report_elsewhere(folder: RunFolder, overrides: Sequence[str], out: Path) -> results.Run:
    """The run's folder is only read."""
    is_a_report = (out / "summary.json").is_file() and not RunFolder(out).has_experiment()
    if disk.is_taken(out) and not is_a_report:
        raise InputError(f"{out} holds other files. Choose a new folder for the report.")
    for key in map(keys.bare, overrides):
        if key not in ("baseline", "subset", "pool"):
            raise InputError(
                f"A report takes baseline=, subset= and pool=, and not {key}. Leave it out."
            )
    others = [each for each in overrides if keys.bare(each) != "baseline"]
    asked, run = compose(others) if others else Config(), load_run(folder)
    _rebase(run, _baseline(overrides, run.experiment))
    if names := subsets.named(asked.subset):
        run = _on_subset(run, names)
    if asked.pool:
        given = read_given_pool(asked.pool, run.experiment.suite, run.experiment.datasets)
        run.pool, run.experiment.pool_file = by_repeat(given), Path(asked.pool).name
    elif run.pool is None and run.experiment.scored_in is PoolKind.OFFICIAL:
        fetched = _fetch_official_pool(_config_with_pool(folder))
        run.pool = read_pool(fetched) if fetched else None
    summary = summarise(run)
    if overrides and summary.commands:
        summary.commands[-1].append("out=RUN")
        summary.commands.append(["report", "RUN", *redact(list(overrides)), "--out", "DIR"])
    return _written(run, summary, out)


def _baseline(overrides: Sequence[str], experiment: Experiment) -> str:
    name = keys.values_of(overrides).get("baseline", experiment.baseline)
    if name not in experiment.variants:
        raise InputError(f"baseline={name}: this run has {', '.join(experiment.variants)}.")
    return name


def _rebase(run: Run, baseline: str) -> None:
    if baseline == run.experiment.baseline:
        return
    run.experiment.rebase(baseline)
    run.experiment.replicates_budget_s = 0.0  # A report can add none.
    for result in run.stored_results:  # These were found of the run's own baseline.
        result.baseline_repeats = result.baseline_gap = result.gaps = result.one_prediction = None


def _on_subset(run: Run, names: list[str]) -> Run:
    datasets = [d for d in run.experiment.datasets if subsets.admit(names, subsets.shape_of(d))]
    if not datasets:
        raise subsets.nothing_left(names)
    if subsets.LITE in names:
        datasets = [dataclasses.replace(dataset, splits=dataset.splits[:1]) for dataset in datasets]
    part = run.restricted_to(datasets)
    part.experiment.subset = list(dict.fromkeys([*(run.experiment.subset or ()), *names]))
    inside = identity.differences(part)
    outside = {
        name: [change for change in changes if change not in inside[name]]
        for name, changes in identity.differences(run).items()
    }
    part.warnings = [*run.warnings, *cautions.of_differences(outside, " outside this subset")]
    return part


def merge(parts: list[Path], out: Path) -> results.Run:
    if not parts:
        raise InputError("There is nothing to merge. Give the runs' folders.")
    folder = merge_folders([RunFolder(part) for part in parts], out)
    with folder.writing():
        return publish(folder)


def diff(first: Path, second: Path, out: Path | None) -> results.Results:
    if out is not None and disk.is_taken(out):
        raise InputError(f"{out} already exists. Choose a new folder for the reports.")
    found: list[results.Result] = []
    for run in pair_runs(RunFolder(first), RunFolder(second)):
        summary, folder = summarise(run), out and out / run.experiment.candidates[0]
        found.append(_written(run, summary, folder) if folder else results.Run(run, summary, None))
    return results.Results(found)


def publish(folder: RunFolder) -> results.Run:
    run = load_run(folder)
    return _written(run, summarise(run), folder.path)


def _written(run: Run, summary: Summary, folder: Path) -> results.Run:
    write_report(run, summary, folder)
    tell(f"\nThe report is in {folder}: report.md, report.html and their plots.\n")
    return results.Run(run, summary, folder)


def publish_skip(folder: RunFolder, finding: str) -> results.Result:
    """It says no "Passed": nothing ran."""
    if folder.has_experiment():
        raise InputError(f"{finding}, and {folder.path} holds an earlier run. Choose a new out=.")
    text = f"{SKIPPED}\n\n{markdown.escape(finding)}. Nothing was run or timed.\n"
    disk.write_text(folder.path / "report.md", text)
    return results.Result(text, folder=folder.path)


def add_official_pool(folder: RunFolder, config: Config) -> None:
    if folder.official_pool() is None and (fetched := _fetch_official_pool(config)):
        disk.copy_file(fetched, folder.pool_file)


def _fetch_official_pool(config: Config) -> Path | None:
    try:
        return fetch_pool(config.cache(), config.limits)
    except DownloadError as error:
        tell(
            f"TabArena's results cannot be had: {error}. All but Elo is reported, and "
            "`harness report` adds that once they can."
        )
        return None


def _config_with_pool(folder: RunFolder) -> Config:
    """The run's own `cache_dir` is only read: the folder may come from another machine."""
    with contextlib.suppress(InputError, OSError, RuntimeError):
        config = Config(cache_dir=read_saved(folder.path / "config.yaml").cache_dir)
        if pool_file(config.cache()).is_file():
            return config
    return Config()
