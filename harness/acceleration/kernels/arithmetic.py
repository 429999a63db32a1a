"""The steps that the kernels share, each in the order and precision of its eager original."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language.extra import libdevice

Pointer: TypeAlias = tl.tensor
Number: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor
PART = tl.constexpr(64)
"""The model's norm gives a thread every 64th channel, so wider rows are taken in such parts."""


@triton.jit
def exp2(x: Tile) -> Tile:
    """The hardware's own, in one instruction."""
    return tl.inline_asm_elementwise(
        "ex2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
    )


@triton.jit
def reciprocal(x: Tile) -> Tile:
    """The hardware's own, in one instruction."""
    return tl.inline_asm_elementwise(
        "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
    )


@triton.jit
def spread(x: Tile, CHANNELS: tl.constexpr) -> Tile:
    """Gives each bit of a channel's number an axis, but one axis to the two lowest.

    A sum over one such axis has one order, whichever layout Triton chooses. The sums below keep
    their axes, since Triton would otherwise move every value between threads.
    """
    groups: tl.constexpr = x.shape[1] // CHANNELS
    parts: tl.constexpr = (CHANNELS + PART - 1) // PART
    shape: tl.constexpr = (x.shape[0], groups, parts, CHANNELS // parts // 32, 2, 2, 2, 4)
    return tl.reshape(x.to(tl.float32), shape)


@triton.jit
def _pick(x: Tile, PLACE: tl.constexpr) -> Tile:
    bits = tl.where(tl.arange(0, 4) == PLACE, x.to(tl.int32, bitcast=True), 0)
    return tl.sum(bits, 7, keep_dims=True).to(tl.float32, bitcast=True)


@triton.jit
def squares(x: Tile) -> Tile:
    """Of each four neighbours in a `spread` tensor, added in a chain."""
    total = _pick(x, 0) * _pick(x, 0)
    for place in tl.static_range(1, 4):
        total = tl.fma(_pick(x, place), _pick(x, place), total)
    return total


@triton.jit
def _sum(x: Tile, AXIS: tl.constexpr) -> Tile:
    return tl.sum(x, AXIS, keep_dims=True)


@triton.jit
def inverse_rms(sums: Tile, CHANNELS: tl.constexpr, eps: Number) -> Tile:
    """From the `squares` of a row's parts, added first to last."""
    if CHANNELS == 32:
        total = _sum(_sum(_sum(sums, 4), 5), 6)
    else:  # The model's kernel adds within a warp first, and then across its four warps.
        total = _sum(_sum(_sum(_sum(sums, 5), 6), 3), 4)
    return tl.rsqrt(total / CHANNELS + eps)


@triton.jit
def normed(x: Tile, CHANNELS: tl.constexpr, eps: Number) -> Tile:
    """Each group of up to two parts, in fp32."""
    tl.static_assert(CHANNELS <= 2 * PART)
    wide = spread(x, CHANNELS)
    return tl.reshape(wide * inverse_rms(_sum(squares(wide), 2), CHANNELS, eps), x.shape)


@triton.jit
def rotated(
    x: Tile, cos_ptr: Pointer, sin_ptr: Pointer, position: Tile, CHANNELS: tl.constexpr
) -> Tile:
    """The rotary embedding of each head, in its split-half layout."""
    halves = tl.reshape(x, (x.shape[0], x.shape[1] // CHANNELS, 2, CHANNELS // 2))
    low, high = tl.split(tl.permute(halves, (0, 1, 3, 2)))
    angle = position[:, None, None] * (CHANNELS // 2) + tl.arange(0, CHANNELS // 2)
    angle = tl.broadcast_to(angle, low.shape)
    cos, sin = tl.load(cos_ptr + angle), tl.load(sin_ptr + angle)
    turned = tl.join(low * cos - high * sin, high * cos + low * sin)
    return tl.reshape(tl.permute(turned, (0, 1, 3, 2)), x.shape)


@triton.jit
def log_scaled(query: Tile, keys: Number, head_scale: Tile) -> Tile:
    return query * libdevice.log(keys).to(query.dtype) * head_scale.to(query.dtype)


@triton.jit
def gated(query: Tile, gate: Tile) -> Tile:
    opening = _tanh(gate.to(tl.float32)).to(query.dtype)
    return query * (1.0 + opening.to(tl.float32)).to(query.dtype)


@triton.jit
def gelu(half: Tile) -> Tile:
    x = half.to(tl.float32)
    return (x * 0.5 * (1.0 + _erf(x * 0.7071067811865476))).to(half.dtype)


@triton.jit
def _erf(x: Tile) -> Tile:
    """With the coefficients of CUDA's `erff`. Triton brings an older one, whose tail differs."""
    square, size = x * x, tl.abs(x)
    near = tl.fma(8.48349446e-05, square, -0.000821309164)
    near = tl.fma(near, square, 0.00521348882)
    near = tl.fma(near, square, -0.0268687736)
    near = tl.fma(near, square, 0.112840049)
    near = tl.fma(near, square, -0.376126647)
    near = tl.fma(near, square, 0.128379151)
    far = tl.fma(0.000112198715, size, -0.00132752524)
    far = tl.fma(far, size, 0.00839653518)
    far = tl.fma(far, size, -0.0402465835)
    far = tl.fma(far, size, 0.159504309)
    far = tl.fma(far, size, 0.912917674)
    far = tl.fma(far, size, 0.629060030)
    far = 1.0 - exp2(-tl.fma(far, size, size))
    return tl.where(size >= 1.00295997, libdevice.copysign(far, x), tl.fma(near, x, x))


@triton.jit
def _tanh(x: Tile) -> Tile:
    """As CUDA's `tanhf`. Triton's gives the same values, but branches for each."""
    square, size = x * x, tl.abs(x)
    near = tl.fma(0.0157396831, square, -0.0523039624)
    near = tl.fma(near, square, 0.133152977)
    near = tl.fma(near, square, -0.333327681)
    near = tl.fma(tl.fma(near, square, 0.0), x, x)
    growth = exp2(size * 2.88539004) + 1.0
    far = tl.where(size >= 9.01091385, 1.0, tl.fma(reciprocal(growth), -2.0, 1.0))
    return tl.where(size >= 0.6, libdevice.copysign(far, x), near)
