"""Takes nested arguments and results apart into tensors and a hashable rest.

torch's pytree equates 0.0 with -0.0 and loses aliasing, so only its registry is used, by the
private name `SUPPORTED_NODES`. Other objects come apart as `copy` takes them apart.
"""

import copyreg
import dataclasses
import enum
import functools
import operator
import types
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import SUPPORTED_NODES

from graphcache.errors import Declined
from graphcache.tensors.layout import PLAIN_TENSORS, Layout, is_dense, is_wrapper, same_bits
from graphcache.tensors.read_only import ReadOnly

Skeleton = tuple[Any, ...]

_ATOMS = {type(None), bool, int, str, bytes, torch.dtype, torch.device}
_OTHER_ATOMS = (int, str, bytes, enum.Enum, type, torch.layout, torch.memory_format, type(...))
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)
_VALUES = (slice, range, complex)
_CONTAINERS = (dict, list, OrderedDict)
_TRAITS = operator.attrgetter("layout", "is_nested", "is_quantized", "requires_grad", "__dict__")
_USUAL: tuple[Any, ...] = torch.strided, False, False, False, {}
_MODULE_TABLES = {name for name, value in vars(Module()).items() if isinstance(value, dict | set)}


class Hashed:
    """A large key, hashed once."""

    __slots__ = ("_hash", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._hash = value, hash(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Hashed and self._hash == other._hash and self.value == other.value


class Parts(NamedTuple):
    """A `ReadOnly`, taken apart."""

    key: Hashed
    """Its skeleton and its tensors' layouts."""
    tensors: list[Tensor]
    originals: list[Tensor]


class Flattened:
    """A value's distinct tensors and generators, and the skeleton that puts them back.

    With a `device_type` other than the CPU, a scalar on the host counts as a plain value.
    """

    def __init__(self, value: Any, device_type: str = "cpu", *, opaque: bool = False) -> None:
        self.tensors: list[Tensor] = []
        """Of plain types: a subclass's memory is given as a plain tensor."""
        self.originals: list[Tensor] = []
        self.layouts: list[Layout] = []
        """Of the tensors outside any `ReadOnly`, whose own are in the skeleton."""
        self.read_only: list[range] = []
        """Where the tensors of each `ReadOnly` stand."""
        self.generators: list[torch.Generator] = []
        self.objects: list[Any] = []
        """Whatever could be changed in place, outermost first."""
        self._device_type = device_type
        self._opaque = opaque
        self._wrappers = 0
        self._seen: dict[int, Skeleton] = {}
        try:
            self.skeleton = self._take_apart(value)
        except RecursionError:
            raise Declined("a value that is nested too deeply") from None

    @property
    def form(self) -> tuple[Skeleton, list[Layout]]:
        """Everything but which tensors it holds."""
        return self.skeleton, self.layouts

    def same_as(self, other: "Flattened") -> bool:
        same_tensors = [*map(id, self.originals)] == [*map(id, other.originals)]
        return same_tensors and self.form == other.form

    def _take_apart(self, value: Any) -> Skeleton:
        kind: Any = type(value)
        if kind in _ATOMS:
            return ("plain", kind, value)
        if kind is tuple:
            kinds = tuple(map(type, value))
            if _ATOMS.issuperset(kinds) or all(map(_is_atom, set(kinds))):  # Such as names.
                return ("plain", kinds, value)
            return ("tuple", kind, tuple(map(self._take_apart, value)))
        if kind is frozenset and self._opaque and all(map(_is_atom, map(type, value))):
            # Handed on as it is, since a rebuilt one may iterate in another order.
            return ("plain", self._take_apart(tuple(value)), value)
        if kind is float:
            return ("float", value.hex())  # Tells -0.0 from 0.0, and lets NaN equal itself.
        # One tensor passed twice stays one: attention takes another path if `query is key`.
        if (known := self._seen.get(id(value))) is not None:
            return known
        if kind is Tensor and _TRAITS(value) == _USUAL and _is_usual(value, self._device_type):
            return self._add(value, value, Layout.of(value))
        if isinstance(value, Tensor):
            return self._tensor(value)
        if _is_atom(kind) or (self._opaque and isinstance(value, _FUNCTIONS)):
            return ("plain", kind, value)
        if kind is torch.Size or _is_named_tuple(value):
            return ("tuple", kind, tuple(map(self._take_apart, value)))
        if kind is torch.Generator:
            self._seen[id(value)] = node = ("generator", len(self.generators))
            self.generators.append(value)
            return node
        self._note(value)
        if kind in _CONTAINERS and not value and not getattr(value, "__dict__", None):
            return ("empty", kind)
        if kind is dict:
            return ("dict", self._take_apart(tuple(value)), self._take_apart(tuple(value.values())))
        if kind is list:
            return ("list", self._take_apart(tuple(value)))
        if kind is ReadOnly:
            return self._read_only(value)
        return self._object(value)

    def _note(self, value: Any) -> None:
        self._seen[id(value)] = ("again", len(self.objects))
        self.objects.append(value)

    def _tensor(self, value: Tensor) -> Skeleton:
        if type(value) in PLAIN_TENSORS:
            return self._with_memory(value, value)
        with torch._C.DisableTorchFunctionSubclass():
            if not is_wrapper(value):
                return self._with_memory(value, value.as_subclass(Tensor))
            if not is_dense(value) or value.requires_grad:
                raise Declined("a tensor subclass that is sparse, nested or requires gradients")
            form = value.shape, value.stride(), value.storage_offset(), value.dtype, value.device
        self._note(value)
        self._wrappers += 1
        state = self._take_apart(object.__getstate__(value))
        self._wrappers -= 1
        return ("wrapper", type(value), form, state)

    def _with_memory(self, value: Tensor, plain: Tensor) -> Skeleton:
        if not is_dense(plain):
            raise Declined("a sparse, nested, quantised or conjugate tensor")
        grad = value.grad if value.is_leaf else None
        bare = type(value) is Tensor and not (value.requires_grad or vars(value)) and grad is None
        layout = Layout.of(plain)
        if bare and self._is_literal(layout):
            self._note(value)
            number = self._take_apart(plain.item() if plain.numel() else None)
            return ("literal", layout._replace(lead=0), number)  # As it will be rebuilt.
        node = self._add(value, plain, layout)
        if bare:
            return node
        self._note(value)
        self._seen[id(value)] = node
        extras = self._take_apart((dict(vars(value)), grad))
        return ("dressed", node[1], type(value), value.requires_grad, extras)

    def _add(self, value: Tensor, plain: Tensor, layout: Layout) -> Skeleton:
        self._seen[id(value)] = node = ("tensor", len(self.tensors))
        self.tensors.append(plain)
        self.originals.append(value)
        self.layouts.append(layout)
        return node

    def _is_literal(self, layout: Layout) -> bool:
        if layout.device.type == "cpu" != self._device_type:
            return all(size == 1 for size in layout.shape) or 0 in layout.shape
        return 0 in layout.shape and (self._opaque or self._wrappers > 0)

    def _read_only(self, state: ReadOnly[Any]) -> Skeleton:
        if state.parts is None:
            flat = Flattened(state.value, self._device_type, opaque=True)
            if flat.generators or flat.read_only:
                raise Declined("a ReadOnly holds a random generator or another ReadOnly")
            key = Hashed((flat.skeleton, tuple(flat.layouts)))
            state.keep_parts(Parts(key, flat.tensors, flat.originals))
        places = range(len(self.tensors), len(self.tensors) + len(state.parts.tensors))
        self.tensors += state.parts.tensors
        self.originals += state.parts.originals
        self.read_only.append(places)
        return ("read only", state.parts.key, places.start, places.stop)

    def _object(self, value: Any) -> Skeleton:
        kind = type(value)
        registered = None if kind in (OrderedDict, defaultdict) else SUPPORTED_NODES.get(kind)
        if not (
            registered
            or self._opaque
            or kind in _VALUES
            or isinstance(value, Mapping)
            or _is_dataclass(value)
        ):
            raise Declined(f"a value of type {kind.__name__}, which may hold state")
        try:
            if registered:
                return self._registered(kind, *registered.flatten_fn(value))
            make, *rest = value.__reduce_ex__(4)
            args, state, items, pairs = (*rest, None, None, None)[:4]
            if make is copyreg.__newobj__ and isinstance(value, Module) and type(state) is dict:  # type: ignore[attr-defined]
                # Two thirds of a module's attributes are empty tables of hooks.
                make = _blank_module
                state = {k: v for k, v in state.items() if k not in _MODULE_TABLES or v}
            contents = state, tuple(items or ()), tuple(pairs or ())
            return ("object", make, self._take_apart(args), self._take_apart(contents))
        except Declined:
            raise
        except Exception:
            raise Declined(f"a value of type {kind.__name__}, which cannot be copied") from None

    def _registered(self, kind: type, children: Any, context: Any) -> Skeleton:
        parts = self._take_apart(tuple(children))
        before, self._opaque = self._opaque, True  # By pytree's rules, a context is static.
        static = self._take_apart(context)
        self._opaque = before
        return ("registered", kind, parts, static)


def flatten_result(result: Any, device: torch.device) -> Flattened:
    flat = Flattened(result, device.type)
    if flat.generators:
        raise Declined("returns a random generator")
    if any(tensor.device != device for tensor in flat.tensors):
        raise Declined(f"returns a tensor that is not on {device}")
    return flat


def same_result(left: Any, right: Any, device_type: str) -> bool:
    try:
        first, second = Flattened(left, device_type), Flattened(right, device_type)
    except Declined:
        return False
    forms = [[(t.shape, t.dtype, t.device) for t in flat.tensors] for flat in (first, second)]
    alike = first.skeleton == second.skeleton and forms[0] == forms[1]
    return alike and all(map(same_bits, first.tensors, second.tensors))


def is_unchanged(value: Any, before: Flattened, device: torch.device) -> bool:
    try:
        return Flattened(value, device.type).same_as(before)
    except Declined:
        return False


@functools.lru_cache(maxsize=1024)
def _is_atom(kind: type) -> bool:
    return kind in _ATOMS or issubclass(kind, _OTHER_ATOMS)


def _is_usual(tensor: Tensor, device_type: str) -> bool:
    """A table has such a tensor for each categorical column, so these take a short way."""
    marked = tensor.grad is not None or tensor.is_conj() or tensor.is_neg()
    return not marked and tensor.numel() > 0 and (device_type == "cpu" or not tensor.is_cpu)


def _blank_module(kind: type[Module]) -> Module:
    module = kind.__new__(kind)
    Module.__init__(module)
    return module


def _is_named_tuple(value: Any) -> bool:
    named = isinstance(value, tuple) and (hasattr(value, "_make") or hasattr(value, "n_fields"))
    return named and not getattr(value, "__dict__", None)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, Module)
