"""What a slot does with one dataset: time the variants, or fit the reference models."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from harness.dataset import SCALING, Dataset, Split
from harness.engine import ARTIFACTS
from harness.errors import InputError, tell
from harness.running.devices import other_use
from harness.running.process import Worker, WorkerError, call_together
from harness.running.provenance import machine
from harness.running.slot import Slot
from harness.store.fingerprint import field_differences, metric_differences
from harness.store.folder import RunFolder
from harness.store.records import (
    NOISE_ORDER,
    DatasetResult,
    GraphsRecord,
    Predictions,
    ReferenceRecord,
    References,
    SplitRecord,
    WayCheck,
    WorkerRecord,
    has_one_prediction,
    prediction_key,
    prediction_sha256,
)
from harness.store.schema import from_json

T = TypeVar("T")

_CONTROL_SPLITS, _CONTROL_REPEATS = 3, 6


def turn_order(variants: Sequence[T], position: int) -> list[T]:
    """Rotates with every split and reverses with every round: AB BA BA AB for two."""
    round_number, shift = divmod(position, len(variants))
    order = [*variants[shift:], *variants[:shift]]
    return order[::-1] if round_number % 2 else order


@dataclass
class TimeVariants:
    folder: RunFolder
    earlier: dict[str, WorkerRecord]
    """Each variant's worker, as it was for the results that the folder already has."""
    check_ways_after: str | None = None
    """The dataset whose workers also check the ways to predict that are not timed."""
    replicate: int = 0

    def has_done(self, dataset: Dataset) -> bool:
        return bool(self.folder.replicate(self.replicate).result(dataset, self.folder.experiment()))

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        self._check_unchanged(slot.workers)
        experiment, short = self.folder.experiment(), list[str]()
        while True:
            try:
                workers = [worker for worker in slot.workers if worker.setup.name not in short]
                result, *arrays = _time(slot, workers, dataset, self.replicate, advance)
                break
            except WorkerError as error:
                if not (error.out_of_memory and experiment.suite == SCALING):
                    raise
                tell(f"{dataset.name}: {error.variant} ran out of memory.")
                short.append(error.variant)
                slot.discard_workers()
                slot.start()
        result.out_of_memory = short or None
        for found in metric_differences([result]):
            raise InputError(f"The variants' errors do not compare; {found}. Give them one metric.")
        for row in (row for row in result.rows if dataset.metric not in (None, row.metric)):
            raise InputError(
                f"{row.variant}'s engine scored by {row.metric}. Have it follow `Dataset.metric`, "
                "or leave suite.metric out."
            )
        if experiment.baseline not in short:
            bound = filter(experiment.must_match, experiment.candidates)
            _check_baseline(slot, dataset, result, arrays[0], [*bound])
        if dataset.name == self.check_ways_after and not self.replicate:
            result.way_checks = _way_checks(workers, slot.limits.split_s)
        home = self.folder.replicate(self.replicate)
        self.folder.keep_as_replaced(home, dataset.name)
        home.save_result(result, *arrays)

    def _check_unchanged(self, workers: list[Worker]) -> None:
        for worker in workers:
            now, name = worker.description, worker.setup.name
            before = self.earlier.get(name, now)
            if before.weights_sha256 != now.weights_sha256:
                raise InputError(
                    f"Cannot resume {self.folder.path}: {name} now holds other "
                    "weights, as another torch release may draw them. Choose a new out=."
                )
            if found := [*field_differences(f"{name}.packages", before.packages, now.packages)]:
                raise InputError(
                    f"Cannot resume {self.folder.path}; it differs in {'; '.join(found)}. "
                    "Restore that, or choose a new out=."
                )


def _time(
    slot: Slot, workers: list[Worker], dataset: Dataset, replicate: int, advance: Callable[[], None]
) -> tuple[DatasetResult, Predictions, Predictions]:
    """The result, the predictions, and the arrays for an export."""
    started, limit = time.monotonic(), slot.limits.split_s
    warning = slot.found_busy or other_use(slot.device, slot.processes)
    if warning:
        tell(warning)
    call_together(workers, "open", dataset, limit_s=limit)
    rows = []
    predictions: Predictions = {}
    artifacts: Predictions = {}
    for position, split in enumerate(dataset.splits):
        for turn, worker in enumerate(turn_order(workers, position + replicate) if workers else ()):
            measured, predicted = worker.call("run_split", position, limit_s=limit)
            key = prediction_key(worker.setup.name, split.name)
            artifacts |= {f"{key}.{n}": array for n, array in measured.pop(ARTIFACTS, {}).items()}
            rows.append(_row(worker, dataset, split, {**measured, "turn": turn}, predicted))
            predictions[key] = predicted
        advance()
    graphs = {w.setup.name: w.record(GraphsRecord, w.call("close", limit_s=limit)) for w in workers}
    if not warning and (warning := other_use(slot.device, slot.processes)):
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
    unused = [w.setup.name for w in workers if not w.call("has_used_source", limit_s=limit)]
    result.unused_source = unused or None
    return result, predictions, {} if replicate else artifacts


def _check_baseline(
    slot: Slot, dataset: Dataset, result: DatasetResult, stored: Predictions, candidates: list[str]
) -> None:
    """Before a candidate is blamed for other bits, the baseline must give its own a second time."""
    names = [name for name in candidates if name in result.workers]
    baseline, *others = (
        [stored[prediction_key(name, split.name)] for split in dataset.splits]
        for name in (next(iter(result.workers)), *names)
    )
    result.one_prediction = has_one_prediction(baseline) or None
    gaps = np.array([[*map(_gap, baseline, own)] for own in others]).reshape(-1, len(baseline))
    by_split = gaps.max(axis=0, initial=-1)
    worst = [int(each) for each in np.argsort(-by_split, kind="stable") if by_split[each] >= 0]
    if not worst:
        return
    control, limit = slot.control(), slot.limits.split_s

    def own_gap(position: int) -> float:
        return _gap(baseline[position], control.call("run_split", position, limit_s=limit)[1])

    control.call("open", dataset, limit_s=limit)
    gap = max(map(own_gap, worst[:_CONTROL_SPLITS]))
    for _ in range(_CONTROL_REPEATS):  # Two draws may lie close together by chance.
        if 0 <= gap < by_split.max() / NOISE_ORDER:
            gap = max(gap, own_gap(worst[0]))
    control.call("close", limit_s=limit)
    result.baseline_repeats = gap < 0
    if 0 <= gap < math.inf:
        largest = zip(names, gaps.max(axis=1).tolist(), strict=True)
        result.baseline_gap, result.gaps = gap, {n: x for n, x in largest if 0 <= x < math.inf}


def _gap(theirs: np.ndarray, own: np.ndarray) -> float:
    """The largest distance, or -1 for equal bits."""
    if prediction_sha256(theirs) == prediction_sha256(own):
        return -1.0
    if theirs.shape != own.shape:
        return math.inf
    return float(np.abs(theirs.astype(float) - own.astype(float)).max())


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
