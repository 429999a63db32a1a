"""What a cache needs of a device. `cuda.py` is the real one; `cpu.py` stands in for tests."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor


class Stopwatch(Protocol):
    """Starts when it is made."""

    host_ms: float

    def stop(self) -> None: ...

    def wait(self) -> None: ...

    def device_ms(self) -> float | None:
        """Never waits: None until the device has passed the stop."""


class Pool(Protocol):
    """A graph may write to any of its memory that was free when that graph was captured."""

    def keep(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Exact copies in the pool's own memory."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]: ...

    def nbytes(self) -> int: ...

    def release(self) -> None: ...


class Backend(Protocol):
    device_type: str

    def is_capturing(self) -> bool: ...

    def stream(self, device: torch.device) -> Hashable: ...

    def device_bytes(self, device: torch.device) -> int: ...

    def reserved_bytes(self, device: torch.device) -> int: ...

    def stopwatch(self, device: torch.device) -> Stopwatch: ...

    def pool(self, device: torch.device) -> Pool: ...
