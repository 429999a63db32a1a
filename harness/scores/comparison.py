"""One candidate against the baseline: its speedups, its memory and its predictions."""

from dataclasses import dataclass, field

import numpy as np

from harness.scores import identity, speed
from harness.scores.accuracy import Accuracy, accuracy
from harness.scores.drift import Drift, Tolerance, drifts, least_tolerance
from harness.scores.identity import Difference, WayCoverage
from harness.scores.speed import Phases, Speedup
from harness.scores.timing import Group, Timing, by_size, events, infer_s, timing, total_s, train_s
from harness.store.records import SplitRecord
from harness.store.run import Run
from harness.store.schema import optional

MEMORY_STEP = 0.1
"""Peak memory has no interval. It moves by a few per cent between processes on a CPU."""


@dataclass(kw_only=True)
class DatasetFigures(Speedup, Phases):
    """Of inference time."""

    splits: int
    baseline_mean_s: float
    mean_s: float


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
    other_ways: dict[str, WayCoverage]
    accuracy: Accuracy | None
    """Only where predictions differ."""
    sizes: dict[str, Group]
    """Speedups of inference by the tables' training rows."""
    out_of_memory: list[str]
    """The datasets that only the baseline had the memory for."""
    excused_gap: float | None = optional()
    """Up to which the baseline's own variation excuses a difference, where that was measured."""
    drift: dict[str, Drift] = field(default_factory=dict)
    """By each dataset whose predictions moved."""
    least_tolerance: Tolerance | None = optional()
    unit: str = "split"
    gate_failures: list[str] = field(default_factory=list)

    @property
    def baseline_varies(self) -> list[str]:
        return list(dict.fromkeys(c.dataset for c in self.differences if c.baseline_varies))

    @property
    def infer(self) -> Timing:
        return Timing(self.geometric_mean, self.summed, dict(self.datasets))

    @property
    def all_identical(self) -> bool:
        return not self.differences and not any(w.differences for w in self.other_ways.values())


def compare(run: Run, candidate: str, differences: list[Difference]) -> Comparison:
    infer, total, train = (timing(run, candidate, clock) for clock in (infer_s, total_s, train_s))
    if infer is None or total is None:
        raise ValueError(f"{candidate} or its baseline has a prediction that took no time")
    compared = run.results.keys() | {change.dataset for change in differences}
    count = sum(len(each.splits) for each in run.experiment.datasets if each.name in compared)
    gaps = identity.excused_gaps(run).values()
    ways, experiment = identity.way_coverage(run, candidate), run.experiment
    untimed = [change for coverage in ways.values() for change in coverage.differences]
    is_same_model = experiment.model_of(candidate).title == experiment.model.title
    is_bound = experiment.must_match(candidate) and (differences or untimed)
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
        other_ways=ways,
        accuracy=accuracy(run, candidate) if differences else None,
        sizes=by_size(run, candidate),
        out_of_memory=short_of_memory(run, candidate),
        excused_gap=None if None in gaps else max(filter(None, gaps), default=None),
        drift=drifts(run, candidate, differences) if is_same_model else {},
        least_tolerance=least_tolerance(run, candidate, differences, untimed) if is_bound else None,
        unit="request" if experiment.has_requests else "split",
    )


def short_of_memory(run: Run, candidate: str) -> list[str]:
    short = {name: result.out_of_memory or [] for name, result in run.out_of_memory.items()}
    baseline = run.experiment.baseline
    return [name for name, each in short.items() if candidate in each and baseline not in each]


def peak_memory(rows: list[SplitRecord]) -> float | None:
    return max((row.peak_memory_bytes for row in rows if row.peak_memory_bytes), default=None)


def _figures(run: Run, dataset: str, candidate: str, speedup: Speedup) -> DatasetFigures:
    sides = [replicate.sides(dataset, candidate) for replicate in run.replicates]
    before, after = np.mean([[list(map(infer_s, rows)) for rows in pair] for pair in sides], axis=0)
    return DatasetFigures(
        **vars(speedup),
        **vars(speed.phases(before, after, events(sides[0][1]))),
        splits=len(after),
        baseline_mean_s=float(before.mean()),
        mean_s=float(after.mean()),
    )


def _memory_ratios(run: Run, candidate: str) -> dict[str, float]:
    peaks = {name: list(map(peak_memory, run.sides(name, candidate))) for name in run.results}
    return {name: own / theirs for name, (theirs, own) in peaks.items() if theirs and own}
