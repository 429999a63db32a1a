"""Sees whether a call changes anything that was there before it. It goes by what each operator
may write, never by whether the values changed this time."""

from typing import Any

from torch import Tensor

from graphcache.errors import Declined, WriteBlocked
from graphcache.tensors.layout import storage_of
from graphcache.tracing.ops import WAITS, Kind, as_called, is_drawing, tensors_in, written_by


class WriteWatch:
    """A handler for `intercepted`. With `block`, it stops the call before such a write."""

    def __init__(self, block: bool = False, capturing: bool = False) -> None:
        self.wrote = self.drew = self.breaks_captures = False
        self.storages: set[int] = set()
        """Those written that the call did not make."""
        self.operators: list[Any] = []
        self.reads_data = False
        """Whether other data could take the call down another path."""
        self.blocks = block
        self._capturing = capturing
        self._made: set[int] = set()

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        about = as_called(op, args, kwargs)
        self.operators.append(op)
        if about.kind is Kind.VIEW:
            return op(*args, **kwargs)
        if about.breaks_captures and self._capturing:
            raise Declined(f"capture failed: {op} waits for the device")
        self.breaks_captures |= about.breaks_captures
        self.reads_data |= about.kind in WAITS
        if about.draws and is_drawing(about, args, kwargs):
            self.drew = True
            self.report()
        if about.written:
            written = (tensor for tensor in written_by(about, args, kwargs) if tensor.numel())
            if outside := set(map(storage_of, written)) - self._made:
                self.storages |= outside
                self.report()
        result = op(*args, **kwargs)
        if about.aliases:
            return result
        for tensor in (result,) if isinstance(result, Tensor) else tensors_in([result]):
            # The allocator soon hands out the same blocks again, so most are known.
            if (storage := storage_of(tensor)) not in self._made and storage not in map(
                storage_of, tensors_in([*args, *kwargs.values()])
            ):
                self._made.add(storage)
        return result

    def report(self) -> None:
        """Notes a change to something outside, or one that cannot be ruled out."""
        self.wrote = True
        if self.blocks:
            raise WriteBlocked("a nested call may write outside itself")
