"""Watches the ways in which data leaves a tensor without passing the dispatcher.

The methods are replaced on `torch.Tensor` for the length of one recording. A `TorchFunctionMode`
would tax every attribute access, and tensor subclasses switch it off.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor

from graphcache.context import current
from graphcache.tensors.pytree import PLAIN_TENSORS

# `torch.tensor([a, b])` reads its elements through the number methods, with dispatch modes off.
_READS = ("tolist", "item", "__bool__", "__complex__", "__float__", "__index__", "__int__")
_ESCAPES = {
    "data leaves through NumPy or Arrow": ("numpy", "__dlpack__", "apply_", "map_", "map2_"),
    "a kernel or library bypasses the dispatcher": (
        "data_ptr",
        "const_data_ptr",
        "untyped_storage",
    ),
}
_lock = threading.Lock()
_recordings = 0
_patches = contextlib.ExitStack()


@contextlib.contextmanager
def watched() -> Iterator[None]:
    global _recordings
    with _lock:
        _recordings += 1
        if _recordings == 1:
            _install()
    try:
        yield
    finally:
        with _lock:
            _recordings -= 1
            if _recordings == 0:
                _patches.close()


def _install() -> None:
    for name in _READS:
        _replace(Tensor, name, None)
    for reason, names in _ESCAPES.items():
        for name in names:
            _replace(Tensor, name, f"{reason} ({name})")
    for module in (torch, torch.utils.dlpack):
        _replace(module, "to_dlpack", "data leaves through DLPack")


def _replace(owner: Any, name: str, refusal: str | None) -> None:
    original: Callable[..., Any] | None = getattr(owner, name, None)
    if original is None:
        return

    def watcher(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        tracer = current.tracer
        if tracer is None or not tracer.listening or type(tensor) not in PLAIN_TENSORS:
            return original(tensor, *args, **kwargs)
        if refusal is None:
            return tracer.host_read(original, tensor)
        if tensor.numel():
            tracer.decline(refusal)
        return original(tensor, *args, **kwargs)

    if name in vars(owner):
        _patches.callback(setattr, owner, name, original)
    else:
        _patches.callback(delattr, owner, name)
    setattr(owner, name, watcher)
