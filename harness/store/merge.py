"""Joins run folders of one experiment. The parts are only read."""

import dataclasses
import itertools
from pathlib import Path

from harness import disk
from harness.errors import InputError, tell
from harness.store.fingerprint import (
    differences,
    field_differences,
    loaded_packages,
    loaded_weights,
    metric_differences,
    with_shared_replicates,
)
from harness.store.folder import ARRAYS, RunFolder
from harness.store.loading import load_run
from harness.store.run import Run


def merge(parts: list[RunFolder], out: Path) -> RunFolder:
    if disk.is_taken(out):
        raise InputError(f"{out} already exists. Choose a new folder for the merged run.")
    runs = [load_run(part) for part in parts]
    _check_one_experiment(parts, runs)
    datasets = {dataset.name: dataset for run in runs for dataset in run.experiment.datasets}
    with disk.new_folder(out) as scratch:
        merged = RunFolder(scratch)
        whole = dataclasses.replace(runs[0].experiment, datasets=[*datasets.values()])
        whole.skipped = list(dict.fromkeys(name for r in runs for name in r.experiment.skipped))
        whole.subset = (
            whole.subset if all(r.experiment.subset == whole.subset for r in runs) else None
        )
        merged.save_experiment(with_shared_replicates(whole, (run.experiment for run in runs)))
        for number, (part, run) in enumerate(zip(parts, runs, strict=True), 1):
            _copy_part(part, run, merged, f"part{number}")
    return RunFolder(out)


def _check_one_experiment(parts: list[RunFolder], runs: list[Run]) -> None:
    for (a, first), (b, second) in itertools.combinations(zip(parts, runs, strict=True), 2):
        found = differences(first.experiment, second.experiment)
        results = [*first.results.values(), *second.results.values()]
        found += metric_differences(results)
        variants = first.experiment.variants
        if not found and any(len(loaded_weights(results, v)) > 1 for v in variants):
            found = ["weights: the workers loaded other values"]
        if any(len(loaded_packages(results, v)) > 1 for v in ([] if found else variants)):
            found = ["packages: the workers imported other versions"]
        if found:
            raise InputError(f"{a.path} and {b.path} are not one experiment. {'; '.join(found)}.")
        if found := [*field_differences("gates", first.experiment.gates, second.experiment.gates)]:
            raise InputError(
                f"{a.path} and {b.path} have other gates: {'; '.join(found)}. Run one's command "
                "again with its out= and the other's gates, which times nothing anew."
            )
    stored = {part.has_predictions() for part, r in zip(parts, runs, strict=True) if r.results}
    if len(stored) > 1:
        raise InputError("Only some of these runs hold their predictions. Merge the whole folders.")


def _copy_part(part: RunFolder, run: Run, merged: RunFolder, tag: str) -> None:
    files = [part.pool_file, part.given_pool_file, part.path / "config.yaml"]
    files += part.path.glob("launches/*.json")
    for name in (dataset.name for dataset in run.experiment.datasets):
        is_taken = merged.file("datasets", name).exists()
        if is_taken and name not in run.missing:
            tell(f"{name} is also in {part.path}; the merged run takes the earlier part's times.")
        for replicate in part.replicates().values():
            if is_taken or name in run.missing:
                merged.keep_as_replaced(replicate, name)
            else:
                files += [replicate.file(k, name) for k in (*ARRAYS, "datasets")]
        for replaced in part.replaced():
            merged.keep_as_replaced(replaced, name)
        files.append(part.file("references", name))
    for file in files:
        target = merged.path / file.relative_to(part.path)
        if file.exists() and not target.exists():
            disk.copy_file(file, target)
    for failure in run.failures:
        log = failure.log and f"logs/{tag}-{Path(failure.log).name}"
        if (source := part.path / "logs" / Path(failure.log).name).is_file():
            disk.copy_file(source, merged.path / log)
        merged.save_failure(dataclasses.replace(failure, log=log))
