"""Which of torch's kernels would serve a call, and whether ours can match it.

Private name: `_fused_sdp_choice`, the very function by which torch chooses.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend

from graphcache.tensors.torch_state import kernel_settings
from harness.acceleration.kernels.launch import multiprocessors
from harness.acceleration.kernels.rows import blocks
from harness.acceleration.omissions import NotCovered

HEAD_CHANNELS = (16, 32, 64)
# FlashAttention-2 splits more keys than this between programs, if tiles of so many queries would
# not give each multiprocessor so many programs.
UNSPLIT_KEYS, _FLASH_QUERIES, _FLASH_PROGRAMS = 256, 64, 1.6
_MAX_BATCH = 65_535


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    channels: int


def is_flash(shape: Shape, device: torch.device, half: torch.dtype) -> bool:
    """Or else cuDNN. Raises `NotCovered` if torch would compute it in any other way."""
    found = _backend(shape, device, half, kernel_settings())
    if isinstance(found, str):
        raise NotCovered(found)
    return found


def is_usually_flash(channels: int, device: torch.device, half: torch.dtype) -> bool:
    """For a call of no special shape, under the current settings."""
    return is_flash(Shape(64, 4, 4, 128, 128, channels), device, half)


@functools.lru_cache(maxsize=1024)
def _backend(shape: Shape, device: torch.device, half: torch.dtype, settings: Any) -> bool | str:
    batch, heads, key_heads, queries, keys, channels = shape
    if channels not in HEAD_CHANNELS:
        return f"no kernel covers heads of {channels} channels"
    if queries == 1 or keys == 1:
        return "torch has another kernel for one query or one key"
    head = torch.empty(channels, device=device, dtype=half)
    query = head.expand(min(batch, _MAX_BATCH), heads, queries, -1)
    key = head.expand(len(query), key_heads, keys, -1)
    backend = SDPBackend(torch._fused_sdp_choice(query, key, key, enable_gqa=heads != key_heads))
    if backend == SDPBackend.CUDNN_ATTENTION:
        return False
    if backend != SDPBackend.FLASH_ATTENTION:
        return f"torch takes its {backend.name.lower()} kernel"
    programs = batch * heads * blocks(queries, _FLASH_QUERIES)
    if keys > UNSPLIT_KEYS and programs < _FLASH_PROGRAMS * multiprocessors(device):
        return "FlashAttention splits the keys of a call with so few queries"
    return True
