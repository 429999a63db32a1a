"""Different models against each other: the most accurate, and the quickest that is as good."""

from dataclasses import dataclass

import numpy as np

from harness.dataset import Dataset
from harness.schema import WeightsKind
from harness.scores import estimates
from harness.scores.accuracy import paired_change, with_overlap
from harness.scores.comparison import peak_memory
from harness.scores.estimates import ALPHA, Estimate
from harness.store.run import Run


@dataclass
class OnTable:
    """Means over the splits."""

    error: float
    low: float | None
    high: float | None
    """With `low`, the 95% interval. None with one split."""
    fit_s: float
    predict_s: float
    peak_memory_bytes: float | None


@dataclass
class Contender:
    seeded: bool
    tables: dict[str, OnTable]
    seconds: float
    """Of a fit and a prediction, in geometric mean over the tables."""
    improvability: float | None = None
    """By how much of its error each table's best model beats it, in the mean. None if seeded."""
    clearly_worse: bool | None = None
    """Than the most accurate. None if seeded, or with too few splits to tell."""


@dataclass
class Ranking:
    models: dict[str, Contender]
    """The most accurate first, and the seeded ones last."""
    most_accurate: str | None
    quickest: str | None
    """Of those that are not clearly worse. None where that cannot be told."""


def ranking(run: Run) -> Ranking:
    models = {name: _contender(run, name) for name in run.experiment.variants}
    trained = [name for name, each in models.items() if not each.seeded]
    if not trained:
        return Ranking(models, None, None)
    errors = np.array([[x.error for x in models[name].tables.values()] for name in trained])
    excess = errors - errors.min(axis=0)
    shares = np.divide(excess, np.abs(errors), out=np.zeros_like(errors), where=errors != 0)
    for name, share in zip(trained, shares.mean(axis=1).tolist(), strict=True):
        models[name].improvability = share
    best, *others = ranked = sorted(trained, key=lambda name: models[name].improvability or 0)
    models[best].clearly_worse = False
    for name in others:
        gap = estimates.mean([_gap(run, table, best, name) for table in run.finished])
        # The best was chosen from the data, so every pair counts as a comparison.
        risk = ALPHA / (len(trained) * len(others) / 2)
        models[name].clearly_worse = gap.interval(risk)[0] > 0 if gap.freedom else None
    close = [name for name in ranked if not models[name].clearly_worse]
    quickest = min(close, key=lambda name: models[name].seconds)
    is_known = models[quickest].clearly_worse is not None
    in_order = {name: models[name] for name in ranked} | models
    return Ranking(in_order, best, quickest if is_known else None)


def _errors(run: Run, table: Dataset, name: str) -> np.ndarray:
    return np.array([row.metric_error for row in run.results[table.name].rows_of(name)])


def _gap(run: Run, table: Dataset, best: str, other: str) -> Estimate:
    """As a share of the larger error, so that no nearly solved table outweighs the rest."""
    before, after = (_errors(run, table, name) for name in (best, other))
    if before.mean() >= after.mean():
        return paired_change(before, after, table)
    gain = paired_change(after, before, table)
    return Estimate(-gain.value, gain.variance, gain.freedom)


def _contender(run: Run, name: str) -> Contender:
    tables = {table.name: _on_table(run, table, name) for table in run.finished}
    seconds = np.exp(np.mean([np.log(each.fit_s + each.predict_s) for each in tables.values()]))
    seeded = run.experiment.weights_of(name).kind is WeightsKind.SEEDED
    return Contender(seeded, tables, float(seconds))


def _on_table(run: Run, table: Dataset, name: str) -> OnTable:
    rows = [row for each in run.replicates for row in each.results[table.name].rows_of(name)]
    error = with_overlap(estimates.of_sample(_errors(run, table, name)), table)
    low, high = error.interval() if error.freedom else (None, None)
    return OnTable(
        error.value,
        low and max(low, min(error.value, 0.0)),
        high,
        fit_s=float(np.mean([row.time_train_s for row in rows])),
        predict_s=float(np.mean([row.time_infer_s for row in rows])),
        peak_memory_bytes=peak_memory(rows),
    )
