"""Takes nested arguments and results apart into tensors and a hashable rest."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.errors import Declined

Skeleton = tuple[Any, ...]

_PLAIN = (type(None), bool, int, str, bytes, enum.Enum, torch.dtype, torch.device)
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


class Flattened:
    """A value's distinct tensors and generators, and the skeleton that puts them back."""

    def __init__(self, value: Any) -> None:
        self.tensors: list[Tensor] = []
        self.generators: list[torch.Generator] = []
        self._positions: dict[int, int] = {}
        self.skeleton = self._take_apart(value)

    def _take_apart(self, value: Any) -> Skeleton:
        kind = type(value)
        if kind in PLAIN_TENSORS:
            if not is_dense(value):
                raise Declined("a sparse, nested, quantised or conjugate tensor")
            return ("tensor", self._position(value, self.tensors))
        if kind is torch.Generator:
            return ("generator", self._position(value, self.generators))
        if kind is float:
            return ("float", value.hex())  # Tells -0.0 from 0.0, and lets NaN equal itself.
        if isinstance(value, _PLAIN):
            return ("plain", kind, value)
        if kind is dict:
            return ("dict", tuple(map(self._take_apart, value.items())))
        if kind in (list, tuple, torch.Size) or _is_named_tuple(value):
            return ("sequence", kind, tuple(map(self._take_apart, value)))
        raise Declined(f"a value of type {kind.__name__}, which may hold state")

    def _position(self, value: Any, found: list[Any]) -> int:
        # One tensor passed twice stays one: attention takes another path if `query is key`.
        position = self._positions.setdefault(id(value), len(found))
        if position == len(found):
            found.append(value)
        return position


def rebuild(
    skeleton: Skeleton, tensors: Sequence[Tensor], generators: Sequence[torch.Generator] = ()
) -> Any:
    match skeleton:
        case ("tensor", position):
            return tensors[position]
        case ("generator", position):
            return generators[position]
        case ("float", digits):
            return float.fromhex(digits)
        case ("plain", _, value):
            return value
        case ("dict", items):
            return dict(rebuild(item, tensors, generators) for item in items)
        case ("sequence", kind, parts):
            make: Any = getattr(kind, "_make", kind)
            return make([rebuild(part, tensors, generators) for part in parts])
    raise ValueError(f"not a skeleton: {skeleton}")


def is_unchanged(arguments: Any, skeleton: Skeleton, tensors: Sequence[Tensor]) -> bool:
    try:
        now = Flattened(arguments)
    except Declined:
        return False
    return now.skeleton == skeleton and list(map(id, now.tensors)) == list(map(id, tensors))


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (
        tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    )


def flatten_result(result: Any, device: torch.device) -> Flattened:
    flat = Flattened(result)
    if flat.generators:
        raise Declined("returns a random generator")
    if any(tensor.device != device for tensor in flat.tensors):
        raise Declined(f"returns a tensor that is not on {device}")
    return flat


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and (hasattr(value, "_make") or hasattr(value, "n_fields"))
