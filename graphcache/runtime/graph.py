"""A function captured as it stands, and the memory that any captured call holds."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.backends.base import Backend
from graphcache.errors import CHANGES_ARGUMENTS, Declined
from graphcache.key import Call
from graphcache.tensors.layout import Buffer, exact_copy
from graphcache.tensors.pytree import Skeleton, flatten_result, is_unchanged, rebuild
from graphcache.tensors.torch_state import autocast_cache_off

_alive: "weakref.WeakSet[Graph]" = weakref.WeakSet()


def bytes_held_on(device: torch.device) -> int:
    """By all caches of this process."""
    return sum(graph.nbytes for graph in list(_alive) if graph.device == device)


class Graph:
    """Subclasses fill the pool in `capture`."""

    def __init__(self, call: Call, weights: Sequence[Tensor], backend: Backend) -> None:
        self.device = call.device
        self.nbytes = 0
        self._inputs: list[Buffer] = []
        # A replaced weight's address must not be reused while a replay may still read it.
        self._weights = [weight.detach() for weight in weights]
        self._values: list[Any] = []
        self._pool = backend.pool(call.device)
        _alive.add(self)

    def start_early(self, call: Call) -> None:
        """May launch the call's replay at once, on the chance that the weights are unchanged."""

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

    def _buffers(self, examples: Sequence[Tensor]) -> list[Buffer]:
        return [Buffer(tensor) for tensor in self._pool.keep(examples)]

    def _load(self, call: Call) -> None:
        for buffer, tensor in zip(self._inputs, call.inputs.tensors, strict=True):
            buffer.fill(tensor)


class PlainGraph(Graph):
    def capture(self, function: Callable[..., Any], call: Call) -> None:
        self._inputs = self._buffers(call.inputs.tensors)
        tensors = [buffer.tensor for buffer in self._inputs]
        versions, weight_versions = _versions(tensors), _versions(self._weights)
        args, kwargs = rebuild(call.inputs.skeleton, tensors)
        # The closure must not hold this graph or the call, or neither would be freed on time.
        outputs, device = self._values, call.device
        skeletons: list[Skeleton] = []

        def work() -> None:
            result = flatten_result(function(*args, **kwargs), device)
            outputs[:], skeletons[:] = result.tensors, [result.skeleton]

        with autocast_cache_off():
            self._launch = self._pool.capture(work)
        if versions != _versions(tensors):
            raise Declined("writes to its inputs")
        if not is_unchanged((args, kwargs), call.inputs.skeleton, tensors):
            raise Declined(CHANGES_ARGUMENTS)
        # A replay that turns out to be stale is thrown away, so it must have changed nothing.
        self._is_pure = None not in weight_versions and weight_versions == _versions(self._weights)
        self._skeleton = skeletons[0]
        self.nbytes = self._pool.nbytes()

    def start_early(self, call: Call) -> None:
        if self._is_pure:
            self._start(call)

    def replay(self, call: Call) -> Any:
        if not call.launched:
            self._start(call)
        return rebuild(self._skeleton, [exact_copy(tensor) for tensor in self._values])

    def _start(self, call: Call) -> None:
        self._load(call)
        self._launch()
        call.launched = True


def _versions(tensors: Sequence[Tensor]) -> list[int | None]:
    return [None if tensor.is_inference() else tensor._version for tensor in tensors]
