"""Puts a run together from its folder: the results to time, and all else that shows predictions."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from harness.dataset import Dataset
from harness.store.experiment import Experiment, PoolKind
from harness.store.folder import RunFolder
from harness.store.pool import read_pool
from harness.store.records import (
    DatasetResult,
    Machine,
    Predictions,
    SplitRecord,
    prediction_key,
    prediction_sha256,
)
from harness.store.run import Run
from harness.store.schema import to_json


def load_run(folder: RunFolder) -> Run:
    experiment, folders = folder.experiment(), [*folder.replicates().values()]
    run, *others = (_as_run(each, experiment) for each in folders)
    run.pool, run.profile = _pool(folder, run), folder.profile(experiment)
    run.failures, run.launches = folder.failures(), folder.launches()
    run.truth = functools.partial(folder.arrays, "truth")
    damage = list(folder.damaged_files(run))
    for holder, replicate in zip(folders, (run, *others), strict=True):
        damage += _damaged_results(holder, replicate)
    run.warnings = [
        f"{path.relative_to(folder.path)} is damaged or gone; {mend}." for path, mend in damage
    ]
    for other in others:
        timed = run.results.keys() if other.results.keys() >= run.results.keys() else ()
        rest = {name: result for name, result in other.results.items() if name not in timed}
        run.untimed += [Run(experiment, rest, other.predictions), *other.untimed]
        if timed:
            results = {name: other.results[name] for name in timed}
            run.further.append(Run(experiment, results, other.predictions))
    for each in (_as_run(kept, experiment) for kept in folder.replaced()):
        run.untimed += [dataclasses.replace(each, untimed=[]), *each.untimed]
    run.untimed = [each for each in run.untimed if each.results]
    return run


def _as_run(folder: RunFolder, experiment: Experiment) -> Run:
    """The folder's own results, without those of its replicates."""
    whole = folder.results(experiment)
    short = {name: result for name, result in whole.items() if result.out_of_memory}
    hashes_alone = Run(experiment, {}, lambda _: None)
    values_alone = Run(experiment, {}, folder.predictions)
    for dataset in (each for each in experiment.datasets if each.name not in whole):
        if result := folder.measurements(dataset, experiment):
            hashes_alone.results[dataset.name] = result
        elif stored := folder.predictions(dataset.name):
            values_alone.results[dataset.name] = _untimed_result(dataset, experiment, stored)
    return Run(
        experiment,
        {name: result for name, result in whole.items() if name not in short},
        folder.predictions,
        untimed=[Run(experiment, short, folder.predictions), hashes_alone, values_alone],
        out_of_memory=short,
    )


def _damaged_results(folder: RunFolder, run: Run) -> Iterator[tuple[Path, str]]:
    for dataset in run.experiment.datasets:
        if dataset.name in run.missing and folder.file("datasets", dataset.name).exists():
            kind = "predictions" if folder.measurements(dataset, run.experiment) else "datasets"
            yield folder.file(kind, dataset.name), f"a resume reruns {dataset.name}"


def _pool(folder: RunFolder, run: Run) -> pd.DataFrame | None:
    if run.experiment.pool_file:
        return read_pool(folder.given_pool_file)
    if run.experiment.pool is PoolKind.REFERENCES:
        saved = [*map(folder.references, run.finished)]
        rows = [row for references in filter(None, saved) for row in references.rows]
        return pd.DataFrame(to_json(rows)) if rows and all(saved) else None
    return folder.official_pool()


def _untimed_result(dataset: Dataset, experiment: Experiment, stored: Predictions) -> DatasetResult:
    """All that predictions tell once their measurements are lost. It names no worker."""
    unknown: dict[str, Any] = dict.fromkeys(("metric_error", "time_train_s", "time_infer_s"), 0.0)
    rows = [
        SplitRecord(
            variant=variant,
            **dataset.place(split),
            **unknown,
            metric="",
            n_test=split.n_test,
            prediction_sha256=prediction_sha256(stored[key]),
        )
        for variant, split in itertools.product(experiment.variants, dataset.splits)
        if (key := prediction_key(variant, split.name)) in stored
    ]
    return DatasetResult(dataset.name, dataset.fingerprint, rows, {}, {}, Machine(""))
