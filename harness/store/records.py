"""What a run measured, and what befell it. docs/run-folder.md describes the files."""

import enum
import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.dataset import Dataset, Split
from harness.store.schema import KeepsExtra, optional

Bytes = int | float

MAX_SECONDS = 1e9
"""A stored time beyond this is damage."""

Predictions = dict[str, np.ndarray]
"""By `prediction_key`."""


def prediction_key(variant: str, split_name: str) -> str:
    return f"{variant}.{split_name}"


def prediction_sha256(predictions: np.ndarray) -> str:
    return hashlib.sha256(predictions.tobytes()).hexdigest()


def has_one_prediction(splits: list[np.ndarray]) -> bool:
    """Whether each split's rows all got the same. Requests of one row are taken together."""
    parts = splits if any(len(each) > 1 for each in splits) else [np.concatenate(splits)]
    return all(bool((each == each[:1]).all()) for each in parts)


NOISE_ORDER = 10
"""A baseline that differs from itself excuses differences of up to so many times that."""


class GraphEvent(enum.StrEnum):
    """How a split was answered, costliest first."""

    CAPTURE = "capture"
    GUARD_FAILED = "guard failed"
    REPLAY = "replay"
    PIECES = "pieces"
    EAGER = "eager"


class LayoutState(enum.StrEnum):
    WATCHING = "watching"
    TRIAL = "trial"
    KEPT = "kept"
    DROPPED = "dropped"
    DECLINED = "declined"
    BYPASSED = "bypassed"


@dataclass(kw_only=True)
class SplitRecord(KeepsExtra):
    """One line of splits.csv."""

    variant: str
    dataset: str
    repeat: int
    fold: int
    metric: str
    metric_error: float
    time_train_s: float
    time_infer_s: float
    n_test: int
    prediction_sha256: str
    n_train: int | None = optional()
    time_runner_s: float | None = optional()
    estimator_batch_size: int | str | None = optional()
    graph_event: str | None = optional()
    graph_bytes: Bytes | None = optional()
    peak_memory_bytes: Bytes | None = optional()
    idle_memory_bytes: Bytes | None = optional()
    metric_error_val: float | None = optional()
    extra: dict[str, Any] = field(default_factory=dict)
    turn: int | None = optional()
    replicate: int | None = optional()

    @property
    def split(self) -> str:
        return Split(self.repeat, self.fold, 0, 0).name


@dataclass(kw_only=True)
class LayoutRecord:
    """What one part of the model's call met with one input layout."""

    part: str
    layout: str
    state: str
    reason: str
    calls: int
    replays: int = 0
    guard_failures: int = 0
    eager_ms: float | None = None
    replay_ms: float | None = None
    capture_ms: float = 0.0
    pool_bytes: Bytes = 0
    compute_bound: bool = False


@dataclass
class FusionRecord:
    """The modules that ran fused or, with a reason, those that ran the model's own code."""

    modules: list[str]
    calls: int
    reason: str | None = optional()


@dataclass
class GraphsRecord:
    layouts: list[LayoutRecord] = field(default_factory=list)
    held_bytes: Bytes = 0
    fusion: list[FusionRecord] | None = optional()


@dataclass
class Machine:
    cpu: str
    cores: int | None = optional()
    driver: str | None = None
    slot: str | None = optional()


@dataclass(kw_only=True)
class WorkerRecord(KeepsExtra):
    device: str
    torch: str | None = optional()
    weights_sha256: dict[str, str] = field(default_factory=dict)
    device_bytes: Bytes | None = optional()
    packages: dict[str, str] | None = optional()
    """What the model imported, with the versions."""
    machine: Machine | None = optional()
    """Only where the workers of a result ran on several, as in `harness diff`."""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class WayCheck:
    """One untimed prediction on a small made-up table."""

    variant: str
    inference: str
    table: str
    predictions: list[float] | None = optional()
    error: str | None = optional()


@dataclass
class DatasetResult:
    """All variants on all splits of one dataset, from one attempt on one device."""

    name: str
    fingerprint: str
    rows: list[SplitRecord]
    workers: dict[str, WorkerRecord]
    graphs: dict[str, GraphsRecord]
    machine: Machine
    warnings: list[str] = field(default_factory=list)
    wall_s: float = 0.0
    startup_s: float = 0.0
    """Spent starting workers for it."""
    way_checks: list[WayCheck] | None = optional()
    """Made once in a run, after the timing of its shortest dataset."""
    baseline_repeats: bool | None = optional()
    """Whether a fresh process gave the baseline's bits again. Tried where a candidate's differ."""
    baseline_gap: float | None = optional()
    """If it did not, the largest distance between its predictions in the two."""
    gaps: dict[str, float] | None = optional()
    """With that, each candidate's largest distance from the baseline."""
    one_prediction: bool | None = optional()
    """Whether the baseline gave all rows of each split the same."""
    unused_source: list[str] | None = optional()
    """The variants whose engine had used nothing of the package that was built for it."""
    out_of_memory: list[str] | None = optional()
    """The variants that have no rows for that reason, in a suite that looks for the limit."""

    def rows_of(self, variant: str) -> list[SplitRecord]:
        return [row for row in self.rows if row.variant == variant]

    def peak_graph_bytes(self, variant: str) -> Bytes:
        """The most that its graphs held after any split."""
        held = (row.graph_bytes or 0 for row in self.rows_of(variant))
        return max([self.graphs[variant].held_bytes, *held])

    def is_whole(self, dataset: Dataset, variants: list[str]) -> bool:
        """Whether it has each variant's plausible times on each split of this very data."""
        variants = [name for name in variants if name not in (self.out_of_memory or ())]
        places = [(dataset.name, split.repeat, split.fold) for split in dataset.splits]
        return (
            (self.name, self.fingerprint) == (dataset.name, dataset.fingerprint)
            and self.workers.keys() == self.graphs.keys() == set(variants)
            and len(self.rows) == len(places) * len(variants)
            and all(
                [(r.dataset, r.repeat, r.fold) for r in self.rows_of(v)] == places for v in variants
            )
            and all(math.isfinite(r.metric_error) for r in self.rows)
            and all(0 < r.time_infer_s < MAX_SECONDS for r in self.rows)
            and all(0 <= r.time_train_s < MAX_SECONDS for r in self.rows)
        )


@dataclass(kw_only=True)
class ReferenceRecord(KeepsExtra):
    dataset: str
    repeat: int
    fold: int
    method: str
    metric_error: float
    time_infer_s: float
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class References:
    fingerprint: str
    rows: list[ReferenceRecord]


@dataclass
class Launch:
    id: str
    started: str
    harness_commit: str | None
    harness_sha256: str
    versions: dict[str, str | None]
    command: list[str] | None = optional()


@dataclass
class Failure:
    dataset: str
    variant: str
    message: str
    log: str
    """Relative to the run folder."""
