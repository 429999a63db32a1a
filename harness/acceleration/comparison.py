"""How a kernel is compared with eager before its first use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def noise(shape: tuple[int, ...], device: torch.device, seed: int = 0) -> Tensor:
    """Normal, from a hash: a draw would count as a side effect of the call that is being cached."""
    mixed = torch.arange(torch.Size(shape).numel(), device=device) + seed * 2**27
    for _ in range(3):
        mixed = ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) % 2**32
    return torch.special.ndtri((mixed.double() + 0.5) / 2**32).float().view(shape)


def differing(found: Tensor, expected: Tensor) -> int:
    integers = torch.int16 if found.element_size() == 2 else torch.int32
    alike = (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return int((found.view(integers) != expected.view(integers)).sum()) if alike else found.numel()


def flaw(pairs: Callable[[], Any]) -> str | None:
    try:
        for found, expected in pairs():
            if count := differing(found, expected):
                return f"differ from eager on {count} of {found.numel()} values here"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton has no one type for what does not compile or fit.
        said = str(error).strip().splitlines() or [""]
        return f"do not run here ({type(error).__name__}: {said[-1][:200]})"
    return None
