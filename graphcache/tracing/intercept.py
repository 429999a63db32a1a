"""Shows each operator to a handler as it is called: whole, and before autocast and autograd.

A `TorchDispatchMode` sits below both and makes composite operators choose other kernels, so the
call would no longer be the eager one. This uses a dispatch key above them that torch leaves
free, by the private `_dispatch_tls_*` functions. Only inside a wrapper subclass's
`__torch_dispatch__`, where torch hides all such keys, does a mode take over.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch.utils import _python_dispatch as dispatch

from graphcache.tensors.layout import PLAIN_TENSORS, is_wrapper_type

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes an operator with its arguments, and runs it."""

_C: Any = torch._C
_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY = _C._parse_dispatch_key(_KEY_NAME)
_include = functools.partial(_C._dispatch_tls_set_dispatch_key_included, _KEY)


class _Active(threading.local):
    handler: Handler | None = None


class _Registry:
    operators: ClassVar[set[str]] = set()
    modules = 0


_active = _Active()
_registering = threading.Lock()


@contextlib.contextmanager
def intercepted(handler: Handler | None) -> Iterator[None]:
    """None lets this thread's operators run unseen for a while."""
    if handler is not None:
        register()
    before = _active.handler, _C._dispatch_tls_is_dispatch_key_included(_KEY)
    inside = isinstance(dispatch._get_current_dispatch_mode(), _InsideSubclass)
    mode = dispatch._pop_mode() if inside else None
    _active.handler = handler
    _include(handler is not None)
    try:
        yield
    finally:
        _active.handler = before[0]
        _include(before[1])
        if mode is not None:
            dispatch._push_mode(mode)


def register() -> None:
    """Takes some 0.3 s the first time, and looks for new operators only after new imports."""
    with _registering:
        if _Registry.modules == len(sys.modules):
            return
        if not _Registry.modules:
            _library("_").fallback(_on_operator, _KEY_NAME)
        # A fallback written in Python fails on a tensor subclass, so each operator gets a kernel.
        for name in set(_C._dispatch_get_all_op_names()) - _Registry.operators:
            _library(name.partition("::")[0]).m.impl(name, _KEY_NAME, _Kernel(name), False)
            _Registry.operators.add(name)
        _Registry.modules = len(sys.modules)


@functools.cache
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "IMPL")


class _Kernel:
    __slots__ = ("_name", "_op")

    def __init__(self, name: str) -> None:
        self._name, self._op = name, None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (op := self._op) is None:
            namespace, _, name = self._name.partition("::")
            packet, _, overload = name.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            self._op = op if namespace == "aten" else None  # Any other may be defined anew.
        return _on_operator(op, *args, **kwargs)


def _on_operator(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    _include(False)
    try:
        if (handler := _active.handler) is None:  # Autograd's threads inherit the key alone.
            return op(*args, **kwargs)
        if _has_wrapper(args) or (kwargs and _has_wrapper(tuple(kwargs.values()))):
            with _InsideSubclass():
                return op(*args, **kwargs)
        return handler(op, args, kwargs)
    finally:
        _include(True)


def _has_wrapper(values: Any) -> bool:
    for value in values:
        if type(value) is list:
            if _has_wrapper(value):
                return True
        elif (
            type(value) not in PLAIN_TENSORS
            and isinstance(value, torch.Tensor)
            and is_wrapper_type(type(value))
        ):
            return True
    return False


class _InsideSubclass(dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default wraps every operator, and imports Dynamo on first use.

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if types and any(map(is_wrapper_type, types)):
            return NotImplemented  # The subclass turns this into operators on plain tensors.
        if (handler := _active.handler) is None:
            return op(*args, **(kwargs or {}))
        return handler(op, args, kwargs or {})
