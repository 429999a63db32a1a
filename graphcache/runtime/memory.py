"""The memory that graphs are captured in: one graph's own, or shared by many."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.backends.base import Backend
from graphcache.tensors.layout import Buffers, Layout

_GRAPH_BYTES = 2**20
"""What a graph counts for beside its tensors, since the driver holds memory for it too."""


class Share:
    """One graph's part of a `Memory`."""

    def __init__(self) -> None:
        self.nbytes = 0
        """By how much it grew the memory, and what graphs that have left did."""
        self.needed_bytes = _GRAPH_BYTES


class Memory:
    """Its graphs overwrite each other's intermediate results and inputs. That is safe while they
    take turns on one stream, and each result is copied out before the next replay."""

    def __init__(self, backend: Backend, device: torch.device, shared: bool) -> None:
        self.is_spent = False
        """Whether its graphs should leave, since it can only be freed whole."""
        self._scratch = backend.pool(device)
        # What must last cannot lie in a block that an earlier graph writes to.
        self._lasting = backend.pool(device) if shared else self._scratch
        self._inputs: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()
        self._shares: list[Share] = []
        self._wasted_bytes = 0

    def join(self) -> Share:
        self._shares.append(share := Share())
        return share

    def leave(self, share: Share) -> None:
        self._shares.remove(share)
        self._wasted_bytes += share.needed_bytes
        self.is_spent |= self._wasted_bytes > sum(each.needed_bytes for each in self._shares)
        if self._shares:
            self._shares[0].nbytes += share.nbytes
        else:
            self._scratch.release()
            self._lasting.release()
        share.nbytes = 0

    def measure(self, share: Share) -> None:
        total = sum(pool.nbytes() for pool in {self._scratch, self._lasting})
        grown = total - sum(each.nbytes for each in self._shares)
        share.nbytes += grown
        share.needed_bytes += grown

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return self._scratch.capture(work)

    def keep(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self._lasting.keep(tensors)

    def inputs(self, tensors: Sequence[Tensor]) -> Buffers:
        """Filled with these. A key/value cache is so held once, whatever the query's size."""
        seen: Counter[Layout] = Counter()
        keys: list[Hashable] = []
        for layout in map(Layout.of, tensors):
            seen[layout] += 1
            keys.append((layout, seen[layout]))
        found = {key: kept for key in keys if (kept := self._inputs.get(key)) is not None}
        new = {key: tensor for key, tensor in zip(keys, tensors, strict=True) if key not in found}
        found.update(zip(new, self.keep([*new.values()]), strict=True))
        self._inputs.update(found)
        buffers = Buffers([found[key] for key in keys])
        if len(new) < len(keys):
            buffers.fill(tensors)
        return buffers


class SharedMemory:
    """Lets the graphs of the caches that are given it share their memory.

    Those caches serve one call at a time between them. Any other runs eagerly.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._by_stream: weakref.WeakValueDictionary[Hashable, Memory]
        self._by_stream = weakref.WeakValueDictionary()

    def on(self, backend: Backend, device: torch.device) -> Memory:
        place = device, backend.stream(device)
        memory = self._by_stream.get(place)
        if memory is None or memory.is_spent:
            memory = self._by_stream[place] = Memory(backend, device, shared=True)
        return memory

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedMemory, ()
