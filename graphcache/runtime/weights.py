"""Notices when the modules behind a call stop being the ones that a graph was captured from."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.tensors.layout import PLAIN_TENSORS, address_of, is_dense

# How far into a module's attributes to look, and the most entries of one list or dict.
_DEPTH = 3
_MAX_ENTRIES = 4096
_BOOKKEEPING = vars(Module()).keys() - {"_parameters", "_buffers", "_modules"}


class Weights:
    """Watches every attribute by identity, and every tensor among them by its memory.

    It reads the modules' own dictionaries: `parameters()` would cost a tenth of a small replay.
    """

    def __init__(self, roots: Sequence[Module], wrapped: Module | None) -> None:
        self._roots = roots
        self._wrapped = wrapped
        self.version = 0
        self._walk()

    def has_hooks(self) -> bool:
        return any(self._hooks)

    def refresh(self) -> bool:
        """Raises `version`, and says so, if an attribute was replaced or a tensor moved or cast."""
        values = self._values()
        same = len(values) == len(self._seen) and all(map(operator.is_, values, self._seen))
        if same and self._state() == self._seen_state:
            return False
        self.version += 1
        self._walk()
        return True

    def undoer(self) -> Callable[[], None]:
        """Puts the attributes back as they are now."""
        saved = [(holder, holder.copy()) for holder in self._holders]

        def undo() -> None:
            for holder, contents in saved:
                holder.clear()
                (holder.update if isinstance(holder, dict | set) else holder.extend)(contents)

        return undo

    def _values(self) -> list[Any]:
        values = list(chain.from_iterable(self._views))
        for module in self._scripted:
            values += (each for each in _scripted_attributes(module) if isinstance(each, Tensor))
        return values

    def _state(self) -> list[Any]:
        state: list[Any] = [
            (address_of(t), t.dtype, t.shape, t.stride(), t.requires_grad) for t in self.tensors
        ]
        state += [tensor.item() for tensor in self._host_scalars]
        for module in self._scripted:  # Its plain values are new objects each time they are read.
            state += (repr(x) for x in _scripted_attributes(module) if not isinstance(x, Tensor))
        return state

    def _walk(self) -> None:
        self._holders: list[Any] = []
        self._modules: dict[int, Module] = {}
        visited: set[int] = set()
        for root in self._roots:
            self._visit(root, 0, visited)
        modules = list(self._modules.values())
        self._scripted = [m for m in modules if isinstance(m, torch.jit.RecursiveScriptModule)]
        self._views = [h.values() if isinstance(h, dict) else h for h in self._holders]
        self._seen = self._values()
        held = {id(t): t for t in _tensors_among(self._seen)}
        self.tensors = [t for t in held.values() if type(t) in PLAIN_TENSORS and is_dense(t)]
        """Parameters, buffers and plain attributes."""
        slots = [t for m in modules for t in (*m._parameters.values(), *m._buffers.values())]
        registered = [tensor for tensor in slots if tensor is not None]
        self.all_plain = set(map(id, registered)) <= set(map(id, self.tensors))
        self.devices = {tensor.device for tensor in registered}
        # A kernel takes such a scalar by value, so a graph would keep the old one.
        on_device = any(device.type != "cpu" for device in self.devices)
        self._host_scalars = [t for t in self.tensors if on_device and t.is_cpu and t.numel() == 1]
        self._seen_state = self._state()
        # The wrapped module's own hooks run around `forward`, so outside the graph.
        inner = [module for module in modules if module is not self._wrapped]
        self._hooks = [hooks for m in inner for hooks in (m._forward_hooks, m._forward_pre_hooks)]

    def _visit(self, value: Any, depth: int, visited: set[int]) -> None:
        if id(value) in visited or isinstance(value, Tensor):
            return
        if isinstance(value, Module):
            visited.add(id(value))
            self._modules[id(value)] = value
            self._holders.append(vars(value))
            inside: Iterable[Any] = [v for k, v in vars(value).items() if k not in _BOOKKEEPING]
            inside, depth = [*inside, *value.children()], 0
        elif depth >= _DEPTH or callable(value):
            return
        elif isinstance(value, dict | list | tuple | deque | set):
            if len(value) > _MAX_ENTRIES and depth > 0:
                return
            visited.add(id(value))
            self._holders += [] if isinstance(value, tuple) else [value]
            inside, depth = list(value.values() if isinstance(value, dict) else value), depth + 1
        elif depth == 0 and isinstance(getattr(value, "__dict__", None), dict):
            inside = [vars(value)]  # Such as a config, or a holder of state.
        else:
            return
        for item in inside:
            self._visit(item, depth, visited)


def _tensors_among(values: Iterable[Any]) -> Iterable[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple) and len(value) <= _MAX_ENTRIES:
            yield from _tensors_among(value)


def _scripted_attributes(module: Any) -> list[Any]:
    """A scripted module keeps them in C++, so they are in none of its dictionaries."""
    return [module._c.getattr(name) for name in module._concrete_type.get_attributes()]
