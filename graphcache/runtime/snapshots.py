"""Says quickly whether many dictionaries or tensors are still as they were.

Private names: `dict_version` and `TensorGuards`, with which torch.compile does the same. Both
raise false alarms, so what they flag is then compared in full.
"""

import gc
import operator
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.tensors.layout import address_of

_guards: Any = torch._C._dynamo.guards
_FORM = operator.attrgetter("dtype", "shape", "requires_grad")


def has_version(holder: Any) -> bool:
    """A subclass may keep its order elsewhere. Python 3.13 sets attributes behind their dict."""
    return type(holder) is dict and sys.version_info < (3, 13)


class Dictionaries:
    """Each of them `has_version`."""

    def __init__(self, dictionaries: Sequence[dict[Any, Any]]) -> None:
        # In Python 3.12, `update` on an empty one leaves its version as it was.
        self._empty = [each for each in dictionaries if not each]
        self._filled = [each for each in dictionaries if each]
        self._versions = [*map(_guards.dict_version, self._filled)]
        self._items = [*map(items_of, self._filled)]

    def are_unchanged(self) -> bool:
        if any(self._empty):
            return False
        versions = [*map(_guards.dict_version, self._filled)]
        if versions != self._versions:
            pairs = zip(self._filled, self._items, versions, self._versions, strict=True)
            if not all(identical(items_of(now), then) for now, then, a, b in pairs if a != b):
                return False
            self._versions = versions
        return True

    def changes(self) -> Iterator[tuple[Any, Any]]:
        yield from ((each, next(iter(each))) for each in self._empty if each)
        for now, then in zip(self._filled, self._items, strict=True):
            if not identical(items_of(now), then):
                yield now, changed_key(now, then)


def changed_key(holder: Any, items: list[Any]) -> Any:
    """`items` are what `items_of` gave for it before."""
    if not isinstance(holder, dict):
        return None
    before = dict(zip(items, items[len(items) // 2 :], strict=False))
    return next(
        (x for x in (*holder, *before) if holder.get(x, ...) is not before.get(x, ...)), None
    )


def dictionary_of(kind: type) -> dict[str, Any]:
    """The one behind `vars(kind)`, which has a version. It must only be read."""
    (found,) = gc.get_referents(vars(kind))
    return found


class Namespaces:
    """Some of the names in modules and classes, whose other names may change."""

    def __init__(self, watched: Sequence[tuple[dict[str, Any], Collection[str] | None]]) -> None:
        """None stands for all of a class's names."""
        self._watched = watched
        self._dictionaries = [namespace for namespace, _ in watched]
        self._versions = self._read_versions()
        self._values = [_named(*each) for each in watched]

    def are_unchanged(self) -> bool:
        versions = self._read_versions()
        if versions == self._versions:
            return True
        for each, values, now, then in zip(
            self._watched, self._values, versions, self._versions, strict=True
        ):
            if now != then and not identical(_named(*each), values):
                return False
        self._versions = versions
        return True

    def changes(self) -> Iterator[tuple[Any, Any]]:
        for (namespace, names), values in zip(self._watched, self._values, strict=True):
            before = (
                zip(names, values, strict=True) if names else zip(*[iter(values)] * 2, strict=True)
            )
            yield from ((namespace, name) for name, was in before if namespace.get(name) is not was)

    def _read_versions(self) -> list[Any]:
        if has_version({}):
            return [*map(_guards.dict_version, self._dictionaries)]
        return [object() for _ in self._dictionaries]


def _named(namespace: dict[str, Any], names: Collection[str] | None) -> list[Any]:
    if names is not None:
        return [*map(namespace.get, names)]
    # `copy`, `pickle` and `typing` leave notes on a class, under such names as these.
    return [
        part
        for name, value in namespace.items()
        if not (name.startswith("__") and name.endswith("__")) or callable(value)
        for part in (name, value)
    ]


class Tensors:
    """Their memory, type and layout, but not their values."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tuple(tensors)
        with torch._C.DisableTorchFunctionSubclass():
            self._addresses, self._forms = [*map(address_of, tensors)], self._read_forms()
        self._guard = self._new_guard()

    def are_unchanged(self) -> bool:
        with torch._C.DisableTorchFunctionSubclass():
            if [*map(address_of, self._tensors)] != self._addresses:
                return False
            if not self._guard.check(*self._tensors):
                if self._read_forms() != self._forms:
                    return False
                self._guard = self._new_guard()  # It also holds the autocast and inference modes.
        return True

    def _read_forms(self) -> list[Any]:
        return [*map(_FORM, self._tensors), *map(Tensor.stride, self._tensors)]

    def _new_guard(self) -> Any:
        static = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
        return _guards.TensorGuards(*self._tensors, **static)


def identical(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(map(operator.is_, left, right))


def items_of(holder: Any) -> list[Any]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else [*holder]
