"""How a kernel is compared with eager before its first use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from harness.acceleration.omissions import NotCovered

R = TypeVar("R")


def once(check: Callable[..., R]) -> Callable[..., R]:
    """For a check whose first argument is a device.

    Its verdict lasts for the process, and so for one card and one release of each library.
    """
    verdicts: dict[tuple[Any, ...], R] = {}

    @functools.wraps(check)
    def verdict(*key: Any) -> R:
        if key not in verdicts:
            with torch.cuda.device(key[0]), torch.inference_mode():
                if torch.cuda.is_current_stream_capturing():
                    raise NotCovered("its kernels cannot be checked inside a capture")
                verdicts[key] = check(*key)
        return verdicts[key]

    return verdict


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
