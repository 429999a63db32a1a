"""One candidate against the baseline: its speedups, its memory and its predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from harness.config import Inference
from harness.scores import identity, speed
from harness.scores.identity import Difference, WayCoverage
from harness.scores.speed import Phases, Speedup
from harness.store.records import GraphEvent, Run, SplitRecord

Clock = Callable[[SplitRecord], float]


@dataclass
class DatasetFigures(Phases, Speedup):
    """Of inference time."""

    splits: int
    baseline_mean_s: float
    mean_s: float


@dataclass
class Timing:
    """The speedups on one clock."""

    geometric_mean: Speedup
    summed: Speedup
    """Of the time of all splits together, which the long tables decide."""
    datasets: dict[str, Speedup]


@dataclass
class Comparison:
    splits: int
    identical: int
    must_match: bool
    speedups: dict[str, float]
    geometric_mean: Speedup
    summed: Speedup
    datasets: dict[str, DatasetFigures]
    train_speedups: dict[str, float | None]
    """None where a fit took no time."""
    total_speedups: dict[str, float]
    train: Timing | None
    total: Timing
    memory_ratios: dict[str, float]
    """The candidate's peak over the baseline's, where both were measured."""
    differences: list[Difference]
    other_ways: dict[Inference, WayCoverage]
    gate_failures: list[str] = field(default_factory=list)

    @property
    def infer(self) -> Timing:
        return Timing(self.geometric_mean, self.summed, dict(self.datasets))

    @property
    def all_identical(self) -> bool:
        return not self.differences and not any(w.differences for w in self.other_ways.values())


def compare(run: Run, candidate: str, differences: list[Difference]) -> Comparison:
    infer = _timing(run, candidate, lambda row: row.time_infer_s)
    total = _timing(run, candidate, lambda row: row.time_train_s + row.time_infer_s)
    train = _timing(run, candidate, lambda row: row.time_train_s)
    if infer is None or total is None:
        raise ValueError(f"{candidate} or its baseline has a prediction that took no time")
    count = sum(len(dataset.splits) for dataset in run.finished)
    return Comparison(
        splits=count,
        identical=count - len(differences),
        must_match=run.experiment.must_match(candidate),
        speedups={name: each.speedup for name, each in infer.datasets.items()},
        geometric_mean=infer.geometric_mean,
        summed=infer.summed,
        datasets={n: _figures(run, n, candidate, each) for n, each in infer.datasets.items()},
        train_speedups={n: train.datasets[n].speedup if train else None for n in infer.datasets},
        total_speedups={name: each.speedup for name, each in total.datasets.items()},
        train=train,
        total=total,
        memory_ratios=_memory_ratios(run, candidate),
        differences=differences,
        other_ways=identity.way_coverage(run, candidate),
    )


def peak_memory(rows: list[SplitRecord]) -> float | None:
    return max((row.peak_memory_bytes for row in rows if row.peak_memory_bytes), default=None)


def _sides(run: Run, dataset: str, candidate: str) -> list[list[SplitRecord]]:
    return [run.results[dataset].rows_of(name) for name in (run.experiment.baseline, candidate)]


def _events(rows: list[SplitRecord]) -> list[str]:
    return [row.graph_event or GraphEvent.EAGER for row in rows]


def _timing(run: Run, candidate: str, clock: Clock) -> Timing | None:
    estimates, seconds = {}, []
    for dataset in run.finished:
        theirs, own = _sides(run, dataset.name, candidate)
        before, after = (np.array([clock(row) for row in rows]) for rows in (theirs, own))
        if not (before.all() and after.all()):
            return None
        events = list(zip(_events(theirs), _events(own), strict=True))
        estimates[dataset.name] = speed.speedup(before, after, events)
        seconds.append(float(before.sum()))
    margin, every = run.experiment.gates.noise_margin, list(estimates.values())
    return Timing(
        speed.geometric_mean(every).described(margin),
        speed.summed(every, seconds).described(margin),
        {name: estimate.described(margin) for name, estimate in estimates.items()},
    )


def _figures(run: Run, dataset: str, candidate: str, speedup: Speedup) -> DatasetFigures:
    theirs, own = _sides(run, dataset, candidate)
    before, after = (np.array([row.time_infer_s for row in rows]) for rows in (theirs, own))
    return DatasetFigures(
        **vars(speedup),
        **vars(speed.phases(before, after, _events(own))),
        splits=len(own),
        baseline_mean_s=float(before.mean()),
        mean_s=float(after.mean()),
    )


def _memory_ratios(run: Run, candidate: str) -> dict[str, float]:
    peaks = {name: list(map(peak_memory, _sides(run, name, candidate))) for name in run.results}
    return {name: own / theirs for name, (theirs, own) in peaks.items() if theirs and own}
