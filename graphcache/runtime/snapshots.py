"""Says quickly whether many dictionaries or tensors are still as they were.

Private names: `dict_version` and `TensorGuards`, with which torch.compile does the same. Both
raise false alarms, so what they flag is then compared in full.
"""

import operator
import sys
from collections.abc import Sequence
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
