"""Notices when the modules behind a call stop being the ones that a graph was captured from."""

from collections.abc import Callable, Sequence
from itertools import chain, starmap
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.runtime.reach import Reach, contents, read_slot, scripted_attributes
from graphcache.runtime.snapshots import Dictionaries, Tensors, has_version, identical, items_of
from graphcache.tensors.layout import PLAIN_TENSORS, is_dense
from graphcache.tracing.intercept import intercepted

_IMMUTABLE_TYPE = 1 << 8


class Weights:
    """Watches each value by identity, each tensor by its memory, and host arrays by their content.

    It reads the holders directly, in a few passes that run in C: `parameters()` alone would cost a
    tenth of a small replay.
    """

    _seen_in_classes: list[Any]
    _seen_attributes: list[Any]

    def __init__(self, roots: Sequence[Module], wrapped: Module | None, device_type: str) -> None:
        self._roots, self._wrapped, self._device_type = roots, wrapped, device_type
        self.version = 0
        self._walk()

    def has_hooks(self) -> bool:
        return any(self._hooks)

    def refusal(self, device: torch.device) -> str | None:
        if not self._all_plain:
            return "a weight has no plain storage"
        elsewhere = self._devices - {device}
        return "the weights are on another device than the inputs" if elsewhere else None

    def refresh(self) -> bool:
        """Raises `version`, and says so, if anything was changed but a device tensor's values."""
        same = self._dictionaries.are_unchanged() and self._tensors.are_unchanged()
        same = same and identical(self._values(), self._seen) and self._state() == self._seen_state
        if same and not identical(values := [*chain(*self._class_views)], self._seen_in_classes):
            # `copy`, `pickle` and `typing` leave notes on a class, under such names as these.
            same = identical(self._class_attributes(), self._seen_attributes)
            self._seen_in_classes = values
        if same:
            return False
        self.version += 1
        self._walk()
        return True

    def undoer(self) -> Callable[[], None]:
        """Puts the attributes back as they are now."""
        saved = [(holder, holder.copy()) for holder in self._holders if hasattr(holder, "clear")]
        slots = [(slot, owner, read_slot(slot, owner)) for slot, owner in self._reach.slots]

        def undo() -> None:
            for holder, before in saved:
                if not identical(items_of(holder), items_of(before)):
                    holder.clear()
                    (holder.update if isinstance(holder, dict | set) else holder.extend)(before)
            for slot, owner, value in slots:
                if value is not ...:
                    slot.__set__(owner, value)

        return undo

    def _values(self) -> list[Any]:
        reach = self._reach
        values = [*chain.from_iterable(self._views), *starmap(read_slot, reach.slots)]
        values += map(vars, reach.objects)
        for module in self._scripted:
            values += (each for each in scripted_attributes(module) if isinstance(each, Tensor))
        return values

    def _state(self) -> list[Any]:
        reach = self._reach
        state: list[Any] = [*map(type, reach.objects), *map(len, self._views)]
        if reach.arrays:
            with torch._C.DisableTorchFunctionSubclass(), intercepted(None):
                state += map(contents, reach.arrays)
        for module in self._scripted:  # Its plain values are new objects each time they are read.
            state += (repr(x) for x in scripted_attributes(module) if not isinstance(x, Tensor))
        return state

    def _class_attributes(self) -> list[Any]:
        entries = chain.from_iterable(vars(kind).items() for kind in self._classes)
        return [
            part
            for name, value in entries
            if not (name.startswith("__") and name.endswith("__")) or callable(value)
            for part in (name, value)
        ]

    def _walk(self) -> None:
        self._reach = reach = Reach(self._roots, self._device_type)
        self.unwatchable = reach.unwatchable
        """Why no graph could be trusted to be up to date, if there is such a reason."""
        modules = reach.modules
        self._scripted = [m for m in modules if isinstance(m, torch.jit.RecursiveScriptModule)]
        self._holders = holders = *reach.attributes, *reach.containers
        self._dictionaries = Dictionaries([*filter(has_version, holders)])
        self._tensors = Tensors(reach.tensors)
        others = [each for each in holders if not has_version(each)]
        self._views = others + [each.values() for each in others if hasattr(each, "values")]
        self._classes = [kind for kind in reach.classes if _may_change(kind)]
        self._class_views = [vars(kind).values() for kind in self._classes]
        self._seen, self._seen_state = self._values(), self._state()
        self._seen_in_classes = [*chain(*self._class_views)]
        self._seen_attributes = self._class_attributes()
        self.tensors = [tensor for tensor in reach.tensors if type(tensor) in PLAIN_TENSORS]
        """Parameters, buffers and plain attributes."""
        slots = [t for m in modules for t in (*m._parameters.values(), *m._buffers.values())]
        registered = [tensor for tensor in slots if tensor is not None]
        self._all_plain = all(type(t) in PLAIN_TENSORS and is_dense(t) for t in registered)
        self._devices = {tensor.device for tensor in registered}
        # The wrapped module's own hooks run around `forward`, so outside the graph.
        inner = [module for module in modules if module is not self._wrapped]
        self._hooks = [hooks for m in inner for hooks in (m._forward_hooks, m._forward_pre_hooks)]


def _may_change(kind: type) -> bool:
    """Profilers patch torch's own classes, to no effect on a result."""
    return not (kind.__flags__ & _IMMUTABLE_TYPE or str(kind.__module__).startswith("torch."))
