"""Compares each kernel with the model's own steps, once in a process, and so compiles it.

Eager's order of summation is Triton's and cuBLAS's choice, which a card or a release may change.
"""

import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.acceleration.attention.check import torchs
from harness.acceleration.comparison import flaw, noise, once
from harness.acceleration.fusion import cells
from harness.acceleration.fusion.stages import STAGES, Prepared, Stages, has_product_kernels
from harness.acceleration.kernels import on_chip, products
from harness.acceleration.kernels.activations import activations, every_half
from harness.acceleration.kernels.pointwise import Heads
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.kernels.softmax import KEY_TILE
from harness.acceleration.upstream import network

# Another order of summation changes one value in some 30,000 in fp16, and in 200,000 in bf16.
_VALUES = 2**22
_LENGTH = 64
_EPS = 1e-6


@dataclass
class Verdict:
    refusal: str | None = None
    """Why the module must not be fused at all."""
    with_products: frozenset[str] = frozenset()
    left_out: dict[str, str] = field(default_factory=dict)
    """By kernel, why the stage runs with cuBLAS's products in its place."""


def of_block(probe: Any, device: torch.device, half: torch.dtype) -> Verdict:
    """`probe` is a copy of the block, whose weights this overwrites."""
    probe, verdict = with_wide_weights(probe), Verdict()
    own = network.block_of(probe)
    kind = own.kind
    many, few = _VALUES // (_LENGTH * kind.channels), products.MIN_ROWS // _LENGTH

    def stage_flaw(
        stage: str, fused: frozenset[str], examples: int, dtype: torch.dtype
    ) -> str | None:
        x = noise((_LENGTH, examples, kind.channels), device).to(dtype).transpose(0, 1)
        return flaw(
            functools.partial(both_ways, probe, Stages(Prepared(own), half, fused), stage, x)
        )

    for stage in STAGES:
        for dtype in (half, torch.float32):
            if found := stage_flaw(stage, frozenset(), many, dtype):
                return Verdict(f"the kernels for its {_words(stage)} {found}")
    wrong = _activation_flaw(device, half)
    if kind.gate_hidden and wrong.get("tanh"):
        return Verdict(f"the kernels for its gate {wrong['tanh']}")
    for stage in STAGES if has_product_kernels(kind, device) else ():
        has_gelu = stage == "finish" or (stage == "queries" and kind.gate_hidden > 0)
        flaws = (stage_flaw(stage, frozenset(STAGES), examples, half) for examples in (many, few))
        if said := (has_gelu and wrong.get("GELU")) or next(filter(None, flaws), None):
            verdict.left_out[f"fused products of the {_words(stage)}"] = f"they {said}"
        else:
            verdict.with_products |= {stage}
    return verdict


@once
def on_chip_flaw(device: torch.device, half: torch.dtype, flash: bool) -> str | None:
    """Against the queries' own kernel, which `of_block` has checked, and torch's attention."""
    width, head, keys = products.WIDTH.value, products.HEAD.value, KEY_TILE.value
    length = 200
    examples = _VALUES // (length * width)
    x = noise((length, examples, width), device).to(half).transpose(0, 1)
    key, value = (1.5 * noise((2, examples, keys, width // head, head), device, 1)).to(half)
    norm = network.Norm(noise((width,), device, 2), _EPS)
    weight = noise((width, width), device, 3) / width**0.5
    layer = network.Linear(weight.to(half), noise((width,), device, 4).to(half))
    rows = Rows.of(x)
    assert rows is not None

    def pairs() -> Iterator[tuple[Tensor, Tensor]]:
        query = products.queries(rows, norm, layer, Heads(head, None, None, _EPS), None)
        expected = torchs(*(each.transpose(1, 2) for each in (query, key, value)), flash=flash)
        found = on_chip.attend(rows, norm, layer, _EPS, key, value, flash)
        yield found, expected.transpose(1, 2).flatten(-2)

    return flaw(pairs)


def of_cells(probe: Any, method: str, device: torch.device, half: torch.dtype) -> Verdict:
    probe = with_wide_weights(probe)
    for tables in (1, 3):  # torch writes one table's product in place.
        x = 30 * noise((tables, 257, 11), device) ** 3
        if found := flaw(functools.partial(cells_both_ways, probe, method, x)):
            return Verdict(f"its kernels {found}")
    return Verdict()


def both_ways(
    block: Any, stages: Stages, stage: str, x: Tensor, keys: int = 77
) -> Iterator[tuple[Tensor, ...]]:
    """Pairs of a fused result and the model's own."""
    attention, rows = block.attn, Rows.of(x)
    assert rows is not None

    def heads(norm: Any, outputs: slice) -> Tensor:
        layer = attention.qkv_lin
        projected = F.linear(norm(x), layer.weight[outputs], layer.bias[outputs])
        return projected.unflatten(-1, (-1, attention.head_dim))

    if stage == "queries":
        own = attention.query_transform(heads(block.query_norm, slice(attention.q_dim)))
        if attention.query_scaling is not None:
            own = attention.query_scaling(own, key_len=keys)
        yield stages.queries(rows, keys), own
    elif stage == "keys_and_values":
        key, value = heads(block.key_value_norm, slice(attention.q_dim, None)).chunk(2, -2)
        own_pair = attention.key_transform(key), value
        yield from zip(stages.keys_and_values(rows), own_pair, strict=True)
    else:
        attended = x.flip(-1).to(stages.half).contiguous()
        own = attention.out_lin(attended) + x
        own = own + block.mlp(own)
        stages.finish(rows, attended)
        yield x, own


def cells_both_ways(embedding: Any, method: str, x: Tensor) -> Iterator[tuple[Tensor, ...]]:
    x = x.masked_fill(x.flip(-2) > 3, torch.nan)
    is_categorical = (torch.arange(x.size(-1), device=x.device) % 3 == 0).expand(*x.shape[:-2], -1)
    half = torch.get_autocast_dtype("cuda")
    found = x.new_zeros(2, *x.shape[:-1], x.size(-1) + 4, embedding.channels, dtype=half)
    options = {"categorical_mask": is_categorical, "train_size": x.size(-2)}
    embedding(x, out=found[0, ..., 4:, :], **options)
    signature = inspect.signature(getattr(embedding, method))

    def fused(*args: Any, **kwargs: Any) -> Tensor:
        return cells.plan(network.cells_of(embedding), signature.bind(*args, **kwargs).arguments)()

    setattr(embedding, method, fused)
    try:
        embedding(x, out=found[1, ..., 4:, :], **options)
    finally:
        delattr(embedding, method)
    yield found[1], found[0]


def with_wide_weights(probe: Any, gain: float = 2.0) -> Any:
    """Makes its activations spread as a trained model's do, whatever its weights were."""
    with torch.inference_mode(False):
        probe.float()
    with torch.inference_mode():
        for number, (name, weight) in enumerate(probe.named_parameters()):
            if not name.endswith("inv_freq"):
                scale = gain / weight.size(-1) ** 0.5 if weight.dim() > 1 else 1.0
                weight.copy_(scale * noise(weight.shape, weight.device, number + 1))
    return probe


@functools.cache
def _activation_flaw(device: torch.device, half: torch.dtype) -> dict[str, str | None]:
    x = every_half(half, device)
    return {
        "GELU": flaw(lambda: [(activations(x)[0], F.gelu(x))]),
        "tanh": flaw(lambda: [(activations(x)[1], 1 + x.tanh())]),
    }


def _words(stage: str) -> str:
    return {"finish": "output and MLP"}.get(stage, stage.replace("_", " "))
