"""What a run of requests shows: quantiles, and whether a row's answer depends on its request."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from harness.dataset import Dataset
from harness.scores.comparison import peak_memory
from harness.store.records import Predictions, prediction_key
from harness.store.run import Run


@dataclass
class StreamFigures:
    """Of all replicates together. The first request and the captures count everywhere."""

    first_ms: float
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    rows_per_s: float
    fit_s: float
    warm_up_s: float
    peak_memory_bytes: float | None
    graph_bytes: float


@dataclass
class Dependence:
    """Of one variant on one table, among the rows that were in requests of several sizes."""

    rows: int
    differing: int
    max_abs: float


@dataclass
class Latency:
    streams: dict[str, dict[str, StreamFigures]]
    """By stream, then by variant."""
    size_dependence: dict[str, dict[str, Dependence]]
    """By table, then by variant. Empty for a copy of the run without its predictions."""


def latency(run: Run) -> Latency:
    variants, tables = run.experiment.variants, defaultdict(list)
    for dataset in run.finished:
        stored, truth = run.predictions(dataset.name), run.truth(dataset.name)
        if dataset.stream and stored and truth:
            tables[dataset.stream.table].append((dataset, stored, truth))
    return Latency(
        {d.name: {name: _figures(run, d.name, name) for name in variants} for d in run.finished},
        {table: {name: _dependence(x, name) for name in variants} for table, x in tables.items()},
    )


def seconds_of(run: Run, stream: str, variant: str) -> np.ndarray:
    """By replicate, then by request."""
    rows = (each.results[stream].rows_of(variant) for each in run.replicates)
    return np.array([[row.time_infer_s for row in each] for each in rows])


def _figures(run: Run, stream: str, variant: str) -> StreamFigures:
    seconds, result = seconds_of(run, stream, variant), run.results[stream]
    rows = result.rows_of(variant)
    p50, p95, p99 = (1000 * np.percentile(seconds, [50, 95, 99])).tolist()
    return StreamFigures(
        first_ms=1000 * float(seconds[:, 0].mean()),
        mean_ms=1000 * float(seconds.mean()),
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        rows_per_s=float(np.mean([row.n_test for row in rows]) / seconds.mean()),
        fit_s=rows[0].time_train_s,
        warm_up_s=rows[0].extra.get("time_warm_up_s", 0.0),
        peak_memory_bytes=peak_memory(rows),
        graph_bytes=result.peak_graph_bytes(variant),
    )


def _dependence(streams: list[tuple[Dataset, Predictions, Predictions]], name: str) -> Dependence:
    requests = [(each, split) for each in streams for split in each[0].splits]
    rows = np.concatenate([truth[split.name] for (_, _, truth), split in requests])
    sizes = np.concatenate([np.full(split.n_test, split.n_test) for _, split in requests])
    answers = np.concatenate([x[prediction_key(name, split.name)] for (_, x, _), split in requests])
    order = np.argsort(rows, kind="stable")
    starts = np.flatnonzero(np.diff(rows[order], prepend=-1))

    def spread(values: np.ndarray) -> np.ndarray:
        """For each row, between its answers."""
        by_row = values[order].reshape(len(order), -1).astype(float)
        return (np.maximum.reduceat(by_row, starts) - np.minimum.reduceat(by_row, starts)).max(1)

    gaps = spread(answers)[spread(sizes) > 0]
    return Dependence(len(gaps), int((gaps > 0).sum()), float(gaps.max(initial=0)))
