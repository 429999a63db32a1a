"""One device, and the long-lived workers that take turns on it."""

import threading
import time
from pathlib import Path

from harness.engine import Setup
from harness.running.devices import Device, other_use
from harness.running.process import Worker, start_together
from harness.schema import Limits

# Each takes several GiB of the host's memory, and of the device's while it warms up.
_MAX_STARTED_TOGETHER = 8


class Stopped(Exception):
    """The run is ending."""


class Slot:
    def __init__(self, device: Device, setups: list[Setup], logs: Path, limits: Limits) -> None:
        self.device = device
        self.limits = limits
        self.workers: list[Worker] = []
        self.spares: list[Worker] = []
        """Started ahead for later replicates, since a start can take longer than a timing."""
        self._control: Worker | None = None
        self.startup_s = 0.0
        """What the latest `start` took."""
        self.found_busy: str | None = None
        self._setups = setups
        self._logs = logs
        self._sets_wanted = 1
        self._first_start = True
        self._closed = False
        self._lock = threading.Lock()

    def open(self, replicates_left: int) -> None:
        room = min(len(self.device.cores), _MAX_STARTED_TOGETHER) // len(self._setups)
        self._sets_wanted, self._closed = max(min(replicates_left, room), 1), False

    def start(self) -> None:
        """Nothing is timed until all workers are ready."""
        self.startup_s = 0.0
        if self.workers:
            return
        started, new = time.monotonic(), not self.spares
        self.found_busy = other_use(self.device, 0) if self._first_start else None
        self._first_start = False
        with self._lock:
            if self._closed:
                raise Stopped
            self.workers, self.spares = self.spares, []
            for setup in self._setups * self._sets_wanted if new else ():
                self.workers.append(Worker(setup, self.device, self._logs))
        if new:
            start_together(list(self.workers), len(self.device.cores), self.limits.start_s)
        with self._lock:
            count = len(self._setups)
            self.workers, self.spares = self.workers[:count], self.workers[count:]
        self.startup_s = time.monotonic() - started

    @property
    def processes(self) -> int:
        return len(self.workers) + len(self.spares) + bool(self._control)

    def control(self) -> Worker:
        """A second process of the baseline, started when first needed and never timed."""
        with self._lock:
            if self._closed:
                raise Stopped
            if self._control:
                return self._control
            self._control = started = Worker(self._setups[0], self.device, self._logs)
        start_together([started], len(self.device.cores), self.limits.start_s)
        return started

    def discard_workers(self) -> None:
        """All go together: a survivor would meet the retry's shapes warm, and its rival cold."""
        with self._lock:
            workers, self.workers, self._control = [*self.workers, self._control], [], None
            for worker in filter(None, workers):
                worker.stop()

    def discard_spares(self) -> None:
        while self.spares:
            self.spares.pop().stop()

    def close(self) -> None:
        self._closed = True
        self.discard_workers()
