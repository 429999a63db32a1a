"""Where a candidate's predictions differ: is it still as accurate as the baseline?"""

import enum
from dataclasses import dataclass

import numpy as np

from harness.dataset import Dataset
from harness.scores import estimates
from harness.scores.estimates import ALPHA, Estimate
from harness.store.run import Run


class Verdict(enum.StrEnum):
    BETTER = "more accurate"
    WORSE = "less accurate"
    UNCLEAR = "no clear change"


@dataclass
class Change:
    change: float
    low: float | None
    high: float | None


@dataclass
class ErrorChange(Change):
    """As a share of the baseline's error."""

    verdict: Verdict | None
    """None with seeded weights."""
    least: float | None
    """With `most`, the range that the verdict rests on."""
    most: float | None


@dataclass
class DatasetErrors(ErrorChange):
    metric: str
    baseline_error: float
    error: float


@dataclass
class Accuracy:
    mean: ErrorChange
    datasets: dict[str, DatasetErrors]
    wins: int
    losses: int
    elo: Change | None = None


def accuracy(run: Run, candidate: str) -> Accuracy:
    judged = not run.experiment.is_seeded(candidate)
    risk = ALPHA / 2 / len(run.experiment.candidates)  # Half for the mean, half for the tables.
    found, datasets = [], {}
    for dataset in run.finished:
        sides = run.sides(dataset.name, candidate)
        before, after = (np.array([row.metric_error for row in rows]) for rows in sides)
        found.append(paired_change(before, after, dataset))
        datasets[dataset.name] = DatasetErrors(
            **vars(_judge(found[-1], risk / len(run.finished), judged)),
            metric=sides[0][0].metric,
            baseline_error=float(before.mean()),
            error=float(after.mean()),
        )
    return Accuracy(
        _judge(estimates.mean(found), risk, judged),
        datasets,
        wins=sum(each.change < 0 for each in datasets.values()),
        losses=sum(each.change > 0 for each in datasets.values()),
    )


def paired_change(before: np.ndarray, after: np.ndarray, dataset: Dataset) -> Estimate:
    changes = (after - before) / (before.mean() or after.mean() or 1)
    return with_overlap(estimates.of_sample(changes), dataset)


def with_overlap(plain: Estimate, dataset: Dataset) -> Estimate:
    """Folds share rows, so the variance has Nadeau and Bengio's correction."""
    overlap = sum(split.n_test / split.n_train for split in dataset.splits)
    return Estimate(plain.value, plain.variance * (1 + overlap), plain.freedom)


def _judge(estimate: Estimate, alpha: float, judged: bool) -> ErrorChange:
    low, high = estimate.interval(alpha)
    verdict = Verdict.WORSE if low > 0 else Verdict.BETTER if high < 0 else Verdict.UNCLEAR
    shown = estimate.interval() if estimate.freedom else (None, None)
    used = (low, high) if estimate.freedom else (None, None)
    return ErrorChange(estimate.value, shown[0], shown[1], verdict if judged else None, *used)
