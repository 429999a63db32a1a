"""One device, and the long-lived workers that take turns on it."""

import threading
import time
from pathlib import Path

from harness.config import Limits
from harness.engines.protocol import Setup
from harness.running.devices import Device, other_use
from harness.running.process import Worker


class Stopped(Exception):
    """The run is ending."""


class Slot:
    def __init__(self, device: Device, setups: list[Setup], logs: Path, limits: Limits) -> None:
        self.device = device
        self.limits = limits
        self.workers: list[Worker] = []
        self.startup_s = 0.0
        """What the latest `start` took."""
        self.found_busy: str | None = None
        self._setups = setups
        self._logs = logs
        self._first_start = True
        self._closed = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Workers load and warm up side by side. Nothing is timed until all are ready."""
        self.startup_s = 0.0
        if self.workers:
            return
        started = time.monotonic()
        self.found_busy = other_use(self.device, 0) if self._first_start else None
        self._first_start = False
        with self._lock:
            if self._closed:
                raise Stopped
            for setup in self._setups:
                self.workers.append(Worker(setup, self.device, self._logs))
        for worker in list(self.workers):
            worker.await_start(self.limits.start_s)
        self.startup_s = time.monotonic() - started

    def discard_workers(self) -> None:
        """All go together: a survivor would meet the retry's shapes warm, and its rival cold."""
        with self._lock:
            workers, self.workers = self.workers, []
            for worker in workers:
                worker.stop()

    def close(self) -> None:
        self._closed = True
        self.discard_workers()
