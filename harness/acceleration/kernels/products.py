"""Kernels that take in a block's matrix products too, for rows of 128 channels in four heads.

Tensor cores add a product's terms 16 at a time, first to last, and cuBLAS then adds the bias. So
do these. With few rows cuBLAS may choose a kernel that splits the sum: see `MIN_ROWS`.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels import arithmetic as steps
from harness.acceleration.kernels.arithmetic import Number, Pointer, Tile
from harness.acceleration.kernels.launch import launch, multiprocessors
from harness.acceleration.kernels.pointwise import Heads
from harness.acceleration.kernels.rows import PLACE, Rows, blocks, locate, quotient
from harness.acceleration.upstream.network import Linear, Norm

WIDTH, HEAD, HIDDEN, GATE = map(tl.constexpr, (128, 32, 256, 64))
_HIDDEN_AT_ONCE = tl.constexpr(64)
MIN_ROWS = 256
"""From here up, the kernels' tests show that cuBLAS keeps that order."""


class _Launch(NamedTuple):
    rows: int
    warps: int
    stages: int
    programs: int
    """For each multiprocessor. They loop over the rows, and load the weights once."""


# The quickest of some 70 on an H100. They take 0.19, 0.66, 0.32 and 0.87 ms for a million rows.
_LAUNCHES = {
    "queries": _Launch(64, 4, 3, 2),
    "gated queries": _Launch(16, 4, 1, 12),
    "keys": _Launch(64, 4, 3, 4),
    "finish": _Launch(64, 4, 2, 2),
}


@triton.jit
def weights(ptr: Pointer, outputs: Tile, inputs: Tile, STRIDE: tl.constexpr) -> Tile:
    return tl.load(ptr + outputs[None, :] * STRIDE + inputs[:, None])


@triton.jit
def by_thread(OUTPUTS: tl.constexpr) -> Tile:
    """An order of a product's outputs in which each thread gets four neighbouring ones."""
    j = tl.arange(0, OUTPUTS)
    return (j & ~14) + (j & 6) * 2 + (j & 8) // 4


@triton.jit
def biased(product: Tile, bias_ptr: Pointer) -> Tile:
    """Puts outputs that are `by_thread` back in order, adds their bias, and rounds."""
    rows: tl.constexpr = product.shape[0]
    outputs: tl.constexpr = product.shape[1]
    ordered = tl.permute(tl.reshape(product, (rows, outputs // 16, 2, 4, 2)), (0, 1, 3, 2, 4))
    bias = tl.load(bias_ptr + tl.arange(0, outputs))
    return (tl.reshape(ordered, (rows, outputs)) + bias.to(tl.float32)[None, :]).to(bias.dtype)


@triton.jit
def _activated(product: Tile, bias_ptr: Pointer) -> Tile:
    """For outputs in their own order, in which they feed the next product from registers."""
    bias = tl.load(bias_ptr + tl.arange(0, product.shape[1]))
    # Triton would start the product's sum from a bias that is plainly added.
    return steps.gelu((product - (-1.0 * bias.to(tl.float32))[None, :]).to(bias.dtype))


@triton.jit
def normed_row(x: Tile, weight_ptr: Pointer, eps: Number) -> Tile:
    weight = tl.load(weight_ptr + tl.arange(0, WIDTH))
    return (steps.normed(x, WIDTH, eps) * weight[None, :]).to(x.dtype)


# n = norm(x);  values = n @ weight[WIDTH:].T + bias[WIDTH:]
# For each head of n @ weight[:WIDTH].T + bias[:WIDTH]:  h = norm(rotate(head, position))
# out = h * log(keys) * scale * (1 + tanh(gate_out(gelu(gate_in(h)))))
# x, out, values: (rows, WIDTH);  gate_in: (GATE, HEAD);  gate_out: (HEAD, GATE)
@triton.jit(do_not_specialize=["length", *PLACE])
def fused_projection(
    x_ptr: Pointer, norm_ptr: Pointer, weight_ptr: Pointer, bias_ptr: Pointer, out_ptr: Pointer,
    values_ptr: Pointer, cos_ptr: Pointer, sin_ptr: Pointer, scale_ptr: Pointer,
    gate_in_ptr: Pointer, gate_in_bias_ptr: Pointer, gate_out_ptr: Pointer,
    gate_out_bias_ptr: Pointer, eps: Number, head_eps: Number, keys: Number, length: Number,
    count: Number, per_length: Number, per_inner: Number, step: Number,
    inner_jump: Number, outer_jump: Number, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    channels = tl.arange(0, WIDTH)
    to_heads = weights(weight_ptr, by_thread(WIDTH), channels, WIDTH)
    if values_ptr is not None:
        to_values = weights(weight_ptr, by_thread(WIDTH) + WIDTH, channels, WIDTH)
    if gate_in_ptr is not None:
        gate_in = weights(gate_in_ptr, tl.arange(0, GATE), tl.arange(0, HEAD), HEAD)
        gate_out = weights(gate_out_ptr, by_thread(HEAD), tl.arange(0, GATE), GATE)
    for tile in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        index, channel = tile * ROWS + tl.arange(0, ROWS), channels[None, :]
        row = locate(index, per_length, per_inner, step, inner_jump, outer_jump)
        inside, flat = (index < count)[:, None], index.to(tl.int64)[:, None] * WIDTH + channel
        normed = normed_row(tl.load(x_ptr + row[:, None] * WIDTH + channel, inside), norm_ptr, eps)
        if values_ptr is not None:
            values = biased(tl.dot(normed, to_values), bias_ptr + WIDTH)
            tl.store(values_ptr + flat, values, inside)
        x = biased(tl.dot(normed, to_heads), bias_ptr)
        if cos_ptr is not None:
            position = index - quotient(index, per_length) * length
            x = steps.rotated(x, cos_ptr, sin_ptr, position, HEAD)
        x = steps.normed(x, HEAD, head_eps).to(x.dtype)
        out = x
        if scale_ptr is not None:
            out = steps.log_scaled(x, keys, tl.load(scale_ptr + channel // HEAD))
        if gate_in_ptr is not None:
            heads = tl.reshape(x, (ROWS * WIDTH // HEAD, HEAD))
            hidden = _activated(tl.dot(heads, gate_in), gate_in_bias_ptr)
            gate = biased(tl.dot(hidden, gate_out), gate_out_bias_ptr)
            out = steps.gated(out, tl.reshape(gate, x.shape))
        tl.store(out_ptr + flat, out, inside)


def queries(
    rows: Rows, norm: Norm, linear: Linear, how: Heads, gate: tuple[Linear, Linear] | None
) -> Tensor:
    out = _new_heads(rows)
    _project("gated queries" if gate else "queries", rows, norm, linear, how, gate, out, None)
    return out


def keys_and_values(rows: Rows, norm: Norm, linear: Linear, how: Heads) -> tuple[Tensor, Tensor]:
    keys, values = _new_heads(rows), _new_heads(rows)
    _project("keys", rows, norm, linear, how, None, keys, values)
    return keys, values


def _new_heads(rows: Rows) -> Tensor:
    return rows.tensor.new_empty((*rows.shape[:-1], WIDTH.value // HEAD.value, HEAD.value))


def _project(
    name: str,
    rows: Rows,
    norm: Norm,
    linear: Linear,
    how: Heads,
    gate: tuple[Linear, Linear] | None,
    out: Tensor,
    values: Tensor | None,
) -> None:
    (gate_in, gate_in_bias), (gate_out, gate_out_bias) = gate or ((None, None), (None, None))
    _launch(
        fused_projection, name, rows,
        norm_ptr=norm.weight, weight_ptr=linear.weight, bias_ptr=linear.bias, out_ptr=out,
        values_ptr=values, cos_ptr=how.cos, sin_ptr=how.sin, scale_ptr=how.head_scale,
        gate_in_ptr=gate_in, gate_in_bias_ptr=gate_in_bias,
        gate_out_ptr=gate_out, gate_out_bias_ptr=gate_out_bias,
        eps=norm.eps, head_eps=how.eps, keys=how.keys, length=rows.shape[-2],
    )  # fmt: skip


# x += attended @ out.T + out_bias;  x += gelu(norm(x) @ up.T + up_bias) @ down.T + down_bias
# x, attended: (rows, WIDTH);  out: (WIDTH, WIDTH);  up: (HIDDEN, WIDTH);  down: (WIDTH, HIDDEN)
@triton.jit(do_not_specialize=PLACE)
def fused_finish(
    x_ptr: Pointer, attended_ptr: Pointer, out_ptr: Pointer, out_bias_ptr: Pointer,
    norm_ptr: Pointer, up_ptr: Pointer, up_bias_ptr: Pointer, down_ptr: Pointer,
    down_bias_ptr: Pointer, eps: Number, count: Number, per_length: Number,
    per_inner: Number, step: Number, inner_jump: Number, outer_jump: Number, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    channels = tl.arange(0, WIDTH)
    out = weights(out_ptr, by_thread(WIDTH), channels, WIDTH)
    for tile in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        index, channel = tile * ROWS + tl.arange(0, ROWS), channels[None, :]
        row = locate(index, per_length, per_inner, step, inner_jump, outer_jump)
        inside, place = (index < count)[:, None], x_ptr + row[:, None] * WIDTH + channel
        attended = tl.load(attended_ptr + index.to(tl.int64)[:, None] * WIDTH + channel, inside)
        x = biased(tl.dot(attended, out), out_bias_ptr) + tl.load(place, inside)
        normed = normed_row(x, norm_ptr, eps)
        total = tl.zeros((ROWS, WIDTH), tl.float32)
        for start in range(0, HIDDEN, _HIDDEN_AT_ONCE):
            part = start + tl.arange(0, _HIDDEN_AT_ONCE)
            up = tl.dot(normed, weights(up_ptr, part, channels, WIDTH))
            hidden = _activated(up, up_bias_ptr + start)
            total = tl.dot(hidden, weights(down_ptr, by_thread(WIDTH), part, HIDDEN), total)
        tl.store(place, x + biased(total, down_bias_ptr), inside)


def finish_(
    rows: Rows, attended: Tensor, out: Linear, norm: Norm, up: Linear, down: Linear
) -> None:
    """Adds the attention's projection to the rows, and then their MLP."""
    _launch(
        fused_finish, "finish", rows,
        attended_ptr=attended, out_ptr=out.weight, out_bias_ptr=out.bias, norm_ptr=norm.weight,
        up_ptr=up.weight, up_bias_ptr=up.bias, down_ptr=down.weight, down_bias_ptr=down.bias,
        eps=norm.eps,
    )  # fmt: skip


def _launch(kernel: triton.JITFunction, name: str, rows: Rows, **arguments: object) -> None:
    each, warps, stages, programs = _LAUNCHES[name]
    launch(
        kernel, min(blocks(rows.total, each), programs * multiprocessors(rows.tensor.device)),
        x_ptr=rows.tensor, **arguments, **rows.place, ROWS=each, num_warps=warps, num_stages=stages,
    )  # fmt: skip
