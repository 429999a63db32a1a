"""The three stages around a block's attention, each in two depths of fusion."""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.acceleration.kernels import on_chip, pointwise, products
from harness.acceleration.kernels.pointwise import Heads
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.upstream.network import Block, BlockKind, HeadSteps, Linear, Norm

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


def has_plain_queries(kind: BlockKind) -> bool:
    return not (kind.rotates or kind.scales)


class _Layers(NamedTuple):
    """A block's linear layers in half precision, with flat weights."""

    query: Linear
    key_value: Linear
    out: Linear
    up: Linear
    down: Linear
    gate: tuple[Linear, Linear] | None


class Prepared:
    """What stays the same while a block's weights stay where they are. It holds no copy."""

    def __init__(self, own: Block) -> None:
        self.own = own
        layers = [own.joint, own.out, own.up, own.down, *(own.gate or ())]
        weights = [layer.weight.detach().view(-1) for layer in layers]
        biases = [layer.bias.detach() for layer in layers]
        self.flat = weights + biases
        self.sizes: list[int] = []
        for joint, *others in (map(Tensor.numel, weights), map(Tensor.numel, biases)):
            self.sizes += joint // 3, joint - joint // 3, *others  # The queries' part comes first.


class Stages:
    """For one call of a block. It reads the weights anew, and so sees every change to them."""

    def __init__(self, block: Prepared, half: torch.dtype, with_products: frozenset[str]) -> None:
        """`with_products` are the stages whose matrix products may be fused too."""
        self.own, self.kind, self.half = block.own, block.own.kind, half
        self._block, self._with_products = block, with_products
        self._rotations: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def queries(self, rows: Rows, keys: int) -> Tensor:
        norm, layers = _in_fp32(self.own.query_norm), self._layers
        scale = None if self.own.head_scale is None else _vector(self.own.head_scale)
        how = self._heads(self.own.query_steps, rows)
        scaled = how._replace(head_scale=scale, keys=float(keys))
        if self._takes_products("queries", rows):
            return products.queries(rows, norm, layers.query, scaled, layers.gate)
        projected = _linear(pointwise.norm(rows, *norm), layers.query)
        queries = pointwise.heads(projected, rows, how if layers.gate else scaled)
        del projected
        if layers.gate and scale is not None:
            hidden = F.gelu(_linear(queries.flatten(0, -2), layers.gate[0]))
            return pointwise.gate_(queries, _linear(hidden, layers.gate[1]), scale, scaled.keys)
        return queries

    def attends_on_chip(self, rows: Rows, key: Tensor, value: Tensor) -> bool:
        is_plain = has_plain_queries(self.kind)
        return (
            is_plain and self._takes_products("queries", rows) and on_chip.takes(rows, key, value)
        )

    def attended_on_chip(self, rows: Rows, key: Tensor, value: Tensor, flash: bool) -> Tensor:
        norm, eps = _in_fp32(self.own.query_norm), self.own.query_steps.eps
        return on_chip.attend(rows, norm, self._layers.query, eps, key, value, flash)

    def keys_and_values(self, rows: Rows) -> tuple[Tensor, Tensor]:
        norm, layer = _in_fp32(self.own.key_value_norm), self._layers.key_value
        how = self._heads(self.own.key_steps, rows)
        if self._takes_products("keys_and_values", rows):
            return products.keys_and_values(rows, norm, layer, how)
        keys, values = _linear(pointwise.norm(rows, *norm), layer).chunk(2, -1)
        return pointwise.heads(keys, rows, how), values.unflatten(-1, (self.kind.heads, -1))

    def finish(self, rows: Rows, attended: Tensor) -> None:
        """Adds the attention's projection to the rows in place, and then their MLP."""
        norm, layers = _in_fp32(self.own.mlp_norm), self._layers
        # torch rounds twice in a linear layer whose input is not contiguous.
        if self._takes_products("finish", rows) and attended.is_contiguous():
            products.finish_(rows, attended, layers.out, norm, layers.up, layers.down)
            return
        added = _linear(attended, layers.out).contiguous()
        hidden = _linear(pointwise.norm(rows, *norm, added=added), layers.up)
        del added
        hidden = F.gelu(hidden)
        pointwise.add_to(rows, _linear(hidden, layers.down))

    def _takes_products(self, stage: str, rows: Rows) -> bool:
        is_half = rows.tensor.dtype == self.half
        return stage in self._with_products and is_half and rows.total >= products.MIN_ROWS

    @functools.cached_property
    def _layers(self) -> _Layers:
        """Cast together: on a small table, a launch costs more than the cast of a layer."""
        parts = torch.cat(self._block.flat).to(self.half).split_with_sizes(self._block.sizes)
        query, key_value, out, up, down, *gate = map(Linear, parts, parts[len(parts) // 2 :])
        return _Layers(query, key_value, out, up, down, (gate[0], gate[1]) if gate else None)

    def _heads(self, steps: HeadSteps, rows: Rows) -> Heads:
        channels = self.kind.channels // self.kind.heads
        if steps.frequencies is None:
            return Heads(channels, None, None, steps.eps)
        length = rows.shape[-2]
        if (key := (id(steps.frequencies), length)) not in self._rotations:
            positions = torch.arange(length, device=rows.tensor.device, dtype=torch.float32)
            angles = torch.outer(positions, steps.frequencies)
            self._rotations[key] = angles.cos().to(self.half), angles.sin().to(self.half)
        return Heads(channels, *self._rotations[key], steps.eps)


def _linear(x: Tensor, layer: Linear) -> Tensor:
    return F.linear(x, layer.weight.view(-1, x.size(-1)), layer.bias)


def _in_fp32(norm: Norm) -> Norm:
    return Norm(_vector(norm.weight), norm.eps)


def _vector(weight: Tensor) -> Tensor:
    """In fp32 and aligned, or Triton would compile another kernel for it."""
    weight = weight if weight.dtype is torch.float32 else weight.float()
    return weight.clone() if weight.data_ptr() % 16 else weight
