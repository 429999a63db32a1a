"""Which of a network's modules are of a kind that the fused kernels cover.

Private names: the classes of KumoTabular's block and cell embedding, and the latter's `_forward`.
"""

from typing import Any, NamedTuple

import torch
from torch.nn import Module

from harness.acceleration.upstream import sources
from harness.acceleration.upstream.sources import Changed, NotCovered

_BLOCK = "sdm.models.kumo.tabular.block.KumoTabularTransformerBlock"
_CELLS = "sdm.models.kumo.tabular.cell_embedding.CellEmbedding"
_NORM, _ROPE = "sdm.nn.rms_norm.RMSNorm", "sdm.nn.rope.RotaryEmbedding"
_LINEAR, _GELU = "torch.nn.modules.linear.Linear", "torch.nn.modules.activation.GELU"
_SEQUENCE = "torch.nn.modules.container.Sequential"
_SCALINGS = {"sdm.nn.scaling.LogScale": "log", "sdm.nn.scaling.GatedLogScale": "gated"}
# At other widths the model's norm is torch's, which adds in another order.
_CHANNELS, _HEAD_CHANNELS = (128, 256, 512), (32, 64)


class BlockKind(NamedTuple):
    """All that a block's kernels are compiled for."""

    channels: int
    heads: int
    hidden: int
    rotates: bool
    scaling: str | None
    gate_hidden: int


class CellsKind(NamedTuple):
    channels: int
    group_size: int
    frequencies: int


def is_block(module: Module) -> bool:
    return any(kind.__name__ == "TransformerBlock" for kind in type(module).__mro__)


def is_cell_embedding(module: Module) -> bool:
    return any(kind.__name__ == "CellEmbedding" for kind in type(module).__mro__)


def block_kind(block: Any) -> BlockKind:
    _check_family(block, _BLOCK)
    sources.check(sources.BLOCK)
    attention = block.attn
    scaling = getattr(getattr(attention, "sdpa", None), "query_scaling", None)
    parts = dict(block.named_modules(remove_duplicate=False))
    rotates, scales = "attn.query_transform.1" in parts, _SCALINGS.get(_name(type(scaling)))
    expected = _parts(rotates, scales)
    for path in (*parts, *expected):
        if _name(type(parts.get(path))) != expected.get(path):
            raise Changed(f"its {path} is not the model's own")
    _check_untouched(block, "forward")
    channels, head = attention.q_dim, attention.head_dim
    if channels not in _CHANNELS or head not in _HEAD_CHANNELS or attention.kv_dim != channels:
        raise NotCovered(f"no kernel covers {channels} channels in heads of {head}")
    for path, part in parts.items():
        if not _has_usual_settings(part, head if "_transform." in path else channels, head):
            raise Changed(f"its {path} has other settings than the model's own")
    gate = scaling.gate[0].out_features if scaling and scales == "gated" else 0
    return BlockKind(channels, channels // head, block.mlp[1].out_features, rotates, scales, gate)


def cells_kind(embedding: Any) -> CellsKind:
    _check_family(embedding, _CELLS)
    sources.check(sources.CELLS)
    if "_forward" in vars(embedding) and not hasattr(embedding._forward, "is_fused"):
        raise Changed("its _forward is patched")
    kind = CellsKind(embedding.channels, embedding.group_size, embedding.num_frequencies)
    if kind.channels not in _CHANNELS or kind.frequencies != 32:
        raise NotCovered(f"no kernel covers {kind.channels} channels of {kind.frequencies} waves")
    return kind


def eps_of(norm: Any) -> float:
    return torch.finfo(torch.float32).eps if norm.eps is None else float(norm.eps)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _check_family(module: Module, name: str) -> None:
    names = [_name(kind) for kind in type(module).__mro__]
    if name not in names:
        raise NotCovered(f"no kernel covers a {type(module).__name__}")
    if names[0] != name:
        raise Changed(f"it is a subclass, {type(module).__name__}")


def _parts(rotates: bool, scaling: str | None) -> dict[str, str]:
    """Each module's class, by its path in the block."""
    parts = {"": _BLOCK, "query_norm": _NORM, "key_value_norm": _NORM}
    parts |= {"attn": "sdm.nn.attention.Attention", "attn.sdpa": "sdm.nn.attention.SDPA"}
    parts |= {"attn.qkv_lin": _LINEAR, "attn.out_lin": _LINEAR}
    chains = {"mlp": (_SEQUENCE, _NORM, _LINEAR, _GELU, _LINEAR)}
    for side in ("query", "key"):
        rotation = "sdm.models.kumo.tabular.block._RoPERMSNorm", _ROPE, _NORM
        chains[f"attn.{side}_transform"] = rotation if rotates else (_SEQUENCE, _NORM)  # type: ignore[assignment]
    if scaling:
        parts["attn.sdpa.query_scaling"] = next(k for k, v in _SCALINGS.items() if v == scaling)
    if scaling == "gated":
        chains["attn.sdpa.query_scaling.gate"] = _SEQUENCE, _LINEAR, _GELU, _LINEAR  # type: ignore[assignment]
    for path, (chain, *links) in chains.items():
        parts |= {path: chain, **{f"{path}.{i}": link for i, link in enumerate(links)}}
    return parts


def _check_untouched(root: Module, replaced: str) -> None:
    """The root's own hooks run around its `forward`, so around the fused one too."""
    for path, part in root.named_modules():
        if path and (part._forward_hooks or part._forward_pre_hooks):
            raise Changed(f"its {path} has a forward hook")
        patched = {"forward", "_forward"} & vars(part).keys()
        if not path and hasattr(vars(part).get(replaced), "is_fused"):
            patched.remove(replaced)
        if patched or part._compiled_call_impl is not None:
            raise Changed(f"its {path or 'forward'} is patched")
    if odd := [n for n, p in root.named_parameters() if type(p) is not torch.nn.Parameter]:
        raise Changed(f"its {odd[0]} is a tensor subclass")


def _has_usual_settings(part: Any, channels: int, head: int) -> bool:
    name = _name(type(part))
    if name == _NORM:
        return part.normalized_shape == (channels,) and (part.weight is None) == (channels == head)
    if name == _ROPE:
        return part.layout == "split_half" and part.rotary_channels == part.channels == head
    if name == _GELU:
        return bool(part.approximate == "none")
    return name != _LINEAR or part.bias is not None
