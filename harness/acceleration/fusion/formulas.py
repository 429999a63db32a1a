"""What the fused kernels compute, in torch's own operators.

A module is fused only for calls in which its trace equals its formula's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.acceleration.fusion.trace import Trace
from harness.acceleration.upstream.network import Block, Cells, HeadSteps, Linear

MAX_ATTENTION_BATCH = 65_535
"""The model hands torch's attention no more examples at once."""
# The model's two steps that are not torch's, by `upstream.code.fingerprint`: the Triton kernel of
# its norm, and the operator that cuts a larger batch into attention calls.
NORM_KERNEL, ATTENTION_IN_CHUNKS = "5bf88e87d1f572de", "da8dda15e0916892"
_NORM_ROWS, _NORM_OPTIONS = 8, [("enable_fp_fusion", False), ("num_warps", 4)]


def block(
    trace: Trace,
    own: Block,
    query: Tensor,
    key_value: Tensor | tuple[Tensor, ...],
    keep: bool,
    out: Tensor | None,
) -> object:
    """x += out(attention(norm(x), norm(keys))), and then x += down(gelu(up(norm(x))))."""
    channels = own.kind.channels
    query_part, other_part = (
        Linear(own.joint.weight[outputs], own.joint.bias[outputs])
        for outputs in (slice(channels), slice(channels, None))
    )
    by_head = -1, channels // own.kind.heads
    if isinstance(key_value, Tensor):
        projected = F.linear(_norm(trace, key_value, *own.key_value_norm), *other_part)
        key, value = projected.unflatten(-1, by_head).chunk(2, -2)
        key = _normed_heads(trace, key, own.key_steps)
    else:
        key, value = key_value[:2]
    heads = F.linear(_norm(trace, query, *own.query_norm), *query_part).unflatten(-1, by_head)
    heads = _scaled(own, _normed_heads(trace, heads, own.query_steps), key.size(-3))
    attended = _attention(trace, heads, key, value).flatten(-2)
    x = torch.add(F.linear(attended, *own.out), query, out=out)
    hidden = F.gelu(F.linear(_norm(trace, x, *own.mlp_norm), *own.up))
    x = torch.add(x, F.linear(hidden, *own.down), out=out)
    return (x, (key, value, None)) if keep else x


def cells(
    own: Cells, x: Tensor, freq: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, out: Tensor
) -> Tensor:
    """[sin(x f), cos(x f)] @ weight + bias + gaps(isnan(x)), with the mean in place of a NaN."""
    missing = x.isnan()
    by_column = torch.where(missing, mean, x).transpose(-3, -2).unsqueeze(-1)
    waves = freq.size(-1)
    angles = x.new_empty((*by_column.shape[:-1], waves))
    torch.mul(by_column, freq.transpose(-4, -3), out=angles)
    features = weight.new_empty((*angles.shape[:-1], 2 * waves))
    for half, wave in zip(features.chunk(2, -1), (torch.sin, torch.cos), strict=True):
        wave(angles.transpose(-4, -3), out=half.transpose(-4, -3))
    torch.matmul(features.flatten(-2), cell_matrices(weight), out=out.transpose(-3, -2))
    return out.add_(bias).add_(F.linear(missing.to(out.dtype), own.gaps))


def cell_matrices(weight: Tensor) -> Tensor:
    """(..., 1, columns, group, channels, waves) to (..., columns, group * waves, channels)."""
    return weight.transpose(-3, -2).flatten(-2).squeeze(-4).mT


def _norm(
    trace: Trace, x: Tensor, weight: Tensor | None, eps: float, frequencies: Tensor | None = None
) -> Tensor:
    rotation: list[Tensor | None] = [None, None]
    length = heads = 1
    if frequencies is not None:
        length, heads = x.shape[-3:-1]
        angles = torch.arange(length, device=x.device, dtype=torch.float32)[:, None] * frequencies
        rotation = [angles.cos().to(x.dtype), angles.sin().to(x.dtype)]
    x = x.contiguous()
    out = torch.empty_like(x, dtype=torch.get_autocast_dtype(x.device.type))
    rows = x.numel() // x.size(-1)
    numbers = rows, length, heads, x.size(-1), eps, _NORM_ROWS
    grid = (-(-rows // _NORM_ROWS),)
    trace.foreign(NORM_KERNEL, [x, weight, *rotation, out, *numbers, grid, _NORM_OPTIONS], out)
    return out


def _normed_heads(trace: Trace, heads: Tensor, steps: HeadSteps) -> Tensor:
    return _norm(trace, heads, None, steps.eps, steps.frequencies)


def _scaled(own: Block, heads: Tensor, keys: int) -> Tensor:
    if own.head_scale is None:
        return heads
    logarithm = heads.new_full((), keys, dtype=torch.float32).clamp(min=1.0).log()
    scaled = heads * logarithm.to(heads.dtype) * own.head_scale.to(heads.dtype)[:, None]
    if own.gate is None:
        return scaled
    hidden = F.gelu(F.linear(heads.flatten(0, -2), *own.gate[0]))
    return scaled * (1 + F.linear(hidden, *own.gate[1]).view_as(heads).tanh())


def _attention(trace: Trace, *tensors: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(*(each.shape[:-3] for each in tensors))
    query, key, value = (flat_batch(each, batch).transpose(1, 2) for each in tensors)
    grouped = query.size(1) != key.size(1)
    if query.size(0) <= MAX_ATTENTION_BATCH:
        attended = F.scaled_dot_product_attention(query, key, value, enable_gqa=grouped)
        attended = attended.transpose(1, 2)
    else:
        attended = query.new_empty(query.transpose(1, 2).shape)
        arguments = query, key, value, None, 0.0, grouped, False, None
        trace.foreign(ATTENTION_IN_CHUNKS, arguments, attended)
    return attended.view(*batch, *attended.shape[1:])


def flat_batch(heads: Tensor, batch: tuple[int, ...]) -> Tensor:
    """(..., length, heads, channels) with one batch dimension."""
    if heads.dim() != len(batch) + 3 or heads.shape[:-3] != batch:
        heads = heads.expand(*batch, -1, -1, -1)
    return heads.reshape(-1, *heads.shape[-3:])
