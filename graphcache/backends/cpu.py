"""Runs recordings and guards on the CPU, to test them where there is no GPU.

A "graph" here does its work again on every replay, so this backend makes nothing faster.
"""

import time
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from graphcache.tensors.layout import lasting_copies

Clock = Callable[[], float]


class HostStopwatch:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._started = clock()
        self.host_ms = 0.0

    def stop(self) -> None:
        self.host_ms = 1000 * (self._clock() - self._started)

    def wait(self) -> None:
        """The host is never ahead of itself."""

    def device_ms(self) -> float | None:
        return self.host_ms


class HostPool:
    def __init__(self, backend: "HostBackend") -> None:
        self._backend = backend
        self._nbytes = 0

    def keep(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        self._nbytes += sum(tensor.nbytes for tensor in tensors)
        return lasting_copies(tensors)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        # A real capture runs nothing. This one must, so that counts as its first replay.
        ahead = True

        def replay() -> None:
            nonlocal ahead
            if not ahead:
                run()
            ahead = False

        def run() -> None:
            self._backend.in_graph = True
            try:
                work()
            finally:
                self._backend.in_graph = False

        run()
        self._backend.graphs_captured += 1
        return replay

    def nbytes(self) -> int:
        return self._nbytes

    def release(self) -> None:
        """Host memory goes back with its tensors."""


class HostBackend:
    device_type = "cpu"

    def __init__(self, clock: Clock = time.perf_counter, memory_bytes: int = 2**36) -> None:
        self.in_graph = False
        self.graphs_captured = 0
        self.clock = clock
        self._memory_bytes = memory_bytes

    def is_capturing(self) -> bool:
        return self.in_graph

    def stream(self, device: torch.device) -> Hashable:
        return None

    def device_bytes(self, device: torch.device) -> int:
        return self._memory_bytes

    def reserved_bytes(self, device: torch.device) -> int:
        return 0

    def stopwatch(self, device: torch.device) -> HostStopwatch:
        return HostStopwatch(self.clock)

    def pool(self, device: torch.device) -> HostPool:
        return HostPool(self)
