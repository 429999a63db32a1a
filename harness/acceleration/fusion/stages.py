"""The three stages around a block's attention, each in two depths of fusion."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.acceleration.kernels import pointwise, products
from harness.acceleration.kernels.pointwise import Heads
from harness.acceleration.kernels.products import Linear
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.upstream.network import BlockKind, eps_of

STAGES = ("queries", "keys_and_values", "finish")
_HOPPER = (9, 0)


def has_product_kernels(kind: BlockKind, device: torch.device) -> bool:
    """cuBLAS chooses its kernels by the card, and their order is known on this one."""
    shape = kind.channels, kind.channels // kind.heads, kind.hidden
    return (
        shape == (products.WIDTH.value, products.HEAD.value, products.HIDDEN.value)
        and kind.gate_hidden in (0, products.GATE.value)
        and torch.cuda.get_device_capability(device) == _HOPPER
    )


class _Layers(NamedTuple):
    """A block's linear layers, flat, for the kernels that take in their products."""

    query: Linear
    key_value: Linear
    out: Linear
    up: Linear
    down: Linear
    gate: tuple[Linear, Linear] | None


@dataclass
class Stages:
    """For one call of a block. It reads the weights anew, and so sees every change to them."""

    block: Any
    kind: BlockKind
    half: torch.dtype
    with_products: frozenset[str]
    """The stages whose matrix products may be fused too."""
    _rotations: dict[tuple[int, int], tuple[Tensor, Tensor]] = field(default_factory=dict)

    def queries(self, rows: Rows, keys: int) -> Tensor:
        attention, norm = self.block.attn, _norm(self.block.query_norm)
        scaling = attention.sdpa.query_scaling
        scale = None if scaling is None else _vector(scaling.head_scale)
        how = self._heads(attention.query_transform, rows)
        scaled = how._replace(head_scale=scale, keys=float(max(keys, 1)))
        gate = scaling.gate if self.kind.scaling == "gated" else None
        if self._takes_products("queries", rows):
            return products.project(rows, norm, self._layers.query, scaled, self._layers.gate)[0]
        projected = F.linear(pointwise.norm(rows, *norm), *self._projection(0, 1))
        queries = pointwise.heads(projected, rows, how if gate else scaled)
        del projected
        if gate and scale is not None:
            return pointwise.gate_(queries, gate(queries), scale, scaled.keys)
        return queries

    def keys_and_values(self, rows: Rows) -> tuple[Tensor, Tensor]:
        norm = _norm(self.block.key_value_norm)
        how = self._heads(self.block.attn.key_transform, rows)
        if self._takes_products("keys_and_values", rows):
            keys, values = products.project(rows, norm, self._layers.key_value, how)
            return keys, values
        keys, values = F.linear(pointwise.norm(rows, *norm), *self._projection(1, 3)).chunk(2, -1)
        return pointwise.heads(keys, rows, how), values.unflatten(-1, (self.kind.heads, -1))

    def finish(self, rows: Rows, attended: Tensor) -> None:
        """Adds the attention's projection to the rows in place, and then their MLP."""
        out, (norm, up, gelu, down) = self.block.attn.out_lin, self.block.mlp
        # torch rounds twice in a linear layer whose input is not contiguous.
        if self._takes_products("finish", rows) and attended.is_contiguous():
            layers = self._layers
            products.finish_(rows, attended, layers.out, _norm(norm), layers.up, layers.down)
            return
        hidden = up(pointwise.norm(rows, *_norm(norm), added=out(attended).contiguous()))
        hidden = gelu(hidden)
        pointwise.add_to(rows, down(hidden))

    def _takes_products(self, stage: str, rows: Rows) -> bool:
        is_half = rows.tensor.dtype == self.half
        return stage in self.with_products and is_half and rows.total >= products.MIN_ROWS

    def _projection(self, start: int, stop: int) -> Linear:
        layer, channels = self.block.attn.qkv_lin, self.kind.channels
        outputs = slice(start * channels, stop * channels)
        return Linear(*(_vector(each[outputs], self.half) for each in (layer.weight, layer.bias)))

    @functools.cached_property
    def _layers(self) -> _Layers:
        """Cast together: on a small table, a launch costs more than the cast of a layer."""
        attention, (_, up, _, down) = self.block.attn, self.block.mlp
        layers = [attention.qkv_lin, attention.out_lin, up, down]
        if self.kind.scaling == "gated":
            layers += [*attention.sdpa.query_scaling.gate][::2]
        weights = [layer.weight.reshape(-1) for layer in layers]
        biases = [layer.bias for layer in layers]
        sizes: list[int] = []
        for joint, *others in (map(Tensor.numel, weights), map(Tensor.numel, biases)):
            sizes += joint // 3, joint - joint // 3, *others  # The queries' part comes first.
        parts = torch.cat(weights + biases).to(self.half).split_with_sizes(sizes)
        query, key_value, out, up, down, *gate = map(Linear, parts, parts[len(parts) // 2 :])
        return _Layers(query, key_value, out, up, down, (gate[0], gate[1]) if gate else None)

    def _heads(self, transform: Any, rows: Rows) -> Heads:
        *rope, norm = transform
        rotation = self._rotation(rope[0], rows.shape[-2]) if rope else (None, None)
        return Heads(self.kind.channels // self.kind.heads, rotation, eps_of(norm))

    def _rotation(self, rope: Any, length: int) -> tuple[Tensor, Tensor]:
        if (key := (id(rope), length)) not in self._rotations:
            positions = torch.arange(length, device=rope.inv_freq.device, dtype=torch.float32)
            angles = torch.outer(positions, rope.inv_freq)
            self._rotations[key] = angles.cos().to(self.half), angles.sin().to(self.half)
        return self._rotations[key]


def _norm(norm: Any) -> tuple[Tensor, float]:
    return _vector(norm.weight), eps_of(norm)


def _vector(weight: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Contiguous and aligned, or Triton would compile another kernel for it."""
    weight = weight.to(dtype).contiguous()
    return weight.clone() if weight.data_ptr() % 16 else weight
