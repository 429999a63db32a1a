"""Probes every torch module's inputs and outputs during one split, in a worker.

Private name: `Module._call_impl`, since a global hook sees no keyword arguments before a call.
"""

import hashlib
import weakref
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook

from harness.profiling.probes import Probe

_SAMPLE = 1024
_MAX_DEPTH = 4


def probe_split(engine: Any, position: int) -> list[Probe]:
    probes: list[Probe] = []
    names: weakref.WeakKeyDictionary[Module, str] = weakref.WeakKeyDictionary()
    stack: list[str] = []

    call = Module._call_impl

    def probed(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if module not in names:
            inner = module.named_modules(prefix=type(module).__name__)
            names.update({each: name for name, each in inner if each not in names})
        place = names[module], stack[-1] if stack else ""
        probes.append(_probe(*place, False, [*args, *kwargs.values()]))
        stack.append(names[module])
        try:
            output = call(module, *args, **kwargs)
        finally:
            stack.pop()
        probes.append(_probe(*place, True, output))
        return output

    # Under any global hook, no graph replays and no kernel is fused.
    with (
        register_module_forward_pre_hook(lambda *_: None),
        patch.object(Module, "_call_impl", probed),
    ):
        engine.run_split(position)
    return probes


def _probe(module: str, caller: str, is_output: bool, value: Any) -> Probe:
    digest, samples = hashlib.sha256(), [np.empty(0)]
    for tensor in _tensors(value):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        digest.update(repr((tensor.shape, tensor.dtype)).encode())
        digest.update(flat.view(torch.uint8).numpy().data)
        if flat.is_floating_point():  # An odd step, or it would meet one channel again and again.
            samples.append(flat[:: len(flat) // _SAMPLE | 1].double().numpy().copy())
    return Probe(
        module, caller, is_output, digest.hexdigest(), np.concatenate(samples)[: 4 * _SAMPLE]
    )


def _tensors(value: Any, depth: int = 0) -> Iterator[Tensor]:
    if type(value) in (Tensor, torch.nn.Parameter):
        if value.layout is torch.strided and value.numel() and not value.is_nested:
            yield value
    elif depth < _MAX_DEPTH and not isinstance(value, Module | type):
        inside = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        for each in inside.values() if isinstance(inside, dict) else inside:
            yield from _tensors(each, depth + 1)
