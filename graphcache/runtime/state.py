"""The state that a walk has found, as it was at one moment."""

import functools
import operator
from collections.abc import Iterator
from itertools import chain, starmap
from typing import Any

import torch
from torch import Tensor

from graphcache.runtime.reach import Found, contents, read_slot, scripted_attributes
from graphcache.runtime.references import contents_of
from graphcache.runtime.snapshots import (
    Dictionaries,
    Namespaces,
    Tensors,
    changed_key,
    dictionary_of,
    has_version,
    identical,
    items_of,
)
from graphcache.tracing.intercept import intercepted

_IMMUTABLE_TYPE = 1 << 8
_CONTENTS = operator.attrgetter("cell_contents")
_FUNCTION_PARTS = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class State:
    """Watches each value by identity, each tensor by its memory, and host arrays by their content.

    It reads the holders directly, in a few passes that run in C: `parameters()` alone would cost a
    tenth of a small replay.
    """

    def __init__(self, found: Found) -> None:
        self._found = found
        scripted = torch.jit.RecursiveScriptModule
        self._scripted = [each for each in found.modules if isinstance(each, scripted)]
        holders = *found.attributes, *found.containers
        self._dictionaries = Dictionaries([*filter(has_version, holders)])
        self._tensors = Tensors(found.tensors) if found.tensors else None
        others = [each for each in holders if not has_version(each)]
        self._views = others + [each.values() for each in others if hasattr(each, "values")]
        self._others = [(each, items_of(each)) for each in others]
        self._in_cells = [*map(contents_of, found.cells)]
        self._slot_readers = [functools.partial(slot.__get__, x) for slot, x in found.slots]
        self._namespaces = Namespaces(_namespaces_in(found))
        self._seen, self._seen_forms = self._values(), self._forms()

    def is_unchanged(self) -> bool:
        """A device tensor's values aside."""
        return (
            self._dictionaries.are_unchanged()
            and (self._tensors is None or self._tensors.are_unchanged())
            and identical(self._values(), self._seen)
            and self._forms() == self._seen_forms
            and self._namespaces.are_unchanged()
        )

    def changes(self) -> Iterator[tuple[Any, Any]]:
        """The holders that have changed, each with its changed name or key, if any. Slow."""
        yield from self._dictionaries.changes()
        yield from self._namespaces.changes()
        for holder, before in self._others:
            if not identical(items_of(holder), before):
                yield holder, changed_key(holder, before)
        for cell, before in zip(self._found.cells, self._in_cells, strict=True):
            if contents_of(cell) is not before:
                yield cell, None

    def _values(self) -> list[Any]:
        found = self._found
        values = [*chain.from_iterable(self._views), *map(vars, found.objects)]
        try:
            values += [*map(operator.call, self._slot_readers), *map(_CONTENTS, found.cells)]
        except (AttributeError, ValueError):  # One is empty, which takes the slow way.
            values += [*starmap(read_slot, found.slots), *map(contents_of, found.cells)]
        values += chain.from_iterable(map(_FUNCTION_PARTS, found.functions))
        values += (variable.get(None) for variable in found.variables)
        for module in self._scripted:
            values += (each for each in scripted_attributes(module) if isinstance(each, Tensor))
        return values

    def _forms(self) -> list[Any]:
        found = self._found
        forms: list[Any] = [*map(type, found.objects), *map(len, self._views)]
        if found.arrays:
            with torch._C.DisableTorchFunctionSubclass(), intercepted(None):
                forms += map(contents, found.arrays)
        for module in self._scripted:  # Its plain values are new objects each time they are read.
            forms += (repr(x) for x in scripted_attributes(module) if not isinstance(x, Tensor))
        return forms


class Copy:
    """Of the attributes and variables, to put back what a call has changed."""

    def __init__(self, found: Found) -> None:
        holders = *found.attributes, *found.containers
        self._holders = [(holder, holder.copy()) for holder in holders if hasattr(holder, "clear")]
        self._slots = [(slot, owner, read_slot(slot, owner)) for slot, owner in found.slots]
        self._cells = [(cell, contents_of(cell)) for cell in found.cells]
        self._names = [(names, name, names.get(name, ...)) for names, name in found.bindings]

    def restore(self) -> None:
        for holder, before in self._holders:
            if not identical(items_of(holder), items_of(before)):
                holder.clear()
                (holder.update if isinstance(holder, dict | set) else holder.extend)(before)
        for slot, owner, value in self._slots:
            if value is not ...:
                slot.__set__(owner, value)
        for cell, value in self._cells:
            if value is not ...:
                cell.cell_contents = value
        for names, name, value in self._names:
            is_module = "__name__" in names  # A class's dictionary must not be written to.
            if is_module and value is not ... and names.get(name) is not value:
                names[name] = value


def _namespaces_in(found: Found) -> list[tuple[dict[str, Any], list[str] | None]]:
    classes = {id(each): each for each in map(dictionary_of, filter(_may_change, found.classes))}
    named: dict[int, tuple[dict[str, Any], list[str]]] = {}
    for namespace, name in found.bindings:
        if id(namespace) not in classes:
            named.setdefault(id(namespace), (namespace, []))[1].append(name)
    return [*named.values(), *((each, None) for each in classes.values())]


def _may_change(kind: type) -> bool:
    """Profilers patch torch's own classes, to no effect on a result."""
    home = str(kind.__module__).partition(".")[0]
    return not (kind.__flags__ & _IMMUTABLE_TYPE or home in ("torch", "graphcache"))
