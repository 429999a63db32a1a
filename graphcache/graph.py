"""A function captured as it stands, and the memory that any captured call holds."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.backend import Backend
from graphcache.call import Call
from graphcache.errors import Declined
from graphcache.layout import Buffer, exact_copy
from graphcache.settings import autocast_cache_off
from graphcache.structure import Flattened, flatten_result, rebuild

_alive: "weakref.WeakSet[Graph]" = weakref.WeakSet()


def bytes_held_on(device: torch.device) -> int:
    """By all caches of this process."""
    return sum(graph.nbytes for graph in list(_alive) if graph.device == device)


class Graph:
    """Subclasses fill the pool in `capture`."""

    def __init__(self, call: Call, weights: Sequence[Tensor], backend: Backend) -> None:
        self.device = call.device
        self.nbytes = 0
        self._inputs = [Buffer(tensor) for tensor in call.inputs.tensors]
        # A replaced weight's address must not be reused while a replay may still read it.
        self._weights = [weight.detach() for weight in weights]
        self._values: list[Any] = []
        self._pool = backend.pool(call.device)
        _alive.add(self)

    def replay(self, call: Call) -> Any:
        raise NotImplementedError

    def release(self) -> None:
        self.nbytes = 0
        # The pool frees only what no tensor points into any more.
        self._values.clear()
        self._inputs, self._weights = [], []
        self._pool.release()

    def __del__(self) -> None:
        if hasattr(self, "_pool"):
            self.release()

    def _measure(self, other_bytes: int = 0) -> None:
        self.nbytes = self._pool.nbytes() + sum(b.nbytes for b in self._inputs) + other_bytes

    def _load(self, call: Call) -> None:
        for buffer, tensor in zip(self._inputs, call.inputs.tensors, strict=True):
            buffer.fill(tensor)


class PlainGraph(Graph):
    def capture(self, function: Callable[..., Any], call: Call) -> None:
        tensors = [buffer.tensor for buffer in self._inputs]
        versions = [tensor._version for tensor in tensors]
        args, kwargs = rebuild(call.inputs.skeleton, tensors)
        outputs, skeletons = self._values, []

        def work() -> None:
            result = flatten_result(function(*args, **kwargs), call_device)
            outputs[:], skeletons[:] = result.tensors, [result.skeleton]

        call_device = call.device
        with autocast_cache_off():
            self._launch = self._pool.capture(work)
        if versions != [tensor._version for tensor in tensors]:
            raise Declined("writes to its inputs")
        after = Flattened((args, kwargs))
        replaced = list(map(id, after.tensors)) != list(map(id, tensors))
        if replaced or after.skeleton != call.inputs.skeleton:
            raise Declined("changes a list or dict that it is given")
        self._skeleton = skeletons[0]
        self._measure()

    def replay(self, call: Call) -> Any:
        self._load(call)
        self._launch()
        return rebuild(self._skeleton, [exact_copy(tensor) for tensor in self._values])
