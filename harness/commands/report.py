"""The commands that work on finished folders alone: `report`, `merge` and `diff`."""

import contextlib
from pathlib import Path

from harness import disk
from harness.assets.downloads import DownloadError
from harness.assets.official_pool import fetch_pool, pool_file
from harness.compose import read_saved
from harness.config import Config
from harness.errors import InputError, Status, tell
from harness.report import markdown, write_report
from harness.scores.summary import Summary, summarise
from harness.store.folder import SKIPPED, RunFolder
from harness.store.merge import merge as merge_folders
from harness.store.pairing import pair_runs
from harness.store.records import PoolKind


def report(path: Path) -> Status:
    folder = RunFolder(path)
    experiment = folder.experiment()
    with folder.writing():
        if experiment.pool is PoolKind.OFFICIAL:
            add_official_pool(folder, _config_with_pool(folder))
        return publish(folder)


def merge(parts: list[Path], out: Path) -> Status:
    folder = merge_folders([RunFolder(part) for part in parts], out)
    with folder.writing():
        return publish(folder)


def diff(first: Path, second: Path, out: Path | None) -> Status:
    if out is not None and disk.is_taken(out):
        raise InputError(f"{out} already exists. Choose a new folder for the reports.")
    statuses = []
    for run in pair_runs(RunFolder(first), RunFolder(second)):
        summary = summarise(run)
        if out is not None:
            write_report(run, summary, out / run.experiment.candidates[0])
        print(markdown.headline(summary))
        statuses.append(summary.status)
    return max(statuses)


def write_reports(folder: RunFolder) -> Summary:
    run = folder.load()
    summary = summarise(run)
    write_report(run, summary, folder.path)
    return summary


def publish(folder: RunFolder) -> Status:
    summary = write_reports(folder)
    tell(f"\nThe report is in {folder.path}: report.md, report.html and speedup.png.\n")
    print(markdown.headline(summary), end="")
    return summary.status


def publish_skip(folder: RunFolder, finding: str) -> Status:
    """It says no "Passed": nothing ran."""
    if folder.has_experiment():
        raise InputError(f"{finding}, and {folder.path} holds an earlier run. Choose a new out=.")
    text = f"{SKIPPED}\n\n{markdown.escape(finding)}. Nothing was run or timed.\n"
    disk.write_text(folder.path / "report.md", text)
    print(text, end="")
    return Status.PASSED


def add_official_pool(folder: RunFolder, config: Config) -> None:
    if folder.official_pool() is not None:
        return
    try:
        disk.copy_file(fetch_pool(config.cache(), config.limits), folder.pool_file)
    except DownloadError as error:
        tell(
            f"TabArena's results cannot be had: {error}. All but Elo is reported, and "
            "`harness report` adds that once they can."
        )


def _config_with_pool(folder: RunFolder) -> Config:
    """The run's own `cache_dir` is only read: the folder may come from another machine."""
    with contextlib.suppress(InputError, OSError, RuntimeError):
        config = Config(cache_dir=read_saved(folder.path / "config.yaml").cache_dir)
        if pool_file(config.cache()).is_file():
            return config
    return Config()
