"""Notices when the modules and code behind a call stop being those that a graph was made from."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import Module

from graphcache.runtime import executed
from graphcache.runtime.reach import Reach
from graphcache.runtime.state import Copy, State
from graphcache.tensors.layout import PLAIN_TENSORS, is_dense
from graphcache.tracing.intercept import intercepted


class Weights:
    def __init__(
        self,
        roots: Sequence[Module],
        wrapped: Module | None,
        device_type: str,
        code: Iterable[Any] = (),
    ) -> None:
        """`code` is what the call runs. Without any, only the modules' attributes are watched."""
        self._roots, self._wrapped, self._device_type = roots, wrapped, device_type
        self._code = list(code)
        self.version = 0
        self.changed: str | None = None
        """Words for what raised `version` last, if it has a name."""
        self.tensors: list[torch.Tensor] = []
        """Parameters, buffers, plain attributes, and the tensors that the code refers to."""
        self._states: list[State] = []
        self._lengths: list[int] = []
        self._walk()

    @property
    def unwatchable(self) -> str | None:
        """Why no graph could be trusted to be up to date, if there is such a reason."""
        return self._reach.unwatchable

    def has_hooks(self) -> bool:
        return any(self._hooks)

    def refusal(self, device: torch.device) -> str | None:
        if not self._all_plain:
            return "a weight has no plain storage"
        elsewhere = self._devices - {device}
        return "the weights are on another device than the inputs" if elsewhere else None

    def refresh(self) -> bool:
        """Raises `version`, and says so, if anything was changed but a device tensor's values."""
        if all(state.is_unchanged() for state in self._states):
            if len(self._states) > 1:
                self._states = [State(self._reach.found().since([0] * len(self._lengths)))]
            return False
        changes = (change for state in self._states for change in state.changes())
        self.changed = next((self._reach.place_of(*change) for change in changes), None)
        self.version += 1
        self._walk()
        return True

    @contextlib.contextmanager
    def following(self, code: Iterable[Any]) -> Iterator[None]:
        """Around a call: watches what each of its functions refers to, from before that runs.

        `code` are the classes and functions in the call's arguments.
        """
        new = [each for each in code if not self._reach.has_seen(each)]
        self._code += new
        self._extend(new)
        with executed.noted(self._extend):
            yield

    def undoer(self) -> Callable[[], None]:
        """Puts the attributes and variables back as they are now."""
        return Copy(self._reach.found()).restore

    def _walk(self) -> None:
        self._reach = reach = Reach(self._roots, self._code, self._device_type)
        self._states = []
        self._lengths = [0] * len(reach.found())
        self._hooks: list[Any] = []
        self.tensors = []
        self._take_new()
        own = reach.own_modules
        slots = [t for m in own for t in (*m._parameters.values(), *m._buffers.values())]
        registered = [tensor for tensor in slots if tensor is not None]
        self._all_plain = all(type(t) in PLAIN_TENSORS and is_dense(t) for t in registered)
        self._devices = {tensor.device for tensor in registered}

    def _extend(self, code: Iterable[Any] = ()) -> None:
        with intercepted(None), torch._C.DisableTorchFunction():
            self._reach.add(code)
            self._take_new()

    def _take_new(self) -> None:
        whole = self._reach.found()
        new, self._lengths = whole.since(self._lengths), whole.lengths()
        if any(new) or not self._states:
            self._states.append(State(new))
            self.tensors += (tensor for tensor in new.tensors if type(tensor) in PLAIN_TENSORS)
            # The wrapped module's own hooks run around `forward`, so outside the graph.
            inner = [module for module in new.modules if module is not self._wrapped]
            self._hooks += (x for m in inner for x in (m._forward_hooks, m._forward_pre_hooks))
