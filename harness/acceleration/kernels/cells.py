"""Kernels for the cell embedding, before and after its matrix products."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from harness.acceleration.kernels.arithmetic import Number, Pointer
from harness.acceleration.kernels.launch import launch
from harness.acceleration.kernels.rows import PLACE, Rows, blocks, locate, quotient, reciprocal

_WAVE_ROWS, _SUM_ROWS = 32, 32
_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


# out = [sin(x * frequency), cos(x * frequency)]
# x: (columns, length, GROUP);  frequency: (columns, GROUP, WAVES);
# out: (columns, length, GROUP, 2 * WAVES)
@triton.jit(do_not_specialize=["count", "per_length"])
def fused_fourier_features(
    x_ptr: Pointer, frequency_ptr: Pointer, out_ptr: Pointer, count: Number, per_length: Number,
    GROUP: tl.constexpr, WAVES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    cell, wave = index // GROUP, tl.arange(0, WAVES)[None, :]
    inside = (cell < count)[:, None]
    column = quotient(cell, per_length) * GROUP + index % GROUP
    frequency = tl.load(frequency_ptr + column[:, None] * WAVES + wave, inside, 0.0)
    angle = tl.load(x_ptr + index[:, None], inside, 0.0) * frequency
    # Triton's sine takes a subnormal number for zero.
    sine = tl.where(tl.abs(angle) < _SMALLEST_NORMAL, angle, libdevice.sin(angle))
    out_ptr += index[:, None] * (2 * WAVES) + wave
    tl.store(out_ptr, sine, inside)
    tl.store(out_ptr + WAVES, libdevice.cos(angle), inside)


def fourier_features(x: Tensor, frequencies: Tensor, half: torch.dtype) -> Tensor:
    """(..., columns, rows, group) and (..., columns, group, waves), contiguous, to each cell's
    sines and cosines."""
    *batch, length, group = x.shape
    waves = frequencies.size(-1)
    out = x.new_empty((*batch, length, group * 2 * waves), dtype=half)
    launch(
        fused_fourier_features, blocks(x.numel(), _WAVE_ROWS),
        x_ptr=x, frequency_ptr=frequencies, out_ptr=out, count=x.numel() // group,
        per_length=reciprocal(length), GROUP=group, WAVES=waves, ROWS=_WAVE_ROWS,
    )  # fmt: skip
    return out


# out = projected + bias + gaps
# out, projected: (tables, columns, length, CHANNELS);  bias: (tables, columns, CHANNELS);
# gaps: (tables, length, columns, CHANNELS)
@triton.jit(do_not_specialize=["length", "columns", "per_columns", *PLACE])
def fused_cell_sum(
    out_ptr: Pointer, projected_ptr: Pointer, bias_ptr: Pointer, gaps_ptr: Pointer, length: Number,
    columns: Number, per_columns: Number, count: Number, per_length: Number,
    per_inner: Number, step: Number, inner_jump: Number, outer_jump: Number, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    row = locate(index, per_length, per_inner, step, inner_jump, outer_jump)
    inside, channel = (index < count)[:, None], tl.arange(0, CHANNELS)[None, :]
    out_ptr += row[:, None] * CHANNELS + channel
    if projected_ptr is None:
        x = tl.load(out_ptr, inside)
    else:
        x = tl.load(projected_ptr + index.to(tl.int64)[:, None] * CHANNELS + channel, inside)
    column = quotient(index, per_length)
    table = quotient(column, per_columns)
    by_row = (table * length + index - column * length) * columns + column - table * columns
    x += tl.load(bias_ptr + column.to(tl.int64)[:, None] * CHANNELS + channel, inside)
    x += tl.load(gaps_ptr + by_row.to(tl.int64)[:, None] * CHANNELS + channel, inside)
    tl.store(out_ptr, x, inside)


def sum_into(out: Rows, projected: Tensor | None, bias: Tensor, gaps: Tensor) -> None:
    """`out` and `projected` go by column, and `gaps` by row. None says that `out` holds it."""
    columns, length, channels = out.shape[-3:]
    launch(
        fused_cell_sum, blocks(out.total, _SUM_ROWS),
        out_ptr=out.tensor, projected_ptr=projected, bias_ptr=bias, gaps_ptr=gaps, length=length,
        columns=columns, per_columns=reciprocal(columns), **out.place,
        CHANNELS=channels, ROWS=_SUM_ROWS,
    )  # fmt: skip
