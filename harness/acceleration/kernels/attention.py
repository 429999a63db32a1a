"""Attention without a mask, with the bits of cuDNN's Hopper kernel or of FlashAttention-2."""

import ctypes
import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels import softmax
from harness.acceleration.kernels.arithmetic import Number, Pointer
from harness.acceleration.kernels.launch import launch
from harness.acceleration.kernels.rows import blocks
from harness.acceleration.kernels.softmax import KEY_TILE

ALIGNMENT = tl.constexpr(8)
"""Strides are passed in so many elements, so that Triton knows its loads to be aligned."""
_STRIDES = [f"{name}_{dim}" for name in ("q", "k", "v", "out") for dim in ("batch", "head", "row")]


class Tiling(NamedTuple):
    queries: int
    keys: int
    loops: bool
    """Whether there may be more keys than one tile holds."""
    warps: int
    stages: int = 1
    registers: int | None = None


# By the most queries and keys that each is for. The first that fits serves.
TILINGS = {
    (16, 16): Tiling(16, 16, False, 1),
    (16, 32): Tiling(16, 32, False, 1),
    (32, 32): Tiling(32, 32, False, 2),
    (16, 128): Tiling(16, 128, False, 1),
    (math.inf, 64): Tiling(64, 64, False, 4),
    (math.inf, 128): Tiling(64, 128, False, 4),
    (math.inf, math.inf): Tiling(64, 128, True, 4, 3),
}


def tiling_for(queries: int, keys: int) -> Tiling:
    return next(each for most, each in TILINGS.items() if queries <= most[0] and keys <= most[1])


def exponent_scale(scale: float, flash: bool) -> float:
    """scale * log2(e), rounded as each of the two kernels' launchers rounds it."""
    log2_e = math.log2(math.e)
    return _single(_single(scale) * (log2_e if flash else _single(log2_e)))


def _single(number: float) -> float:
    return ctypes.c_float(number).value


# out = softmax(scale * q k^T) v, for each example and head. `softmax.py` has the arithmetic.
# q, out: (batch, heads, queries, CHANNELS);  k, v: (batch, heads / group, keys, CHANNELS)
@triton.jit(do_not_specialize=["queries", "keys", "heads", "group", *_STRIDES])
def exact_attention(
    q_ptr: Pointer, k_ptr: Pointer, v_ptr: Pointer, out_ptr: Pointer, c: Number,
    queries: Number, keys: Number, heads: Number, group: Number,
    q_batch: Number, q_head: Number, q_row: Number, k_batch: Number, k_head: Number, k_row: Number,
    v_batch: Number, v_head: Number, v_row: Number,
    out_batch: Number, out_head: Number, out_row: Number,
    CHANNELS: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, LOOPS: tl.constexpr,
    FLASH: tl.constexpr,
) -> None:  # fmt: skip
    tiles = tl.cdiv(queries, QUERIES)
    pair, first_row = tl.program_id(0) // tiles, tl.program_id(0) % tiles * QUERIES
    example, head = (pair // heads).to(tl.int64), pair % heads
    own, shared, skipped = head.to(tl.int64), (head // group).to(tl.int64), first_row.to(tl.int64)
    q_ptr += (example * q_batch + own * q_head + skipped * q_row) * ALIGNMENT
    out_ptr += (example * out_batch + own * out_head + skipped * out_row) * ALIGNMENT
    k_ptr += (example * k_batch + shared * k_head) * ALIGNMENT
    v_ptr += (example * v_batch + shared * v_head) * ALIGNMENT
    row, n, channel = tl.arange(0, QUERIES)[:, None], tl.arange(0, KEYS), tl.arange(0, CHANNELS)
    inside = first_row + row < queries
    query = tl.load(q_ptr + (row * q_row * ALIGNMENT + channel), inside, 0.0)
    k_tile = n[:, None] * k_row * ALIGNMENT + channel
    v_tile = n[:, None] * v_row * ALIGNMENT + channel
    k_step, v_step = k_row.to(tl.int64) * ALIGNMENT, v_row.to(tl.int64) * ALIGNMENT

    # The last tile may be partly filled. FlashAttention takes it first, and cuDNN last.
    last = (keys - 1) // KEY_TILE * KEY_TILE if LOOPS else 0
    present = last + n < keys
    k_last, v_last = k_ptr + last * k_step + k_tile, v_ptr + last * v_step + v_tile
    if FLASH or not LOOPS:
        key, value = tl.load(k_last, present[:, None], 0.0), tl.load(v_last, present[:, None], 0.0)
        acc, top, sums = softmax.first_tile(query, key, value, present, c, FLASH)
    else:
        acc, top, sums = softmax.no_tile(query, zero=keys >> 31)
    if LOOPS:
        for done in range(0, last, KEY_TILE):
            at = last - KEY_TILE - done if FLASH else done
            key = tl.load(k_ptr + at * k_step + k_tile)
            value = tl.load(v_ptr + at * v_step + v_tile)
            acc, top, sums = softmax.next_tile(acc, top, sums, query, key, value, None, c, FLASH)
    if LOOPS and not FLASH:
        key, value = tl.load(k_last, present[:, None], 0.0), tl.load(v_last, present[:, None], 0.0)
        acc, top, sums = softmax.next_tile(acc, top, sums, query, key, value, present, c, FLASH)
    result = softmax.normalised(acc, sums, FLASH).to(query.dtype)
    tl.store(out_ptr + (row * out_row * ALIGNMENT + channel), result, inside)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    scale: float,
    flash: bool,
    tiling: Tiling,
) -> Tensor:
    """All are (batch, heads, length, channels), with strides that are multiples of `ALIGNMENT`."""
    batch, heads, queries, channels = query.shape
    _, key_heads, keys, _ = key.shape
    strides = [s // ALIGNMENT.value for x in (query, key, value, out) for s in x.stride()[:3]]
    launch(
        exact_attention, batch * heads * blocks(queries, tiling.queries),
        q_ptr=query, k_ptr=key, v_ptr=value, out_ptr=out, c=exponent_scale(scale, flash),
        queries=queries, keys=keys, heads=heads, group=heads // key_heads,
        **dict(zip(_STRIDES, strides, strict=True)),
        CHANNELS=channels, QUERIES=tiling.queries, KEYS=tiling.keys, LOOPS=tiling.loops, FLASH=flash,
        num_warps=tiling.warps, num_stages=tiling.stages, maxnreg=tiling.registers,
    )  # fmt: skip
    return out
