"""A block's queries and their attention in one kernel, for keys that fill just one tile.

The queries never cross memory. Taking in the output projection and the MLP too was slower on an
H100 (2.29 ms against 2.24 on 1.57 million rows), since the kernel then runs out of registers.
"""

import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels import arithmetic as steps
from harness.acceleration.kernels import products, softmax
from harness.acceleration.kernels.arithmetic import Number, Pointer
from harness.acceleration.kernels.attention import exponent_scale
from harness.acceleration.kernels.launch import launch
from harness.acceleration.kernels.products import HEAD, WIDTH
from harness.acceleration.kernels.rows import PLACE, Rows, blocks, locate
from harness.acceleration.kernels.softmax import KEY_TILE
from harness.acceleration.upstream.network import Linear, Norm

# The quickest of nine on an H100: 0.47 ms for a million rows, against 0.60 in two kernels.
_ROWS, _WARPS, _STAGES, _REGISTERS = 128, 8, 2, 128


# For each head:  q = norm(norm(x) @ weight.T + bias);  out = softmax(scale * q k^T) v
# x, out: (examples, length, WIDTH);  k, v: (examples, KEY_TILE, WIDTH);  weight: (WIDTH, WIDTH)
@triton.jit(do_not_specialize=["length", *PLACE])
def fused_query_attention(
    x_ptr: Pointer, norm_ptr: Pointer, weight_ptr: Pointer, bias_ptr: Pointer, k_ptr: Pointer,
    v_ptr: Pointer, out_ptr: Pointer, eps: Number, head_eps: Number, c: Number, length: Number,
    count: Number, per_length: Number, per_inner: Number, step: Number, inner_jump: Number,
    outer_jump: Number, ROWS: tl.constexpr, FLASH: tl.constexpr,
) -> None:  # fmt: skip
    tiles = tl.cdiv(length, ROWS)
    example = tl.program_id(0) // tiles
    position = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    index, inside = example * length + position, (position < length)[:, None]
    row = locate(index, per_length, per_inner, step, inner_jump, outer_jump)
    channels, in_head = tl.arange(0, WIDTH), tl.arange(0, HEAD)
    x = tl.load(x_ptr + row[:, None] * WIDTH + channels[None, :], inside)
    normed = products.normed_row(x, norm_ptr, eps)
    k_ptr += example.to(tl.int64) * KEY_TILE * WIDTH
    v_ptr += example.to(tl.int64) * KEY_TILE * WIDTH
    key_tile = tl.arange(0, KEY_TILE)[:, None] * WIDTH + in_head
    flat = index.to(tl.int64)[:, None] * WIDTH + in_head
    for head in range(0, WIDTH, HEAD):
        weights = products.weights(weight_ptr, products.by_thread(HEAD) + head, channels, WIDTH)
        query = products.biased(tl.dot(normed, weights), bias_ptr + head)
        query = steps.normed(query, HEAD, head_eps).to(query.dtype)
        key, value = tl.load(k_ptr + head + key_tile), tl.load(v_ptr + head + key_tile)
        acc, _, sums = softmax.first_tile(query, key, value, None, c, FLASH)
        tl.store(out_ptr + flat + head, softmax.normalised(acc, sums, FLASH).to(x.dtype), inside)


def takes(rows: Rows, key: Tensor, value: Tensor) -> bool:
    shape = *rows.shape[:-2], KEY_TILE.value, WIDTH.value // HEAD.value, HEAD.value
    return all(each.shape == shape and each.is_contiguous() for each in (key, value))


def attend(
    rows: Rows, norm: Norm, linear: Linear, head_eps: float, key: Tensor, value: Tensor, flash: bool
) -> Tensor:
    out, length = rows.tensor.new_empty(rows.shape), rows.shape[-2]
    launch(
        fused_query_attention, rows.total // length * blocks(length, _ROWS),
        x_ptr=rows.tensor, norm_ptr=norm.weight, weight_ptr=linear.weight, bias_ptr=linear.bias,
        k_ptr=key, v_ptr=value, out_ptr=out, eps=norm.eps, head_eps=head_eps,
        c=exponent_scale(HEAD.value**-0.5, flash), length=length, **rows.place,
        ROWS=_ROWS, FLASH=flash, num_warps=_WARPS, num_stages=_STAGES, maxnreg=_REGISTERS,
    )  # fmt: skip
    return out
