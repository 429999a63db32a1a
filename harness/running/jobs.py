"""What a slot does with one dataset: time the variants, or fit the reference models."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from harness.dataset import Dataset, Split
from harness.errors import InputError, tell
from harness.running.devices import other_use
from harness.running.process import Worker, WorkerError, call_together
from harness.running.provenance import machine
from harness.running.slot import Slot
from harness.store.folder import RunFolder
from harness.store.records import (
    DatasetResult,
    GraphsRecord,
    Predictions,
    ReferenceRecord,
    References,
    SplitRecord,
    WayCheck,
    prediction_key,
    prediction_sha256,
)
from harness.store.schema import from_json

T = TypeVar("T")


def turn_order(variants: Sequence[T], position: int) -> list[T]:
    """Rotates with every split and reverses with every round: AB BA BA AB for two."""
    round_number, shift = divmod(position, len(variants))
    order = [*variants[shift:], *variants[:shift]]
    return order[::-1] if round_number % 2 else order


@dataclass
class TimeVariants:
    folder: RunFolder
    earlier_weights: dict[str, dict[str, str]]
    """What each variant's workers held for the results that the folder already has."""
    check_ways_after: str | None = None
    """The dataset whose workers also check the ways to predict that are not timed."""
    replicate: int = 0

    def has_done(self, dataset: Dataset) -> bool:
        return bool(self.folder.replicate(self.replicate).result(dataset, self.folder.experiment()))

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        started, limit = time.monotonic(), slot.limits.split_s
        workers = list(slot.workers)
        self._check_weights(workers)
        processes = len(workers) + len(slot.spares)
        warning = slot.found_busy or other_use(slot.device, processes)
        if warning:
            tell(warning)
        call_together(workers, "open", dataset, limit_s=limit)
        rows = []
        predictions: Predictions = {}
        for position, split in enumerate(dataset.splits):
            for turn, worker in enumerate(turn_order(workers, position + self.replicate)):
                measured, predicted = worker.call("run_split", position, limit_s=limit)
                rows.append(_row(worker, dataset, split, {**measured, "turn": turn}, predicted))
                predictions[prediction_key(worker.setup.name, split.name)] = predicted
            advance()
        graphs = {
            w.setup.name: w.record(GraphsRecord, w.call("close", limit_s=limit)) for w in workers
        }
        if not warning and (warning := other_use(slot.device, processes)):
            tell(warning)
        result = DatasetResult(
            name=dataset.name,
            fingerprint=dataset.fingerprint,
            rows=rows,
            workers={worker.setup.name: worker.description for worker in workers},
            graphs=graphs,
            machine=dataclasses.replace(machine(), slot=slot.device.name),
            warnings=[warning] if warning else [],
            wall_s=time.monotonic() - started,
            startup_s=slot.startup_s,
        )
        if dataset.name == self.check_ways_after and not self.replicate:
            result.way_checks = _way_checks(workers, limit)
        self.folder.replicate(self.replicate).save_result(result, predictions)

    def _check_weights(self, workers: list[Worker]) -> None:
        for worker in workers:
            loaded = worker.description.weights_sha256
            if self.earlier_weights.get(worker.setup.name, loaded) != loaded:
                raise InputError(
                    f"Cannot resume {self.folder.path}: {worker.setup.name} now holds other "
                    "weights, as another torch release may draw them. Choose a new out=."
                )


@dataclass
class FitReferences:
    folder: RunFolder

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        (worker,) = slot.workers
        worker.call("open", dataset, limit_s=slot.limits.split_s)
        rows = []
        for position, split in enumerate(dataset.splits):
            fitted = worker.call("run_split", position, limit_s=slot.limits.split_s)
            rows += [from_json(ReferenceRecord, dataset.place(split) | each) for each in fitted]
            advance()
        self.folder.save_references(dataset.name, References(dataset.fingerprint, rows))


def _way_checks(workers: list[Worker], limit_s: float) -> list[WayCheck]:
    return [
        worker.record(WayCheck, {"variant": worker.setup.name, **check})
        for worker in workers
        if worker.description.extra.get("checks_ways")
        for check in worker.call("check_ways", limit_s=limit_s)
    ]


def _row(
    worker: Worker, dataset: Dataset, split: Split, measured: dict[str, Any], predicted: np.ndarray
) -> SplitRecord:
    if not np.isfinite(predicted).all() or not math.isfinite(measured["metric_error"]):
        raise WorkerError(worker, f"predicted NaN or infinity on split {split.name}")
    if len(predicted) != split.n_test:
        raise WorkerError(worker, f"gave {len(predicted)} predictions for {split.n_test} rows")
    if not measured["time_infer_s"] > 0:
        raise WorkerError(worker, f"gave no time for its prediction on split {split.name}")
    known = {"n_train": split.n_train, "n_test": split.n_test, **dataset.place(split)}
    known |= {"variant": worker.setup.name, "prediction_sha256": prediction_sha256(predicted)}
    return worker.record(SplitRecord, measured | known)
