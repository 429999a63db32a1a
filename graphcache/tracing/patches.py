"""Watches the ways in which a call gets past the dispatcher.

The methods are replaced for the length of one recording or capture. A `TorchFunctionMode` would
tax every attribute access, tensor subclasses switch it off, and torch's fast paths shun it.
"""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor

from graphcache.context import current
from graphcache.tensors.layout import is_wrapper
from graphcache.tracing.intercept import intercepted

Function = Callable[..., Any]

_ESCAPES = {
    "data leaves through NumPy or Arrow": ("numpy", "__dlpack__", "apply_", "map_", "map2_"),
    "a kernel or library bypasses the dispatcher": (
        "data_ptr",
        "const_data_ptr",
        "untyped_storage",
    ),
}
# What TorchScript's interpreter does by itself, with no operator to see.
_UNSEEN_IN_SCRIPTS = re.compile(r"prim::(tolist|SetAttr|fork|Print)|aten::(str|format\.)")
_lock = threading.Lock()
_users = 0
_patches = contextlib.ExitStack()


@contextlib.contextmanager
def watched() -> Iterator[None]:
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _install()
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _patches.close()


def _install() -> None:
    _replace(Tensor, "tolist", _read)
    for name in ("item", "__bool__"):
        _replace(Tensor, name, _count_read)
    for reason, names in _ESCAPES.items():
        for name in names:
            _replace(Tensor, name, functools.partial(_escape, f"{reason} ({name})"))
    for module in (torch, torch.utils.dlpack):
        _replace(module, "to_dlpack", functools.partial(_escape, "data leaves through DLPack"))
    _replace(Tensor, "as_subclass", functools.partial(_retype, 0))
    _replace(Tensor, "_make_subclass", functools.partial(_retype, 1), staticmethod)
    for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        _replace(scripted, "__call__", _script)
    _replace(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", _is_capturing)


def _replace(owner: Any, name: str, watcher: Function, bind: Any = lambda f: f) -> None:
    if (original := getattr(owner, name, None)) is None:
        return

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return watcher(original, *args, **kwargs)

    if name in vars(owner):
        _patches.callback(setattr, owner, name, vars(owner)[name])
    else:
        _patches.callback(delattr, owner, name)
    setattr(owner, name, bind(replacement))


def _count_read(original: Function, tensor: Tensor) -> Any:
    current.host_reads += 1
    return original(tensor)


def _read(original: Function, tensor: Tensor) -> Any:
    current.host_reads += 1
    if current.watch is not None:
        current.watch.reads_data = True
    if (tracer := current.tracer) is None or not tracer.listening or is_wrapper(tensor):
        return original(tensor)
    return tracer.host_read(original, tensor)


def _escape(reason: str, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    tracer = current.tracer
    if tracer is not None and tracer.listening and not is_wrapper(tensor) and tensor.numel():
        tracer.decline(reason)
    return original(tensor, *args, **kwargs)


def _retype(position: int, original: Function, *args: Any, **kwargs: Any) -> Any:
    """These fail if a handler has already given the new tensor a Python object."""
    with intercepted(None):
        made = original(*args, **kwargs)
        if current.tracer is not None and current.tracer.listening and not is_wrapper(made):
            current.tracer.alias(made, args[position])
    return made


def _script(original: Function, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current.tracer is not None and (
        found := _UNSEEN_IN_SCRIPTS.search(str(script.inlined_graph))
    ):
        current.tracer.decline(f"TorchScript reads or writes unseen ({found[0]})")
    return original(script, *args, **kwargs)


def _is_capturing(original: Function) -> bool:
    current.capture_queries += 1
    return bool(original())
