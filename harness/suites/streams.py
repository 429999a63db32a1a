"""Turns a table into streams of requests, each a dataset whose splits are its requests."""

import dataclasses
import hashlib

import numpy as np

from harness.dataset import Dataset, Split, Stream
from harness.errors import InputError
from harness.schema import Latency

MAX_ROWS = 10_000_000
"""Of all requests of one stream. Their predictions are kept."""


def streams_of(table: Dataset, latency: Latency) -> list[Dataset]:
    """The mixed one comes first, since a worker keeps some of what it prepares for a size."""
    fixed = sorted(set(latency.rows))
    mixed = range(1, latency.mixed_up_to + 1) if latency.mixed_up_to else fixed
    if max([*fixed, *mixed]) * latency.requests > MAX_ROWS:
        raise InputError(
            f"A stream would hold over {MAX_ROWS:,} rows. Lower latency.rows or latency.requests."
        )
    drawn = np.random.RandomState(latency.seed).choice(mixed, latency.requests).tolist()
    found = [_stream(table, None, drawn, latency)] if len(mixed) > 1 else []
    return found + [_stream(table, rows, [rows] * latency.requests, latency) for rows in fixed]


def _stream(table: Dataset, rows: int | None, sizes: list[int], latency: Latency) -> Dataset:
    split = table.splits[0]
    stream = Stream(table.name, table.fingerprint, split.name, rows, latency.seed, latency.warm_up)
    return dataclasses.replace(
        table,
        name=f"{table.name}, {stream.label}",
        splits=tuple(Split(number, 0, split.n_train, size) for number, size in enumerate(sizes)),
        fingerprint=hashlib.sha256(repr((stream, sizes)).encode()).hexdigest(),
        task_id=None,
        stream=stream,
    )
