"""The one-node queue: longest task first, one task to a slot, one retry for each."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from harness.dataset import Dataset, longest_first
from harness.errors import tell
from harness.running.process import WorkerError
from harness.running.progress import Progress
from harness.running.slot import Slot
from harness.store.folder import RunFolder
from harness.store.records import Failure

Job = Callable[[Slot, Dataset, Callable[[], None]], None]
"""Runs a dataset and stores the result, calling back after each split."""

_FAILURES_TO_RETIRE = 3
_FAILED_STARTS_TO_RETIRE = 2


@dataclass
class _Task:
    dataset: Dataset
    failed_on: Slot | None = None


class Queue:
    def __init__(self, slots: list[Slot], job: Job, folder: RunFolder, progress: Progress) -> None:
        self._slots = slots
        self._active = set(slots)
        self._job = job
        self._folder = folder
        self._progress = progress
        self._waiting: list[_Task] = []
        self._in_flight = 0
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    def run(self, datasets: list[Dataset]) -> None:
        self._waiting = [_Task(dataset) for dataset in longest_first(datasets)]
        try:
            for slot in self._slots:
                threading.Thread(target=self._serve, args=(slot,), daemon=True).start()
            with self._changed:
                while self._active and self._error is None:
                    self._changed.wait(1)
        except BaseException as interruption:
            self._fail(interruption)
        finally:
            for slot in self._slots:
                slot.close()
            with self._changed:  # A result that is being written gets to land.
                self._changed.wait_for(lambda: not self._active, 30)
        if self._error is not None:
            raise self._error

    def _serve(self, slot: Slot) -> None:
        failures = failed_starts = 0
        try:
            while task := self._take(slot):
                if not self._attempt(slot, task, starting=True):
                    failed_starts += 1
                    self._put_back(task)
                elif self._attempt(slot, task, starting=False):
                    failures = failed_starts = 0
                    self._put_back(None)
                else:
                    failures += 1
                    self._put_back(None if task.failed_on else _Task(task.dataset, slot))
                if self._retires(slot, failures, failed_starts):
                    return
        except BaseException as error:
            self._fail(error)
        finally:
            slot.close()
            with self._changed:
                self._active.discard(slot)
                self._changed.notify_all()

    def _attempt(self, slot: Slot, task: _Task, starting: bool) -> bool:
        dataset = task.dataset
        try:
            if starting:
                slot.start()
            else:
                with self._progress.in_flight(dataset):
                    self._job(slot, dataset, lambda: self._progress.advance(dataset))
        except WorkerError as error:
            if self._error is None:
                message = f"{error} ({'while starting ' if starting else ''}on {slot.device.name})"
                self._record(
                    Failure(dataset.name, error.variant, message, f"logs/{error.log.name}")
                )
            slot.discard_workers()
            self._progress.rewind(dataset)
            return False
        return True

    def _record(self, failure: Failure) -> None:
        self._folder.save_failure(failure)
        log = self._folder.path / failure.log
        tell(f"{failure.dataset}: {failure.variant} failed: {failure.message}. Log: {log}")

    def _take(self, slot: Slot) -> _Task | None:
        with self._changed:
            while self._error is None and (self._waiting or self._in_flight):
                for task in self._waiting:
                    # A retry goes to another device if there is one, in case this one is at fault.
                    if task.failed_on is not slot or len(self._active) == 1:
                        self._waiting.remove(task)
                        self._in_flight += 1
                        return task
                self._changed.wait()
        return None

    def _put_back(self, task: _Task | None) -> None:
        with self._changed:
            self._in_flight -= 1
            if task is not None:
                self._waiting.insert(0, task)
            self._changed.notify_all()

    def _retires(self, slot: Slot, failures: int, failed_starts: int) -> bool:
        with self._changed:
            # The last device goes on while its workers start: the datasets may be at fault.
            keeps_failing = failures >= _FAILURES_TO_RETIRE and len(self._active) > 1
            if not keeps_failing and failed_starts < _FAILED_STARTS_TO_RETIRE:
                return False
            message = f"{slot.device.name} kept failing and was retired"
            self._folder.save_failure(Failure("", "", message, ""))
            tell(f"{message}.")
            self._active.discard(slot)
        return True

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()
