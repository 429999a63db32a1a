"""Kernels for what lies between a block's matrix products, which stay cuBLAS's."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels import arithmetic as steps
from harness.acceleration.kernels.arithmetic import PART, Number, Pointer
from harness.acceleration.kernels.launch import launch
from harness.acceleration.kernels.rows import PLACE, Rows, blocks, locate, quotient

_ELEMENTS = 4096
"""Of one program."""


class Heads(NamedTuple):
    """What is done to each head of a projection, in this order."""

    channels: int
    cos: Tensor | None
    sin: Tensor | None
    """Of the rotary embedding, by position."""
    eps: float
    head_scale: Tensor | None = None
    keys: float = 1.0


# x += added;  out = x / sqrt(mean(x * x) + eps) * weight.  Either step may be left out.
# x, added, out: (rows, CHANNELS);  weight: (CHANNELS,)
@triton.jit(do_not_specialize=PLACE)
def fused_residual_norm(
    x_ptr: Pointer, added_ptr: Pointer, weight_ptr: Pointer, out_ptr: Pointer, eps: Number,
    count: Number, per_length: Number, per_inner: Number, step: Number,
    inner_jump: Number, outer_jump: Number, CHANNELS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    row = locate(index, per_length, per_inner, step, inner_jump, outer_jump)
    inside, channel = (index < count)[:, None], tl.arange(0, PART)[None, :]
    x_ptr += row[:, None] * CHANNELS + channel
    flat = index.to(tl.int64)[:, None] * CHANNELS + channel
    parts = ()
    for i in tl.static_range(CHANNELS // PART):
        x = tl.load(x_ptr + i * PART, inside)
        if added_ptr is not None:
            x += tl.load(added_ptr + flat + i * PART, inside).to(x.dtype)
        parts += (x,)  # type: ignore[assignment]
    if added_ptr is not None:
        for i in tl.static_range(CHANNELS // PART):
            tl.store(x_ptr + i * PART, parts[i], inside)
    if out_ptr is not None:
        sums = steps.squares(steps.spread(parts[0], PART))  # type: ignore[misc]
        for i in tl.static_range(1, CHANNELS // PART):
            sums += steps.squares(steps.spread(parts[i], PART))
        factor = steps.inverse_rms(sums, CHANNELS, eps)
        for i in tl.static_range(CHANNELS // PART):
            normed = tl.reshape(steps.spread(parts[i], PART) * factor, (ROWS, PART))
            normed *= tl.load(weight_ptr + i * PART + channel)
            tl.store(out_ptr + flat + i * PART, normed, inside)


def norm(rows: Rows, weight: Tensor, eps: float, added: Tensor | None = None) -> Tensor:
    """With `added`, the rows first take that on, in place."""
    out = rows.tensor.new_empty(rows.shape, dtype=torch.get_autocast_dtype("cuda"))
    _residual_norm(rows, added, weight, out, eps)
    return out


def add_to(rows: Rows, added: Tensor) -> None:
    _residual_norm(rows, added, weight=None, out=None, eps=0.0)


def _residual_norm(
    rows: Rows, added: Tensor | None, weight: Tensor | None, out: Tensor | None, eps: float
) -> None:
    channels = rows.shape[-1]
    each = max(_ELEMENTS // channels, 16)
    launch(
        fused_residual_norm, blocks(rows.total, each),
        x_ptr=rows.tensor, added_ptr=added, weight_ptr=weight, out_ptr=out, eps=eps,
        **rows.place, CHANNELS=channels, ROWS=each,
    )  # fmt: skip


# For each head:  y = rotate(x, position);  out = y / sqrt(mean(y * y) + eps) * log(keys) * scale
# x: (rows, HEADS * CHANNELS) in rows of STRIDE;  cos, sin: (length, CHANNELS / 2);  scale: (HEADS,)
@triton.jit(do_not_specialize=["count", "length", "per_length"])
def fused_heads(
    x_ptr: Pointer, out_ptr: Pointer, cos_ptr: Pointer, sin_ptr: Pointer, scale_ptr: Pointer,
    eps: Number, keys: Number, count: Number, length: Number, per_length: Number,
    STRIDE: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row, head, channel = index // HEADS, index % HEADS, tl.arange(0, CHANNELS)[None, :]
    inside = (row < count)[:, None]
    x = tl.load(x_ptr + (row * STRIDE + head * CHANNELS)[:, None] + channel, inside)
    if cos_ptr is not None:
        x = steps.rotated(x, cos_ptr, sin_ptr, row - quotient(row, per_length) * length, CHANNELS)
    x = steps.normed(x, CHANNELS, eps).to(x.dtype)
    if scale_ptr is not None:
        x = steps.log_scaled(x, keys, tl.load(scale_ptr + head)[:, None])
    tl.store(out_ptr + index[:, None] * CHANNELS + channel, x, inside)


def heads(projected: Tensor, rows: Rows, how: Heads) -> Tensor:
    """`projected` is the rows' projection, or the first columns of it."""
    number, each = projected.size(-1) // how.channels, _ELEMENTS // how.channels
    out = projected.new_empty((*rows.shape[:-1], number, how.channels))
    launch(
        fused_heads, blocks(rows.total * number, each),
        x_ptr=projected, out_ptr=out, cos_ptr=how.cos, sin_ptr=how.sin, scale_ptr=how.head_scale,
        eps=how.eps, keys=how.keys, count=rows.total, length=rows.shape[-2],
        per_length=rows.place["per_length"],
        STRIDE=projected.stride(-2), HEADS=number, CHANNELS=how.channels, ROWS=each,
    )  # fmt: skip
    return out


# query *= log(keys) * scale * (1 + tanh(gate))
# query, gate: (rows, HEADS, CHANNELS);  scale: (HEADS,)
@triton.jit(do_not_specialize=["count"])
def fused_gate(
    query_ptr: Pointer, gate_ptr: Pointer, scale_ptr: Pointer, keys: Number, count: Number,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    inside = (index // HEADS < count)[:, None]
    flat = index[:, None] * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    scale = tl.load(scale_ptr + index % HEADS)[:, None]
    query = steps.log_scaled(tl.load(query_ptr + flat, inside), keys, scale)
    tl.store(query_ptr + flat, steps.gated(query, tl.load(gate_ptr + flat, inside)), inside)


def gate_(query: Tensor, gate: Tensor, head_scale: Tensor, keys: float) -> Tensor:
    number, channels = query.shape[-2:]
    count, each = query.numel() // (number * channels), _ELEMENTS // channels
    launch(
        fused_gate, blocks(count * number, each),
        query_ptr=query, gate_ptr=gate, scale_ptr=head_scale, keys=keys, count=count,
        HEADS=number, CHANNELS=channels, ROWS=each,
    )  # fmt: skip
    return query
