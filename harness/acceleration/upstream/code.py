"""Fingerprints of code whose operators cannot be traced, such as a Triton kernel's.

A fingerprint covers a function and the helpers that it calls. It leaves out their names and files,
the names of their variables, and comments, docstrings and annotations.
"""

import ast
import hashlib
import inspect
import sys
import textwrap
import types
from typing import Any

_LIBRARIES = {"torch", "triton", "numpy", "pyarrow", *sys.stdlib_module_names}
_CONSTANTS = (type(None), bool, int, float, str, tuple)
_NOT_CODE = {"annotation", "returns", "decorator_list", "type_comment", "ctx", "kind"}
_UNKNOWN = object()


def fingerprint(*functions: Any, owner: type | None = None) -> str | None:
    """None if a source cannot be read. `owner` is the class on which `self` finds its methods."""
    reader = _Reader(owner)
    try:
        code = [reader.value(function) for function in functions]
    except (OSError, SyntaxError):
        return None
    return hashlib.sha256(repr(code).encode()).hexdigest()[:16]


class _Reader:
    def __init__(self, owner: type | None) -> None:
        self._owner = owner
        self._seen: dict[types.FunctionType, int] = {}

    def value(self, value: Any) -> Any:
        # Triton's kernels and torch's custom operators each keep their function in an attribute.
        for holder in ("fn", "_init_fn"):
            value = getattr(value, "__dict__", {}).get(holder, value)
        if isinstance(value, types.FunctionType):
            home = value.__globals__["__name__"].partition(".")[0]
            return value.__name__ if home in _LIBRARIES else self._function(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, _CONSTANTS):
            return repr(value)
        return getattr(value, "__name__", type(value).__name__)

    def _function(self, function: types.FunctionType) -> Any:
        if function in self._seen:
            return self._seen[function]
        self._seen[function] = len(self._seen)
        (tree, *_) = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body
        assigned = [
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        ]
        variables = {name: number for number, name in enumerate(dict.fromkeys(assigned))}
        return self._node(tree, variables, function.__globals__)

    def _node(self, node: Any, variables: dict[str, int], names: dict[str, Any]) -> Any:
        if isinstance(node, list):
            return [self._node(item, variables, names) for item in node if not _is_docstring(item)]
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.arg):
            return variables[node.arg]
        if isinstance(node, ast.Name) and node.id in variables:
            return variables[node.id]
        found = self._look_up(node, variables, names)
        if found is not _UNKNOWN:
            return self.value(found)
        # Empty fields differ between releases of Python.
        fields = [
            (name, self._node(value, variables, names))
            for name, value in ast.iter_fields(node)
            if name not in _NOT_CODE and value not in (None, [])
            if not (name == "name" and isinstance(node, ast.FunctionDef))
        ]
        return type(node).__name__, fields

    def _look_up(self, node: ast.AST, variables: dict[str, int], names: dict[str, Any]) -> Any:
        """What a global name stands for, or an attribute that holds the package's own code."""
        if isinstance(node, ast.Name) and node.id not in variables:
            return names.get(node.id, _UNKNOWN)
        if not isinstance(node, ast.Attribute):
            return _UNKNOWN
        is_self = isinstance(node.value, ast.Name) and node.value.id == "self"
        holder = self._owner if is_self else self._look_up(node.value, variables, names)
        if not isinstance(holder, types.ModuleType | type):
            return _UNKNOWN
        found = getattr(holder, node.attr, None)
        is_function = isinstance(found, types.FunctionType)
        if is_function and found.__globals__["__name__"].partition(".")[0] not in _LIBRARIES:  # type: ignore[union-attr]
            return found
        return _UNKNOWN


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
