"""What must hold of the process and of a call before any kernel of ours may run."""

import functools
import importlib.util
from typing import Any

import torch
from torch.nn.modules import module as modules

from harness.acceleration.compiler import NO_COMPILER, has_c_compiler
from harness.acceleration.omissions import NotCovered


class Idle(NotCovered):
    """The call is not one that `accelerate` is for, so nothing is reported."""


def arithmetic(device: torch.device) -> tuple[Any, ...]:
    """The half-precision type first, then the settings by which cuBLAS chooses its kernels."""
    if device.type != "cuda" or torch.is_grad_enabled():
        raise Idle
    half = torch.get_autocast_dtype("cuda")
    if not torch.is_autocast_enabled("cuda") or half.itemsize != 2:
        raise NotCovered("it runs in fp32, or without autocast")
    if lack := triton_lacks():
        raise NotCovered(lack)
    return (
        half,
        torch._C._get_cublas_allow_fp16_accumulation(),
        torch._C._get_cublas_allow_fp16_reduced_precision_reduction(),
        torch._C._get_cublas_allow_bf16_reduced_precision_reduction(),
        torch._C._get_blas_preferred_backend(),
    )


def require_no_observer() -> None:
    """Each of these would miss the operators that a kernel stands for."""
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        raise NotCovered("a global forward hook is registered")
    if torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
        raise NotCovered("it runs under a tracer or a dispatch mode")


@functools.cache
def triton_lacks() -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    return None if has_c_compiler() else NO_COMPILER
