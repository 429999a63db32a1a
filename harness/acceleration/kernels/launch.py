"""Starts a kernel."""

import functools
import operator
from collections.abc import Hashable
from typing import Any

import torch

from graphcache.tensors.layout import address_of

_ALIGNMENT_BYTES = 16
_OPTIONS = ("num_warps", "num_stages", "maxnreg")


def launch(kernel: Any, programs: int, /, **arguments: Any) -> None:
    """On the current device. Tensors end in `_ptr`, descriptors in `_desc`; constants are capitals.

    Triton works out anew for each launch what to compile for, which takes three times as long as
    the launch. Our kernels are compiled for their constants and their tensors' types alone.
    """
    signature = _signature(kernel.fn)
    tensors = [arguments[name] for name in signature.tensors]
    key = (
        tensors[0].device,
        *(None if each is None else each.dtype for each in tensors),
        *(arguments[name] is None for name in signature.descriptors),
        *map(arguments.get, signature.constants),
    )
    addresses = [None if each is None else address_of(each) for each in tensors]
    is_aligned = not any(each and each % _ALIGNMENT_BYTES for each in addresses)
    compiled = signature.compiled.get(key) if is_aligned else None
    if compiled is not None:
        arguments.update(zip(signature.tensors, addresses, strict=True))
        compiled[programs, 1, 1](*signature.in_order(arguments))
        return
    # Eager rounds between a product and a sum, so Triton must not join the two.
    compiled = kernel[(programs,)](**arguments, enable_fp_fusion=False)
    if is_aligned and compiled is not None:
        numbers = {name for name in signature.numbers if type(arguments[name]) is int}
        assert numbers <= set(kernel.do_not_specialize), "Triton would compile for their values"
        signature.compiled[key] = compiled


class _Signature:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.in_order = operator.itemgetter(*names)
        self.tensors = [name for name in names if name.endswith("_ptr")]
        self.descriptors = [name for name in names if name.endswith("_desc")]
        self.constants = [*filter(str.isupper, names), *_OPTIONS]
        self.numbers = set(names) - {*self.tensors, *self.descriptors, *self.constants}
        self.compiled: dict[Hashable, Any] = {}


@functools.cache
def _signature(function: Any) -> _Signature:
    return _Signature(function.__code__.co_varnames[: function.__code__.co_argcount])


@functools.cache
def multiprocessors(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)
