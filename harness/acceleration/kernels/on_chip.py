"""A block from its queries' norm to its MLP in one kernel, where all its keys fit one tile."""


import triton
import triton.language as tl

from harness.acceleration.kernels import arithmetic as steps
from harness.acceleration.kernels import products, softmax
from harness.acceleration.kernels.arithmetic import Number, Pointer
from harness.acceleration.kernels.products import HEAD, WIDTH
from harness.acceleration.kernels.rows import PLACE, locate


@triton.jit(do_not_specialize=["length", "keys", "tiles_each", *PLACE])
def fused_block(
    x_ptr: Pointer, q_ptr: Pointer, k_ptr: Pointer, v_ptr: Pointer, attended_ptr: Pointer,
    query_norm_ptr: Pointer, query_ptr: Pointer, query_bias_ptr: Pointer,
    out_ptr: Pointer, out_bias_ptr: Pointer, norm_ptr: Pointer, up_ptr: Pointer,
    up_bias_ptr: Pointer, down_ptr: Pointer, down_bias_ptr: Pointer,
    query_eps: Number, head_eps: Number, eps: Number, c: Number, length: Number, keys: Number,
    tiles_each: Number, count: Number, per_length: Number, per_inner: Number, step: Number,
    inner_jump: Number, outer_jump: Number,
    ROWS: tl.constexpr, KEYS: tl.constexpr, MASK: tl.constexpr, FLASH: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    programs = tl.cdiv(tl.cdiv(length, ROWS), tiles_each)
    example, first = tl.program_id(0) // programs, tl.program_id(0) % programs * tiles_each * ROWS
    channels, in_head, n = tl.arange(0, WIDTH), tl.arange(0, HEAD), tl.arange(0, KEYS)
    k_ptr += example.to(tl.int64) * keys * WIDTH
    v_ptr += example.to(tl.int64) * keys * WIDTH
    key_tile = n[:, None] * WIDTH + in_head
    present = n < keys if MASK else None
    for start in range(first, tl.minimum(first + tiles_each * ROWS, length), ROWS):
        position = start + tl.arange(0, ROWS)
        index, inside = example * length + position, (position < length)[:, None]
        place = (
            x_ptr
            + locate(index, per_length, per_inner, step, inner_jump, outer_jump)[:, None] * WIDTH
            + channels[None, :]
        )
        flat = index.to(tl.int64)[:, None] * WIDTH + in_head
        if q_ptr is None:
            normed = products.normed_row(tl.load(place, inside), query_norm_ptr, query_eps)
        total = tl.zeros((ROWS, WIDTH), tl.float32)
        for head in tl.range(0, WIDTH, HEAD, loop_unroll_factor=UNROLL):
            if q_ptr is None:
                weights = products.weights(
                    query_ptr, products.by_thread(HEAD) + head, channels, WIDTH
                )
                query = products.biased(tl.dot(normed, weights), query_bias_ptr + head)
                query = steps.normed(query, HEAD, head_eps).to(query.dtype)
            else:
                query = tl.load(q_ptr + flat + head, inside, 0.0)
            if MASK:
                key = tl.load(k_ptr + head + key_tile, present[:, None], 0.0)
                value = tl.load(v_ptr + head + key_tile, present[:, None], 0.0)
            else:
                key, value = tl.load(k_ptr + head + key_tile), tl.load(v_ptr + head + key_tile)
            acc, _, sums = softmax.first_tile(query, key, value, present, c, FLASH)
            attended = softmax.normalised(acc, sums, FLASH).to(query.dtype)
            if attended_ptr is None:
                to_out = products.weights(out_ptr, products.by_thread(WIDTH), head + in_head, WIDTH)
                total = tl.dot(attended, to_out, total)
            else:
                tl.store(attended_ptr + flat + head, attended, inside)
        if attended_ptr is None:
            x = products.biased(total, out_bias_ptr) + tl.load(place, inside)
            tl.store(
                place,
                products.with_mlp(x, norm_ptr, eps, up_ptr, up_bias_ptr, down_ptr, down_bias_ptr),
                inside,
            )
