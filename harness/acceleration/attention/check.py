"""Compares each tiling of the kernel with torch's attention, and so compiles it."""

import functools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.acceleration.comparison import flaw, noise, once
from harness.acceleration.kernels.attention import Tiling, attend, tilings

# A wrong guess at the arithmetic has changed as few as one value in 50,000.
_VALUES = 2**22
_HEADS = 4
_LONGEST = 200, 421
"""Queries and keys: several tiles of each, and a part of one."""


@once
def flaws(device: torch.device, half: torch.dtype, channels: int, flash: bool) -> dict[Tiling, str]:
    found = {}
    for most, tiling in tilings(channels, flash).items():
        queries, keys = (int(min(a - 1, b)) for a, b in zip(most, _LONGEST, strict=True))
        batch = _VALUES // (_HEADS * queries * channels)
        if keys > queries:  # The keys would take many times the memory.
            batch = min(batch, 4 * _VALUES // (_HEADS * keys * channels))
        sizes = (batch, queries, _HEADS, channels), (batch, keys, 2 * _HEADS, channels)
        query, both = (
            (1.5 * noise(size, device, seed)).to(half).transpose(1, 2)
            for seed, size in enumerate(sizes)
        )
        key, value = both.chunk(2, 1)
        if said := flaw(functools.partial(both_ways, query, key, value, flash, tiling)):
            found[tiling] = said
    return found


def both_ways(
    query: Tensor, key: Tensor, value: Tensor, flash: bool, tiling: Tiling
) -> Iterator[tuple[Tensor, Tensor]]:
    """Our result and torch's."""
    expected = torchs(query, key, value, flash=flash)
    scale = query.size(-1) ** -0.5
    yield attend(query, key, value, torch.empty_like(expected), scale, flash, tiling), expected


def torchs(query: Tensor, key: Tensor, value: Tensor, *, flash: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if flash else SDPBackend.CUDNN_ATTENTION):
        grouped = query.size(1) != key.size(1)
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=grouped)
