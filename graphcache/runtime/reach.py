"""Walks all that a call can reach, through attributes and code, and says how to watch each part.

Private name: a scripted module's `_c`, where it keeps its attributes.
"""

import contextvars
import ctypes
import enum
import functools
import io
import logging
import os
import pathlib
import random
import struct
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.context import REACHES
from graphcache.runtime.references import References
from graphcache.tensors.layout import address_of, is_dense, is_wrapper

MAX_VALUES = 16_384
"""Outside the modules' own attributes. Comparing so many takes half a millisecond."""
MAX_BYTES = 2**20
"""Of arrays on the host. Comparing so many takes 0.1 ms."""

_SEQUENCES = (list, deque, set)
_CONTAINERS = (dict, *_SEQUENCES, tuple, frozenset)
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
# Constants, code, and handles that hold nothing for a result to depend on.
_INERT = (
    *(enum.Enum, pathlib.PurePath, range, type(...), logging.Logger, type(os.environ)),
    *(io.TextIOBase, type(threading.Lock()), type(threading.RLock())),
    *(types.MethodDescriptorType, types.WrapperDescriptorType),
)
_MACHINERY = (
    "torch._dynamo", "torch._library", "torch._ops", "torch.fx", "torch.jit", "triton.",
    "graphcache.",
)  # fmt: skip
_FUNCTIONS = (types.FunctionType, type(functools.cache(int)))
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_BOOKKEEPING = vars(Module()).keys() - {"_parameters", "_buffers", "_modules"}
_POINTER_BYTES = struct.calcsize("P")


class Found(NamedTuple):
    """`Reach`'s lists, which only grow."""

    modules: list[Module]
    tensors: list[Tensor]
    objects: list[Any]
    attributes: list[dict[str, Any]]
    containers: list[Any]
    slots: list[tuple[Any, Any]]
    classes: list[type]
    arrays: list[Any]
    variables: list[contextvars.ContextVar[Any]]
    functions: list[types.FunctionType]
    cells: list[types.CellType]
    bindings: list[tuple[dict[str, Any], str]]

    def lengths(self) -> list[int]:
        return [len(getattr(self, name)) for name in self._fields]

    def since(self, lengths: Sequence[int]) -> "Found":
        lists = (getattr(self, name) for name in self._fields)
        return Found(*(each[length:] for each, length in zip(lists, lengths, strict=True)))


class Reach:
    def __init__(self, roots: Sequence[Module], code: Sequence[Any], device_type: str) -> None:
        """`code` are the functions and classes that the call runs. With none, no code is read."""
        self.references = References(reads_code=bool(code))
        self.variables: list[contextvars.ContextVar[Any]] = []
        self.modules: list[Module] = []
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        """Whose class, or whole table of attributes, could be replaced."""
        self.attributes: list[dict[str, Any]] = []
        self.containers: list[Any] = []
        self.slots: list[tuple[Any, Any]] = []
        self.classes: list[type] = []
        self._classes: set[type] = set()
        self.arrays: list[Any] = []
        """On the host, where a call reads their values and not their addresses."""
        self.unwatchable: str | None = None
        self._device_type = device_type
        self._values = self._bytes = 0
        self._seen: dict[int, tuple[Any, str]] = {}
        self._through_code: list[tuple[Any, str]] = []
        self._is_held = True
        self._walk((root, type(root).__name__) for root in roots)
        self.own_modules = list(self.modules)
        """Those that the roots hold. The others are only referred to by some code."""
        self._is_held = False
        if code:
            self.add(code)

    def add(self, code: Iterable[Any]) -> None:
        """These, and all that the functions which have run by now refer to."""
        self._through_code += ((each, _name_of(each)) for each in code)
        self._through_code += self.references.of_code_that_has_run_since()
        while self._through_code:
            found, self._through_code = self._through_code, []
            self._walk(found)

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen

    def place_of(self, holder: Any, name: Any) -> str:
        """Words for a holder that `State` has found changed, or for one name in it."""
        if isinstance(holder, types.CellType):
            return self.references.variables[id(holder)]
        owner = next((x for x in self.objects if vars(x) is holder), holder)
        if owner is not holder:
            return f"{type(owner).__name__}.{name}"
        if id(holder) in self._seen:
            return self._seen[id(holder)][1]
        home = holder.get("__name__") if isinstance(holder, dict) else None
        return f"{home}.{name}" if home else str(name)

    def found(self) -> Found:
        code = self.references
        return Found(
            self.modules, self.tensors, self.objects, self.attributes, self.containers, self.slots,
            self.classes, self.arrays, self.variables, code.functions, code.cells, code.bindings,
        )  # fmt: skip

    def _walk(self, start: Iterable[tuple[Any, str]]) -> None:
        waiting = deque(start)
        while waiting:
            value, place = waiting.popleft()
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value, place
                waiting += self._visit(value, place)

    def _visit(self, value: Any, place: str) -> Iterable[tuple[Any, str]]:
        """Returns what lies inside it. A place is named after the module that holds it."""
        kind = type(value)
        for marked, parts in REACHES.items() if kind not in _CONTAINERS else ():
            if issubclass(kind, marked):
                return [(part, place) for part in parts(value)]
        if isinstance(value, Module):
            return self._module(value)
        return [(part, place) for part in self._parts(value, kind, place)]

    def _module(self, module: Module) -> list[tuple[Any, str]]:
        self.modules.append(module)
        tables = vars(module), module._modules, module._parameters, module._buffers
        self._values -= sum(map(len, tables))  # However large a model is, it is watched.
        name = type(module).__name__
        own = self._attributes(module, name, _BOOKKEEPING)
        labels = {id(value): f"{name}.{key}" for key, value in vars(module).items()}
        parts = [*own, *module.children()]
        if isinstance(module, torch.jit.RecursiveScriptModule):
            parts += scripted_attributes(module)
        return [(part, labels.get(id(part), name)) for part in parts]

    def _parts(self, value: Any, kind: Any, place: str) -> Iterable[Any]:
        if isinstance(value, Tensor):
            return self._tensor(value, place)
        if isinstance(value, type):
            if not any(issubclass(value, marked) for marked in REACHES):
                self._note_class(value)
            return ()
        if issubclass(kind, types.ModuleType):
            self._through_code += self.references.of_module(value)
            return ()
        if issubclass(kind, _INERT) or str(kind.__module__).startswith(_MACHINERY):
            return ()
        if isinstance(value, types.FunctionType):
            self._through_code += self.references.of_function(value)
        if isinstance(value, _FUNCTIONS):
            if self._is_held:
                return self._attributes(value, place)
            return [getattr(value, "__wrapped__", None)]
        if isinstance(value, _METHODS):
            return [value.__self__, getattr(value, "__func__", None)]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, classmethod | staticmethod):
            return [value.__func__]
        if isinstance(value, contextvars.ContextVar):
            self.variables.append(value)
            return [value.get(None)]
        if isinstance(value, threading.local):
            return self._attributes(value, place)
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords, *self._attributes(value, place)]
        if isinstance(value, (*_CONTAINERS, types.MappingProxyType)):
            return [*self._container(value, place), *self._attributes(value, place)]
        base = _native_base(kind)
        if base is None or base in _PLAIN:
            return self._attributes(value, place)
        # A type that hashes by value does not change. torch's are streams, generators and scripts.
        if base.__hash__ not in (None, object.__hash__) or base.__module__.startswith("torch"):
            return self._attributes(value, place)
        return self._array(value, place)

    def _tensor(self, tensor: Tensor, place: str) -> Iterable[Any]:
        with torch._C.DisableTorchFunctionSubclass():
            if torch.nn.parameter.is_lazy(tensor):
                self.objects.append(tensor)  # The first call gives it a shape, and another class.
            elif not is_dense(tensor):
                self._give_up(place, "a sparse, nested or quantised tensor")
            elif not is_wrapper(tensor):
                self.tensors.append(tensor)
                if tensor.is_cpu and self._device_type != "cpu":
                    self._note_array(tensor, tensor.nbytes, place)
        self.attributes.append(vars(tensor))
        return list(vars(tensor).values())

    def _container(self, value: Any, place: str) -> Iterable[Any]:
        if not self._count(len(value), place):
            return ()
        if not isinstance(value, tuple | frozenset):
            self.containers.append(value)
        is_mapping = isinstance(value, dict | types.MappingProxyType)
        return [*value, *value.values()] if is_mapping else list(value)

    def _attributes(self, value: Any, place: str, skipped: Iterable[str] = ()) -> list[Any]:
        found: list[Any] = []
        kind: Any = type(value)
        if kind in _CONTAINERS:
            return found
        self._note_class(kind)
        if isinstance(table := getattr(value, "__dict__", None), dict):
            if not self._count(len(table), place):
                return found
            self.objects.append(value)
            self.attributes.append(table)
            found += (item for name, item in table.items() if name not in skipped)
        slots = [(slot, value) for slot in _slots(kind)]
        self.slots += slots if self._count(len(slots), place) else []
        return found + [read_slot(*slot) for slot in slots]

    def _array(self, value: Any, place: str) -> Iterable[Any]:
        if getattr(getattr(value, "dtype", None), "hasobject", False):
            if self._note_array(value, value.nbytes, place) and self._count(value.size, place):
                return value.ravel().tolist()
            return ()
        try:
            nbytes = value.nbytes if hasattr(value, "tobytes") else memoryview(value).nbytes
        except AttributeError:
            nbytes = memoryview(value).nbytes
        except TypeError:
            # Code names many objects of native libraries. These kinds change by being used.
            if self._is_held or isinstance(value, Iterator | random.Random) or _draws(value):
                self._give_up(place, f"a {type(value).__name__}, whose state is hidden from Python")
            return ()
        self._note_array(value, nbytes, place)
        return self._attributes(value, place)

    def _note_array(self, value: Any, nbytes: int, place: str) -> bool:
        self._bytes += nbytes
        if fits := self._bytes <= MAX_BYTES:
            self.arrays.append(value)
        else:
            self._give_up(place, f"over {MAX_BYTES // 2**20} MiB of arrays on the host")
        return fits

    def _note_class(self, kind: type) -> None:
        for each in kind.__mro__ if kind not in self._classes else ():
            if each not in self._classes:
                self._classes.add(each)
                self.classes.append(each)
                self._through_code += self.references.of_class(each)

    def _count(self, values: int, place: str) -> bool:
        if fits := self._values + values <= MAX_VALUES:
            self._values += values
        else:
            self._give_up(place, f"over {MAX_VALUES:,} values")
        return fits

    def _give_up(self, place: str, what: str) -> None:
        self.unwatchable = self.unwatchable or (
            f"{place} holds {what}, which cannot be watched for changes: move it out of the "
            "call's reach, or mark its holder's class with graphcache.unwatched"
        )


def _draws(value: Any) -> bool:
    return type(value).__module__.startswith("numpy.random")


def _name_of(code: Any) -> str:
    owner = getattr(code, "__self__", code)
    return str(getattr(owner, "__qualname__", type(owner).__name__))


def read_slot(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return ...


def scripted_attributes(module: Any) -> list[Any]:
    """A scripted module keeps them in C++, so they are in none of its dictionaries."""
    return [module._c.getattr(name) for name in module._concrete_type.get_attributes()]


def contents(array: Any) -> Any:
    """Equal for two arrays just if they hold the same."""
    if isinstance(array, Tensor):
        dense = array.contiguous()
        return ctypes.string_at(address_of(dense), dense.nbytes) if dense.numel() else b""
    read: Callable[[], bytes] = getattr(array, "tobytes", None) or memoryview(array).tobytes
    return getattr(array, "shape", None), str(getattr(array, "dtype", "")), read()


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[Any]:
    owners = (owner for owner in kind.__mro__ if "__slots__" in vars(owner))
    members = (member for owner in owners for member in vars(owner).values())
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


@functools.lru_cache(maxsize=1024)
def _native_base(kind: type) -> type | None:
    """The base class that keeps state of its own in C, or None if Python sees all of it."""
    for owner in reversed(kind.__mro__[:-1]):
        pointers = len(_slots(owner)) + (owner.__dictoffset__ > 0) + (owner.__weakrefoffset__ > 0)
        if owner.__basicsize__ > object.__basicsize__ + _POINTER_BYTES * pointers:
            # Binding libraries put one base under all their classes.
            is_shared = owner.__module__ in ("pybind11_builtins", "numpy") and owner is not kind
            return kind if is_shared else owner
    return None
