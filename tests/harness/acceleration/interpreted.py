"""Runs every kernel in Triton's interpreter, and prints its error against plain torch in fp64.

The interpreter is chosen when Triton is imported, so this has a process of its own.
"""

import itertools
import json
import math

import torch
import torch.nn.functional as F
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from harness.acceleration.comparison import noise
from harness.acceleration.kernels import activations, attention, cells, on_chip, pointwise, products
from harness.acceleration.kernels.pointwise import Heads
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.upstream.network import Linear, Norm

EPS = 1e-6
_seeds = iter(range(1000))


def stand_in_for_the_hardware():
    instructions = {"ex2": lambda x: tl.exp2(x), "rcp": lambda x: 1.0 / x}
    tl.inline_asm_elementwise = lambda code, _, args, *rest, **kw: instructions[code[:3]](*args)
    libdevice.log = lambda x: tl.log(tl.full((1,), 0.0, tl.float32) + x)
    libdevice.sin, libdevice.cos = (lambda x: tl.sin(x)), (lambda x: tl.cos(x))
    libdevice.copysign = lambda x, sign: tl.where(sign < 0, -tl.abs(x), tl.abs(x))
    products.multiprocessors = lambda device: 1
    torch.set_autocast_dtype("cuda", torch.float16)


def mend_the_interpreter():
    """Triton 3.6 reads a loop's bounds by a conversion that NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def mended(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = mended


def random(*shape, gain=1.0):
    return (gain * noise(shape, torch.device("cpu"), next(_seeds))).half()


def layer(outputs, inputs):
    return Linear(random(outputs, inputs, gain=inputs**-0.5), random(outputs))


def linear(x, weights):
    return F.linear(x.double(), weights.weight.double(), weights.bias.double())


def normed(x, weight=1.0):
    return F.rms_norm(x.double(), x.shape[-1:], eps=EPS) * weight


def tokens(channels=128):
    """Of two batch dimensions that no view can join, and 70 rows, which fill no tile."""
    return random(2, 7, 6, channels)[:, :, 1:].transpose(1, 2)


def head_steps(length, keys=77.0):
    angles = random(length, 16).double()
    return Heads(32, angles.cos().half(), angles.sin().half(), EPS, random(4).float(), keys)


def heads(projected, how):
    low, high = projected.double().unflatten(-1, (4, 32)).chunk(2, -1)
    cos, sin = how.cos[:, None], how.sin[:, None]
    return normed(torch.cat([low * cos - high * sin, high * cos + low * sin], -1))


def scaled(x, how):
    return x * math.log(how.keys) * how.head_scale[:, None]


def attended(query, key, value):
    return F.scaled_dot_product_attention(
        query.double(), key.double(), value.double(), enable_gqa=True
    )


def with_mlp(x, norm, up, down):
    return x + linear(F.gelu(linear(normed(x, norm.weight), up)), down)


def fused_activations():
    x = torch.linspace(-12, 12, 2048).half()
    return zip(activations.activations(x), (F.gelu(x.double()), 1 + x.double().tanh()), strict=True)


def fused_residual_norm():
    for channels in (128, 512):
        x, weight = tokens(channels), random(channels).float()
        added = random(*x.shape)
        total = x.double() + added
        yield pointwise.norm(Rows.of(x), weight, EPS, added), normed(total, weight)
        yield x, total


def fused_heads():
    x, how = random(2, 5, 7, 256), head_steps(7)
    found = pointwise.heads(x[..., :128], Rows.of(tokens()), how)
    yield found, scaled(heads(x[..., :128], how), how)


def fused_gate():
    query, gate, how = random(70, 4, 32), random(70, 4, 32), head_steps(1)
    expected = scaled(query.double(), how) * (1 + gate.double().tanh())
    yield pointwise.gate_(query, gate, how.head_scale, how.keys), expected


def fused_fourier_features():
    x, frequencies = random(2, 5, 7, 3).float(), random(2, 5, 3, 32).float()
    angles = x.double()[..., None] * frequencies[:, :, None]
    expected = torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)
    yield cells.fourier_features(x, frequencies, torch.half), expected


def fused_cell_sum():
    out, bias, gaps = tokens(), random(2, 5, 128), random(2, 7, 5, 128)
    for projected in (random(*out.shape), None):
        start = out if projected is None else projected
        expected = start.double() + bias[:, :, None] + gaps.transpose(1, 2)
        cells.sum_into(Rows.of(out), projected, bias, gaps)
        yield out, expected


def fused_projection():
    x, norm, how = tokens(), Norm(random(128).float(), EPS), head_steps(7)
    query, both, gate = layer(128, 128), layer(256, 128), (layer(64, 32), layer(32, 64))
    plain = heads(linear(normed(x, norm.weight), query), how)
    opening = linear(F.gelu(linear(plain, gate[0])), gate[1])
    yield products.queries(Rows.of(x), norm, query, how, None), scaled(plain, how)
    gated = products.queries(Rows.of(x), norm, query, how, gate)
    yield gated, scaled(plain, how) * (1 + opening.tanh())
    key, value = linear(normed(x, norm.weight), both).chunk(2, -1)
    found = products.keys_and_values(Rows.of(x), norm, both, how._replace(head_scale=None))
    yield from zip(found, (heads(key, how), value.unflatten(-1, (4, 32))), strict=True)


def fused_finish():
    x, norm = tokens(), Norm(random(128).float(), EPS)
    given, out, up, down = random(*x.shape), layer(128, 128), layer(256, 128), layer(128, 256)
    expected = with_mlp(x + linear(given, out), norm, up, down)
    products.finish_(Rows.of(x), given, out, norm, up, down)
    yield x, expected


def exact_attention():
    for channels, flash in itertools.product((32, 64), (False, True)):
        for most, tiling in attention.tilings(channels, flash).items():
            queries, keys = min(most[0] - 1, 70), min(most[1] - 1, 300)
            query = random(2, queries, 2, channels).transpose(1, 2)
            key, value = random(2, keys, 2, channels).transpose(1, 2).chunk(2, 1)
            out = torch.full_like(query, torch.nan)
            attention.attend(query, key, value, out, channels**-0.5, flash, tiling)
            yield out, attended(query, key, value)


def fused_query_attention():
    x, norm, weights = tokens(), Norm(random(128).float(), EPS), layer(128, 128)
    key, value = random(2, 2, 5, 128, 4, 32)
    query = normed(linear(normed(x, norm.weight), weights).unflatten(-1, (4, 32)))
    expected = attended(*(each.transpose(-3, -2) for each in (query, key, value)))
    for flash in (False, True):
        found = on_chip.attend(Rows.of(x), norm, weights, EPS, key, value, flash)
        yield found, expected.transpose(-3, -2).flatten(-2)


KERNELS = [
    fused_activations, fused_residual_norm, fused_heads, fused_gate, fused_fourier_features,
    fused_cell_sum, fused_projection, fused_finish, exact_attention, fused_query_attention,
]  # fmt: skip


def error(found, expected):
    """The largest, against the typical size of a value."""
    assert found.shape == expected.shape
    return float((found - expected).abs().max() / expected.square().mean().sqrt())


if __name__ == "__main__":
    stand_in_for_the_hardware()
    mend_the_interpreter()
    print(json.dumps({each.__name__: [error(*pair) for pair in each()] for each in KERNELS}))
