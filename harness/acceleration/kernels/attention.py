"""Attention without a mask, with the bits of cuDNN's Hopper kernel or of FlashAttention-2."""

import ctypes
import functools
import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from harness.acceleration.kernels import softmax
from harness.acceleration.kernels.arithmetic import Number, Pointer, Tile
from harness.acceleration.kernels.launch import launch
from harness.acceleration.kernels.rows import blocks
from harness.acceleration.kernels.softmax import KEY_TILE

ALIGNMENT = tl.constexpr(8)
"""Strides are passed in so many elements, so that Triton knows its loads to be aligned."""
_DESCRIBED_FROM = 1500
"""Keys. With fewer, the host is the limit."""
_STRIDES = [f"{name}_{dim}" for name in ("q", "k", "v", "out") for dim in ("batch", "head", "row")]


class Tiling(NamedTuple):
    queries: int
    keys: int
    loops: bool
    """Whether there may be more keys than one tile holds."""
    warps: int
    stages: int = 1
    registers: int | None = None
    described: bool = False
    """Whether Hopper's copy engine loads the keys and values. That costs the host more."""


@functools.cache
def tilings(channels: int, flash: bool) -> dict[tuple[float, float], Tiling]:
    """By the most queries and keys that each is for. The first that fits serves.

    Each was the quickest of those tried on an H100. All give the same bits.
    """
    is_wide = channels > 32
    found: dict[tuple[float, float], Tiling] = {
        (16, 16): Tiling(16, 16, False, warps=1),
        (32, 32): Tiling(32, 32, False, warps=2),
        (16, 128): Tiling(16, 128, False, warps=1),
        (math.inf, 64): Tiling(64, 64, False, warps=4),
        (math.inf, 128): Tiling(64, 128, False, warps=4, registers=None if is_wide else 96),
    }
    long = Tiling(64, 128, True, warps=4, stages=3)
    if is_wide and flash:
        long = Tiling(128, 128, True, warps=8, stages=2, registers=128)
    elif is_wide:
        long = long._replace(stages=2, registers=168)
    if not flash:  # Only Hopper has cuDNN's arithmetic, so the copy engine is there too.
        found[math.inf, _DESCRIBED_FROM] = long
    return found | {(math.inf, math.inf): long._replace(described=not flash)}


def tiling_for(queries: int, keys: int, channels: int, flash: bool) -> Tiling:
    options = tilings(channels, flash).items()
    return next(each for most, each in options if queries <= most[0] and keys <= most[1])


@functools.lru_cache(maxsize=64)
def exponent_scale(scale: float, flash: bool) -> float:
    """scale * log2(e), rounded as each of the two kernels' launchers rounds it."""
    log2_e = math.log2(math.e)
    return _single(_single(scale) * (log2_e if flash else _single(log2_e)))


def _single(number: float) -> float:
    return ctypes.c_float(number).value


@triton.jit
def _keys(
    start_ptr: Pointer, tile: Tile, step: Number, desc: Pointer, example: Number, head: Number,
    at: Number, present: Tile,
) -> Tile:  # fmt: skip
    """One tile of keys or values from row `at`, with zeros past the last."""
    if desc is not None:
        return tl.reshape(desc.load([example, head, at, 0]), tile.shape)
    elif present is not None:
        return tl.load(start_ptr + at * step + tile, present[:, None], 0.0)
    else:
        return tl.load(start_ptr + at * step + tile)


# out = softmax(scale * q k^T) v, for each example and head. `softmax.py` has the arithmetic.
# q, out: (batch, heads, queries, CHANNELS);  k, v: (batch, heads / group, keys, CHANNELS)
@triton.jit(do_not_specialize=["queries", "keys", "heads", "group", *_STRIDES])
def exact_attention(
    q_ptr: Pointer, k_ptr: Pointer, v_ptr: Pointer, out_ptr: Pointer,
    k_desc: Pointer, v_desc: Pointer, c: Number,
    queries: Number, keys: Number, heads: Number, group: Number,
    q_batch: Number, q_head: Number, q_row: Number, k_batch: Number, k_head: Number, k_row: Number,
    v_batch: Number, v_head: Number, v_row: Number,
    out_batch: Number, out_head: Number, out_row: Number,
    CHANNELS: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, LOOPS: tl.constexpr,
    FLASH: tl.constexpr,
) -> None:  # fmt: skip
    tiles = tl.cdiv(queries, QUERIES)
    pair, first_row = tl.program_id(0) // tiles, tl.program_id(0) % tiles * QUERIES
    example, head = pair // heads, pair % heads
    key_head = head // group
    b, h, skipped = example.to(tl.int64), head.to(tl.int64), first_row.to(tl.int64)
    q_ptr += (b * q_batch + h * q_head + skipped * q_row) * ALIGNMENT
    out_ptr += (b * out_batch + h * out_head + skipped * out_row) * ALIGNMENT
    k_ptr += (b * k_batch + key_head.to(tl.int64) * k_head) * ALIGNMENT
    v_ptr += (b * v_batch + key_head.to(tl.int64) * v_head) * ALIGNMENT
    row, n, channel = tl.arange(0, QUERIES)[:, None], tl.arange(0, KEYS), tl.arange(0, CHANNELS)
    inside = first_row + row < queries
    query = tl.load(q_ptr + (row * q_row * ALIGNMENT + channel), inside, 0.0)
    k_tile = n[:, None] * k_row * ALIGNMENT + channel
    v_tile = n[:, None] * v_row * ALIGNMENT + channel
    k_step, v_step = k_row.to(tl.int64) * ALIGNMENT, v_row.to(tl.int64) * ALIGNMENT

    # The last tile may be partly filled. FlashAttention takes it first, and cuDNN last.
    last = (keys - 1) // KEY_TILE * KEY_TILE if LOOPS else 0
    present = last + n < keys
    if FLASH or not LOOPS:
        key = _keys(k_ptr, k_tile, k_step, k_desc, example, key_head, last, present)
        value = _keys(v_ptr, v_tile, v_step, v_desc, example, key_head, last, present)
        acc, top, sums = softmax.first_tile(query, key, value, present, c, FLASH)
    else:
        acc, top, sums = softmax.no_tile(query, zero=keys >> 31)
    if LOOPS:
        for done in range(0, last, KEY_TILE):
            at = last - KEY_TILE - done if FLASH else done
            key = _keys(k_ptr, k_tile, k_step, k_desc, example, key_head, at, None)
            value = _keys(v_ptr, v_tile, v_step, v_desc, example, key_head, at, None)
            acc, top, sums = softmax.next_tile(acc, top, sums, query, key, value, None, c, FLASH)
    if LOOPS and not FLASH:
        key = _keys(k_ptr, k_tile, k_step, k_desc, example, key_head, last, present)
        value = _keys(v_ptr, v_tile, v_step, v_desc, example, key_head, last, present)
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
    unit = ALIGNMENT.value
    strides = [step // unit for each in (query, key, value, out) for step in each.stride()[:3]]
    described = [_described(each) if tiling.described else None for each in (key, value)]
    launch(
        exact_attention, batch * heads * blocks(queries, tiling.queries),
        q_ptr=query, k_ptr=key, v_ptr=value, out_ptr=out, k_desc=described[0], v_desc=described[1],
        c=exponent_scale(scale, flash), queries=queries, keys=keys, heads=heads,
        group=heads // key_heads, **dict(zip(_STRIDES, strides, strict=True)),
        CHANNELS=channels, QUERIES=tiling.queries, KEYS=tiling.keys, LOOPS=tiling.loops,
        FLASH=flash, num_warps=tiling.warps, num_stages=tiling.stages, maxnreg=tiling.registers,
    )  # fmt: skip
    return out


def _described(heads: Tensor) -> TensorDescriptor:
    if 0 in heads.stride():  # The copy engine takes no broadcast dimension.
        heads = heads.contiguous()
    return TensorDescriptor.from_tensor(heads, [1, 1, KEY_TILE.value, heads.size(-1)])
