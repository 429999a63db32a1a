"""A function captured as it stands, and the memory that any captured call holds."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.context import current
from graphcache.errors import CHANGES_ARGUMENTS, UNSEEDED_DRAW, WRITES_TO_INPUTS, Declined
from graphcache.key import Call
from graphcache.runtime.memory import Memory
from graphcache.runtime.outputs import Outputs
from graphcache.tensors.layout import Buffers, storage_of
from graphcache.tensors.pytree import Skeleton, flatten_result
from graphcache.tensors.rebuild import rebuild
from graphcache.tensors.torch_state import autocast_cache_off
from graphcache.tracing import patches
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.writes import WriteWatch

_alive: "weakref.WeakSet[Graph]" = weakref.WeakSet()


def bytes_held_on(device: torch.device) -> int:
    """By all caches of this process."""
    return sum(graph.nbytes for graph in list(_alive) if graph.device == device)


class Graph:
    """Subclasses fill its memory in `capture`."""

    is_pure = True
    """Whether a replay changes nothing outside, so that it may be thrown away."""
    steps_apart = 0
    _is_released = False
    _skeleton: Skeleton

    def __init__(self, call: Call, weights: Sequence[Tensor], memory: Memory) -> None:
        self.device = call.device
        self._weights = list(weights)
        # A replaced weight's address must not be reused while a replay may still read it.
        self._storages = [weight.detach() for weight in weights]
        self._values: list[Any] = []
        self._inputs = Buffers([])
        self._outputs: Outputs | None = None
        self.memory, self._share = memory, memory.join()
        _alive.add(self)

    @property
    def nbytes(self) -> int:
        return self._share.nbytes

    def measure(self) -> None:
        self.memory.measure(self._share)

    def launch(self, call: Call) -> None:
        """Sets the device to work, so that the host may check the weights meanwhile."""
        raise NotImplementedError

    def replay(self, call: Call) -> Any:
        raise NotImplementedError

    def release(self) -> None:
        # A pool frees only what no tensor points into any more.
        self._values.clear()
        self._inputs, self._outputs, self._weights, self._storages = Buffers([]), None, [], []
        if not self._is_released:
            self._is_released = True
            self.memory.leave(self._share)

    def __del__(self) -> None:
        if hasattr(self, "_share"):
            self.release()

    def _result(self, tensors: Sequence[Tensor], call: Call) -> Any:
        assert self._outputs is not None
        return rebuild(self._skeleton, self._outputs.collect(tensors, call.inputs.tensors))


class PlainGraph(Graph):
    operators: list[Any] | None = None
    """What was captured, where the function asked if it was, and so may do otherwise in eager."""

    def capture(self, function: Callable[..., Any], call: Call, vetted: bool) -> None:
        """A watch doubles the cost, so a call that was `vetted` eagerly goes without."""
        self._inputs = self.memory.inputs(call.inputs.tensors)
        # Stand-ins, since the function may reshape them in place or give them attributes.
        given = call.with_tensors([tensor.detach() for tensor in self._inputs.tensors])
        was_changed, versions = call.change_detector(given), _versions(given.tensors)
        # The closure must not hold this graph or the call, or neither would be freed on time.
        (args, kwargs), outputs, device, watch = (
            given.value,
            self._values,
            call.device,
            WriteWatch(capturing=True),
        )
        skeletons: list[Skeleton] = []

        def work() -> None:
            with autocast_cache_off(), intercepted(None if skeletons or vetted else watch):
                result = function(*args, **kwargs)
            flat = flatten_result(result, device)
            outputs[:], skeletons[:] = flat.tensors, [flat.skeleton]

        outer, current.watch, queries = current.watch, None, current.capture_queries
        try:
            with patches.watched():
                self._launch = self.memory.capture(work)
        finally:
            current.watch = outer
        storages = set(map(storage_of, self._inputs.tensors))
        if versions != _versions(given.tensors) or not storages.isdisjoint(watch.storages):
            raise Declined(WRITES_TO_INPUTS)
        if watch.drew:
            raise Declined(UNSEEDED_DRAW)
        if was_changed():
            raise Declined(CHANGES_ARGUMENTS)
        self.is_pure, self._skeleton = not watch.wrote, skeletons[0]
        self.operators = watch.operators if current.capture_queries > queries else None
        self._outputs = Outputs(self._values, given.tensors, self._weights)

    def launch(self, call: Call) -> None:
        self._inputs.fill(call.inputs.tensors)
        self._launch()
        call.launched = True

    def replay(self, call: Call) -> Any:
        if not call.launched:
            self.launch(call)
        return self._result(self._values, call)


def _versions(tensors: Sequence[Tensor]) -> list[int | None]:
    return [None if tensor.is_inference() else tensor._version for tensor in tensors]
