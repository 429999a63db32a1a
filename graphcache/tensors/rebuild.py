"""Puts together what `pytree.py` took apart, around other tensors."""

import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import SUPPORTED_NODES

from graphcache.tensors.layout import Layout
from graphcache.tensors.pytree import Flattened, Hashed, Parts, Skeleton
from graphcache.tensors.read_only import ReadOnly


class Rebuilt:
    """With `whole`, each `ReadOnly` is put together now, and not when it is first read."""

    def __init__(
        self,
        skeleton: Skeleton,
        tensors: Sequence[Tensor],
        generators: Sequence[torch.Generator] = (),
        *,
        whole: bool = False,
    ) -> None:
        self.tensors = list(tensors)
        """As they stand in the value, so of their own types."""
        self.literals: list[Tensor] = []
        self.objects: list[Any] = []
        """In the order of `Flattened.objects`."""
        self._generators = generators
        self._whole = whole
        self.value = self._build(skeleton)

    def write_back(self, given: Flattened) -> None:
        """Gives the originals whatever a call did to their stand-ins."""
        ours, theirs = [*self.tensors, *self.objects], [*given.originals, *given.objects]
        back = {id(copy): original for copy, original in zip(ours, theirs, strict=True)}
        for copy, original in zip(self.tensors, given.originals, strict=True):
            if (Layout.of(copy), copy.data_ptr()) != (Layout.of(original), original.data_ptr()):
                original.data = copy.data
            if original.is_leaf and copy.is_leaf:
                original.requires_grad, original.grad = (
                    copy.requires_grad,
                    back.get(id(copy.grad), copy.grad),
                )
            _copy_contents(copy, original, back)
        # Innermost first: an object's state is also listed, as it was when the object was made.
        for copy, original in reversed(list(zip(self.objects, given.objects, strict=True))):
            if any(copy is literal for literal in self.literals):
                original.resize_(copy.shape).copy_(copy)
            _copy_contents(copy, original, back)
            if type(original) is ReadOnly:
                original.forget_parts()

    def _build(self, node: Skeleton) -> Any:
        match node[0]:
            case "plain":
                return node[2]
            case "tensor":
                return self.tensors[node[1]]
            case "tuple":
                make: Any = getattr(node[1], "_make", node[1])
                return make([self._build(part) for part in node[2]])
            case "float":
                return float.fromhex(node[1])
            case "again":
                return self.objects[node[1]]
            case "generator":
                return self._generators[node[1]]
        # The place is taken first, since what lies inside may refer back to it.
        self.objects.append(None)
        place = len(self.objects) - 1
        self.objects[place] = _MAKERS[node[0]](self, place, *node[1:])
        return self.objects[place]

    def _empty(self, place: int, kind: type) -> Any:
        return kind()

    def _dict(self, place: int, keys: Skeleton, values: Skeleton) -> Any:
        self.objects[place] = made = dict[Any, Any]()
        made.update(zip(self._build(keys), self._build(values), strict=True))
        return made

    def _list(self, place: int, items: Skeleton) -> Any:
        self.objects[place] = made = list[Any]()
        made += self._build(items)
        return made

    def _literal(self, place: int, layout: Layout, value: Skeleton) -> Tensor:
        made = torch.empty_strided(
            layout.shape, layout.stride, dtype=layout.dtype, device=layout.device
        )
        if (number := self._build(value)) is not None:
            made.fill_(number)
        self.literals.append(made)
        return made

    def _dressed(
        self, place: int, position: int, kind: type, flag: bool, extras: Skeleton
    ) -> Tensor:
        made = self.tensors[position]
        if type(made) is not kind or made.requires_grad != flag:
            self.tensors[position] = made = Tensor._make_subclass(kind, made, flag)
        attributes, grad = self._build(extras)
        vars(made).update(attributes)
        if grad is not None:
            made.grad = grad
        return made

    def _wrapper(self, place: int, kind: Any, form: tuple[Any, ...], state: Skeleton) -> Tensor:
        size, strides, offset, dtype, device = form
        self.objects[place] = made = Tensor._make_wrapper_subclass(
            kind, size, strides=strides, storage_offset=offset, dtype=dtype, device=device
        )
        _set_attributes(made, self._build(state))
        return made

    def _read_only(self, place: int, key: Hashed, start: int, stop: int) -> ReadOnly[Any]:
        tensors = self.tensors[start:stop]
        if not self._whole:
            make = functools.partial(rebuild, key.value[0], tensors)
            return ReadOnly.deferred(make, Parts(key, tensors, tensors))
        inner = Rebuilt(key.value[0], tensors)
        self.tensors[start:stop] = inner.tensors
        self.literals += inner.literals
        return ReadOnly(inner.value)

    def _registered(self, place: int, kind: type, children: Skeleton, context: Skeleton) -> Any:
        return SUPPORTED_NODES[kind].unflatten_fn(list(self._build(children)), self._build(context))

    def _object(self, place: int, make: Any, args: Skeleton, contents: Skeleton) -> Any:
        self.objects[place] = made = make(*self._build(args))
        state, items, pairs = self._build(contents)
        if state is not None and hasattr(made, "__setstate__"):
            names = list(state) if type(state) is dict else []
            made.__setstate__(state)
            _put_in_order(getattr(made, "__dict__", {}), names)
        else:
            _set_attributes(made, state)
        for item in items:
            made.append(item)
        for key, value in pairs:
            made[key] = value
        return made


_MAKERS: dict[str, Any] = {
    "empty": Rebuilt._empty,
    "dict": Rebuilt._dict,
    "list": Rebuilt._list,
    "literal": Rebuilt._literal,
    "dressed": Rebuilt._dressed,
    "wrapper": Rebuilt._wrapper,
    "read only": Rebuilt._read_only,
    "registered": Rebuilt._registered,
    "object": Rebuilt._object,
}


def rebuild(skeleton: Skeleton, tensors: Sequence[Tensor]) -> Any:
    return Rebuilt(skeleton, tensors).value


def _attributes_in(state: Any) -> dict[str, Any]:
    """`object.__getstate__` gives a pair where there are slots."""
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _put_in_order(attributes: dict[str, Any], names: list[str]) -> None:
    """As in the original, or a nested cache would take the copy for another layout."""
    names = [name for name in names if name in attributes]
    if names and list(attributes)[-len(names) :] != names:
        for name in names:
            attributes[name] = attributes.pop(name)


def _set_attributes(target: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(target).update(attributes)
    for name, value in slots.items():
        object.__setattr__(target, name, value)


def _copy_contents(copy: Any, original: Any, back: dict[int, Any]) -> None:
    if isinstance(original, dict):
        items = list(copy.items())
        original.clear()
        for key, value in items:
            original[key] = back.get(id(value), value)
    elif isinstance(original, list | deque):
        original.clear()
        original.extend(back.get(id(item), item) for item in copy)
    attributes = _attributes_in(object.__getstate__(copy))
    for name in _attributes_in(object.__getstate__(original)).keys() - attributes.keys():
        object.__delattr__(original, name)
    for name, value in attributes.items():
        object.__setattr__(original, name, back.get(id(value), value))
