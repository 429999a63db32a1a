"""The kernels' activations by themselves, so that they can be compared on every input."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels import arithmetic as steps
from harness.acceleration.kernels.arithmetic import Pointer
from harness.acceleration.kernels.launch import launch

_BLOCK = 1024


# gelu = GELU(x);  gate = 1 + tanh(x).  All are flat.
@triton.jit
def fused_activations(
    x_ptr: Pointer, gelu_ptr: Pointer, gate_ptr: Pointer, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index)
    tl.store(gelu_ptr + index, steps.gelu(x))
    tl.store(gate_ptr + index, steps.gated(tl.full(x.shape, 1.0, x.dtype), x))


def every_half(half: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(half)


def activations(x: Tensor) -> tuple[Tensor, Tensor]:
    """GELU, and one plus tanh."""
    gelu, gate = torch.empty_like(x), torch.empty_like(x)
    launch(
        fused_activations, x.numel() // _BLOCK, x_ptr=x, gelu_ptr=gelu, gate_ptr=gate, BLOCK=_BLOCK
    )
    return gelu, gate
