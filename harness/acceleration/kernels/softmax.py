"""Attention's steps for one tile of keys, in the two arithmetics that torch's kernels have.

With s = q k^T and c = scale * log2(e), both take keys 128 at a time and keep, for each query, the
largest score so far (m), four running sums of p (l), and the unnormalised result (acc):

                    cuDNN on Hopper             FlashAttention-2
    tiles           first to last               last to first
    m               max(s) * c                  max(s)
    p               2^(s * c - m)               2^(s * c - m * c)
    a               2^(m_old - m)               2^((m_old - m) * c)
    l               fma(a, l, p0 + p1 + ...)    fma(l, a, p0) + p1 + ...
    acc             acc * a + half(p) v         the same
    the end         (l0 + l1) + (l2 + l3)       (l0 + l2) + (l1 + l3)
    1 / sum         approximate                 exact

Sum t takes keys 8n + 2t and 8n + 2t + 1, which is what a thread holds of a tensor core's result.
"""

import triton
import triton.language as tl

from harness.acceleration.kernels.arithmetic import Number, Tile, exp2, reciprocal

KEY_TILE = tl.constexpr(128)
_NONE, _LOWEST = tl.constexpr(float("-inf")), tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _halves(x: Tile) -> tuple[Tile, Tile]:
    rows: tl.constexpr = x.shape[0]
    return tl.split(tl.permute(tl.reshape(x, (rows, 4, 2, x.shape[2] // 2)), (0, 1, 3, 2)))


@triton.jit
def _chain(total: Tile, terms: Tile) -> Tile:
    """Adds the last axis's terms one by one, since the order of `tl.sum` is Triton's choice."""
    if terms.shape[2] == 2:
        first, second = tl.split(terms)
        if total is not None:
            first = total + first
        return first + second
    else:
        early, late = _halves(terms)
        return _chain(_chain(total, early), late)


@triton.jit
def _by_thread(p: Tile) -> Tile:
    rows: tl.constexpr = p.shape[0]
    keys: tl.constexpr = p.shape[1]
    apart = tl.permute(tl.reshape(p, (rows, keys // 8, 4, 2)), (0, 2, 1, 3))
    return tl.reshape(apart, (rows, 4, keys // 4))


@triton.jit
def _scores(query: Tile, key: Tile, present: Tile) -> Tile:
    scores = tl.dot(query, tl.trans(key))
    if present is not None:
        scores = tl.where(present[None, :], scores, _NONE)
    return scores


@triton.jit
def _powers(scores: Tile, top: Tile, c: Number, FLASH: tl.constexpr) -> Tile:
    if FLASH:
        top = tl.where(top == _NONE, 0.0, top * c)
    return exp2(scores * c - top[:, None])


@triton.jit
def _top(scores: Tile, c: Number, FLASH: tl.constexpr) -> Tile:
    top = tl.max(scores, 1)
    # Like FlashAttention, cuDNN gives no weight, and no NaN, where all scores are minus infinity.
    return top if FLASH else tl.maximum(top * c, _LOWEST)


@triton.jit
def no_tile(query: Tile, zero: Number) -> tuple[Tile, Tile, Tile]:
    """acc, m and l before any key. The compiler must not be able to tell that `zero` is zero."""
    rows: tl.constexpr = query.shape[0]
    # Unless acc starts as a product, ptxas makes each of the loop's products wait for the last.
    left = tl.zeros((rows, 16), query.dtype) + zero.to(tl.float32).to(query.dtype)
    right = tl.zeros((16, query.shape[1]), query.dtype) + zero.to(tl.float32).to(query.dtype)
    return tl.dot(left, right), tl.full((rows,), _NONE, tl.float32), tl.zeros((rows, 4), tl.float32)


@triton.jit
def first_tile(
    query: Tile, key: Tile, value: Tile, present: Tile, c: Number, FLASH: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """acc, m and l. A lone tile may be narrower than 128, as the keys left out would add zeros."""
    scores = _scores(query, key, present)
    top = _top(scores, c, FLASH)
    p = _powers(scores, top, c, FLASH)
    return tl.dot(p.to(value.dtype), value), top, _chain(None, _by_thread(p))


@triton.jit
def next_tile(
    acc: Tile, old_top: Tile, sums: Tile, query: Tile, key: Tile, value: Tile, present: Tile,
    c: Number, FLASH: tl.constexpr,
) -> tuple[Tile, Tile, Tile]:  # fmt: skip
    scores = _scores(query, key, present)
    top = tl.maximum(old_top, _top(scores, c, FLASH))
    p = _powers(scores, top, c, FLASH)
    if FLASH:
        factor = exp2((old_top - top) * c)[:, None]
        terms = _by_thread(p)
        carried = tl.fma(sums[:, :, None], factor[:, :, None], terms)
        sums = _chain(None, tl.where(tl.arange(0, terms.shape[2]) == 0, carried, terms))
    else:
        factor = exp2(old_top - top)[:, None]
        sums = tl.fma(factor, sums, _chain(None, _by_thread(p)))
    return tl.dot(p.to(value.dtype), value, acc * factor), top, sums


@triton.jit
def normalised(acc: Tile, sums: Tile, FLASH: tl.constexpr) -> Tile:
    pairs = tl.reshape(sums, (sums.shape[0], 2, 2))
    if FLASH:
        total = tl.sum(tl.sum(pairs, 1), 1)
        total = tl.where((total == 0.0) | (total != total), 1.0, total)
        inverse = tl.div_rn(tl.full(total.shape, 1.0, tl.float32), total)
    else:
        total = tl.sum(tl.sum(pairs, 2), 1)
        inverse = reciprocal(tl.where(total == 0.0, 1.0, total))
    return acc * inverse[:, None]
