"""How far a candidate's predictions lie from the baseline's, and what tolerance would pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

import numpy as np

from harness.dataset import TARGET, Dataset
from harness.scores.identity import Difference
from harness.store.records import prediction_key
from harness.store.run import Run

PERCENTILES = (25, 50, 75, 99)
_TWO_DIGITS_UP = Context(prec=2, rounding=ROUND_CEILING)
_LEAST_TOLERANCE = 1e-12
"""For a difference of no size, as between 0.0 and -0.0."""

Pair = tuple[np.ndarray, np.ndarray]


@dataclass
class Drift:
    """Of one table. A row's difference is its largest, over the classes."""

    scale: str
    rows: int
    moved: int
    flipped: int | None
    """The rows whose likeliest class is another. None for regression."""
    largest: float
    percentiles: list[float]
    """Those of `PERCENTILES`, among the rows that moved."""

    @property
    def typical(self) -> float:
        return self.percentiles[PERCENTILES.index(50)]


@dataclass
class Tolerance:
    tolerance: float
    relative_tolerance: float


def drifts(run: Run, candidate: str, differences: list[Difference]) -> dict[str, Drift]:
    names = {change.dataset for change in differences}
    found = {d.name: _drift(run, d, candidate) for d in run.finished if d.name in names}
    return {name: drift for name, drift in found.items() if drift}


def least_tolerance(
    run: Run, candidate: str, differences: list[Difference], untimed: list[Difference]
) -> Tolerance | None:
    """None where a difference has no size. Probabilities set the absolute part where there are
    any, since one that suits a target's units would let any of them pass."""
    if any(change.max_abs is None for change in (*differences, *untimed)):
        return None
    datasets = run.experiment.datasets
    numeric = {each.name for each in datasets if each.problem_type == "regression"}
    sizes = [(change.dataset in numeric, change.max_abs or 0) for change in differences]
    sizes += [(False, change.max_abs or 0) for change in untimed]
    everywhere = Tolerance(_rounded_up(max(*(size for _, size in sizes), _LEAST_TOLERANCE)), 0)
    if len(numeric) == len(datasets):
        return everywhere
    absolute = max([size for is_numeric, size in sizes if not is_numeric], default=0)
    absolute, relative = _rounded_up(max(absolute, _LEAST_TOLERANCE)), 0.0
    for name in numeric & {change.dataset for change in differences}:
        for before, after in (x for each in run.witnesses for x in _pairs(each, name, candidate)):
            beyond = np.abs(after - before) - absolute
            with np.errstate(divide="ignore"):
                shares = beyond[beyond > 0] / np.abs(before[beyond > 0])
            relative = max(relative, float(shares.max(initial=0)))
    return Tolerance(absolute, _rounded_up(relative)) if math.isfinite(relative) else everywhere


def _rounded_up(value: float) -> float:
    return float(_TWO_DIGITS_UP.create_decimal_from_float(value * (1 + 1e-9)))


def _pairs(run: Run, dataset: str, candidate: str) -> Iterator[Pair]:
    stored = run.predictions(dataset) if dataset in run.results else None
    for row in run.results[dataset].rows_of(candidate) if stored else ():
        keys = [prediction_key(name, row.split) for name in (run.experiment.baseline, candidate)]
        if stored and keys[0] in stored and stored[keys[0]].shape == stored[keys[1]].shape:
            yield stored[keys[0]].astype(float), stored[keys[1]].astype(float)


def _drift(run: Run, dataset: Dataset, candidate: str) -> Drift | None:
    if not (pairs := list(_pairs(run, dataset.name, candidate))):
        return None
    before, after = (np.concatenate(side) for side in zip(*pairs, strict=True))
    gaps = np.abs(after - before).reshape(len(before), -1).max(axis=1)
    if not (moved := gaps[gaps > 0]).size:
        return None
    scale, flipped = "probability", None
    if dataset.problem_type == "regression":
        truth = run.truth(dataset.name)
        scale = "target's SD" if truth else "predictions' SD"
        moved = moved / ((truth[TARGET] if truth else before).std() or 1)
    else:
        flipped = int((_labels(before) != _labels(after)).sum())
    percentiles = np.percentile(moved, PERCENTILES).tolist()
    return Drift(scale, len(gaps), len(moved), flipped, float(moved.max()), percentiles)


def _labels(probabilities: np.ndarray) -> np.ndarray:
    """An engine may give a binary table's second class alone."""
    columns = probabilities.reshape(len(probabilities), -1)
    return columns.argmax(axis=1) if columns.shape[1] > 1 else columns[:, 0] > 0.5
