"""What Python code refers to: globals, closures' variables, defaults, and attributes by name.

Only a function that has been seen to run is read: all that a model's code could call would take in
half of its libraries. An attribute of a class or module counts once such a function has its name.
"""

import dis
import functools
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcache.runtime import executed
from graphcache.runtime.snapshots import dictionary_of

Found = Iterator[tuple[Any, str]]
"""Values, each with the words for where it was found."""

_LIBRARIES = {"torch", "triton", "numpy", "graphcache", *sys.stdlib_module_names} - {"__main__"}


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[tuple[str, int]]
    """Each module's name, and the dots before it."""


class References:
    def __init__(self, reads_code: bool) -> None:
        self._reads_code = reads_code
        self.functions: list[types.FunctionType] = []
        self.cells: list[types.CellType] = []
        self.variables: dict[int, str] = {}
        """Words for each cell, by its `id`."""
        self.bindings: list[tuple[dict[str, Any], str]] = []
        """The names to watch, each with its namespace."""
        self._bound: set[tuple[int, str]] = set()
        self._names: set[str] = set()
        self._dormant: dict[int, list[types.FunctionType]] = {}
        """By the `id` of their code, which has not run yet."""
        self._caught_up = len(executed.in_order)
        self._waiting: dict[str, list[tuple[dict[str, Any], str]]] = {}
        """By a name that no code has used yet: the namespaces that have it."""

    def of_code_that_has_run_since(self) -> Found:
        new, self._caught_up = executed.in_order[self._caught_up :], len(executed.in_order)
        for code in new:
            for function in self._dormant.pop(id(code), ()):
                yield from self.of_function(function)

    def of_function(self, function: types.FunctionType) -> Found:
        if not self._reads_code:
            return
        if not executed.has_run(function.__code__):
            self._dormant.setdefault(id(function.__code__), []).append(function)
            return
        home = _home(function)
        is_layer = _has_layers(home)
        if function.__closure__:  # A library's decorator holds the user's function so.
            yield from self._of_closure(function, is_library(home))
        if is_library(home) and not is_layer:
            return
        self.functions.append(function)
        names = _names_in(function.__code__)
        if vars(function).keys() - {"__wrapped__"}:
            yield vars(function), f"an attribute of {function.__qualname__}"
        for default in (function.__defaults__, function.__kwdefaults__):
            yield default, f"a default of {function.__qualname__}"
        for name in names.globals:
            value = self._bind(function.__globals__, name)
            yield from self._used(value, f"{home}.{name}", names, follow=not is_layer)
        for name, level in names.imports if not is_layer else ():
            package = function.__globals__.get("__package__")
            whole = importlib.util.resolve_name("." * level + name, package) if package else name
            for each in {whole, whole.partition(".")[0]}:
                if is_library(each) or self._bind(sys.modules, each) is not None:
                    yield from self._used(sys.modules.get(each), each, names, follow=True)
        for name in names.attributes - self._names:
            self._names.add(name)
            for namespace, place in self._waiting.pop(name, ()):
                yield self._bind(namespace, name), f"{place}.{name}"

    def of_class(self, kind: type) -> Found:
        """Of this class alone, without its bases."""
        home = str(kind.__module__)
        if self._reads_code and (not is_library(home) or _has_layers(home)):
            yield from self._members(dictionary_of(kind), kind.__qualname__, is_class=True)

    def of_module(self, module: types.ModuleType) -> Found:
        """For one that is held as a value, so that any code may read from it."""
        if self._reads_code and not is_library(module.__name__):
            yield from self._members(vars(module), module.__name__, is_class=False)

    def _of_closure(self, function: types.FunctionType, code_alone: bool) -> Found:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            value, place = contents_of(cell), f"the variable {name} of {function.__qualname__}"
            if not code_alone and id(cell) not in self.variables:
                self.cells.append(cell)
                self.variables[id(cell)] = place
            if not code_alone or isinstance(value, types.FunctionType):
                yield value, place

    def _used(self, value: Any, place: str, names: _Names, follow: bool) -> Found:
        """In a module it watches just what this function names. A library's it follows no further,
        but for a function that someone has put there."""
        if not isinstance(value, types.ModuleType):
            if follow:
                yield value, place
            return
        modules, seen = [value], {id(value)}
        while modules:
            namespace = vars(modules.pop())
            home = str(namespace.get("__name__"))
            for name in names.attributes & namespace.keys():
                inner = self._bind(namespace, name)
                is_patch = isinstance(inner, types.FunctionType) and not is_library(_home(inner))
                if not isinstance(inner, types.ModuleType):
                    if is_patch or (follow and not is_library(home)):
                        yield inner, f"{home}.{name}"
                elif id(inner) not in seen:
                    modules.append(inner)
                    seen.add(id(inner))

    def _members(self, namespace: dict[str, Any], place: str, is_class: bool) -> Found:
        for name in list(namespace):
            if is_class and _is_code(namespace[name]):  # Whoever calls it, by whatever name.
                yield self._bind(namespace, name), f"{place}.{name}"
            elif name.startswith("__") and name.endswith("__"):
                continue
            elif name in self._names:
                yield self._bind(namespace, name), f"{place}.{name}"
            else:
                self._waiting.setdefault(name, []).append((namespace, place))

    def _bind(self, namespace: dict[str, Any], name: str) -> Any:
        if (id(namespace), name) not in self._bound:
            self._bound.add((id(namespace), name))
            self.bindings.append((namespace, name))
        return namespace.get(name)


def is_library(module: str) -> bool:
    """torch's state is in a call's key, and the others keep none that decides a result."""
    return module.partition(".")[0] in _LIBRARIES


def _home(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def _has_layers(module: str) -> bool:
    """People patch torch's layers, and the functions that those call."""
    return module.startswith("torch.nn.modules.") and module != "torch.nn.modules.module"


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Its variable has no value yet.
        return ...


def _is_code(value: Any) -> bool:
    return isinstance(value, types.FunctionType | classmethod | staticmethod | property)


@functools.lru_cache(maxsize=16_384)
def _names_in(code: types.CodeType) -> _Names:
    """With those of the functions and comprehensions inside it."""
    found: set[str] = set()
    imports: set[tuple[str, int]] = set()
    attributes = {each for each in code.co_consts if type(each) is str and each.isidentifier()}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            found.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add((step.argval, steps[position - 2].argval))
        elif step.opcode in dis.hasname:
            attributes.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names = _names_in(inner)
            found, attributes = found | names.globals, attributes | names.attributes
            imports |= names.imports
    return _Names(frozenset(found), frozenset(attributes), frozenset(imports))
