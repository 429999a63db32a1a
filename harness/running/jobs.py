"""What a slot does with one dataset: time the variants, or fit the reference models."""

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
from harness.store.records import DatasetResult, Predictions, prediction_key, prediction_sha256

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

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        started, limit = time.monotonic(), slot.limits.split_s
        workers = list(slot.workers)
        self._check_weights(workers)
        warning = slot.found_busy or other_use(slot.device, len(workers))
        if warning:
            tell(warning)
        call_together(workers, "open", dataset, limit_s=limit)
        rows = []
        predictions: Predictions = {}
        for position, split in enumerate(dataset.splits):
            for turn, worker in enumerate(turn_order(workers, position)):
                measured, predicted = worker.call("run_split", position, limit_s=limit)
                rows.append({**_row(worker, dataset, split, measured, predicted), "turn": turn})
                predictions[prediction_key(worker.setup.name, split.name)] = predicted
            advance()
        graphs = {worker.setup.name: worker.call("close", limit_s=limit) for worker in workers}
        if not warning and (warning := other_use(slot.device, len(workers))):
            tell(warning)
        result = DatasetResult(
            name=dataset.name,
            fingerprint=dataset.fingerprint,
            rows=rows,
            workers={worker.setup.name: worker.description for worker in workers},
            graphs=graphs,
            machine={**machine(), "slot": slot.device.name},
            warnings=[warning] if warning else [],
            wall_s=time.monotonic() - started,
            startup_s=slot.startup_s,
        )
        self.folder.save_result(result, predictions)

    def _check_weights(self, workers: list[Worker]) -> None:
        for worker in workers:
            loaded = worker.description["weights_sha256"]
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
            rows += [{**dataset.place(split), **measured} for measured in fitted]
            advance()
        self.folder.save_references(dataset, rows)


def _row(
    worker: Worker, dataset: Dataset, split: Split, measured: dict[str, Any], predicted: np.ndarray
) -> dict[str, Any]:
    if not np.isfinite(predicted).all() or not math.isfinite(measured["metric_error"]):
        raise WorkerError(worker, f"predicted NaN or infinity on split {split.name}")
    if len(predicted) != split.n_test:
        raise WorkerError(worker, f"gave {len(predicted)} predictions for {split.n_test} rows")
    return {
        "variant": worker.setup.name,
        **dataset.place(split),
        **{
            key: measured[key] for key in ("metric", "metric_error", "time_train_s", "time_infer_s")
        },
        "n_test": split.n_test,
        "prediction_sha256": prediction_sha256(predicted),
        "n_train": split.n_train,
        **measured,
    }
