"""The modules that fused kernels may stand in for, and their weights, by a checkpoint's names.

Nothing here shows what a module computes. `fusion/recognition.py` does that.
"""

import contextlib
import copy
import inspect
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from graphcache.errors import first_line
from harness.acceleration.omissions import NotCovered

# At other widths the model's norm is torch's, which adds in another order.
_CHANNELS, _HEAD_CHANNELS = (128, 256, 512), (32, 64)
WAVES = 32


class Norm(NamedTuple):
    weight: Tensor
    eps: float


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor


class HeadSteps(NamedTuple):
    frequencies: Tensor | None
    """Of the rotary embedding, if there is one."""
    eps: float


class BlockKind(NamedTuple):
    """All that a block's kernels are compiled for."""

    channels: int
    heads: int
    hidden: int
    rotates: bool
    scales: bool
    gate_hidden: int


class Block(NamedTuple):
    """A transformer block's own weights, and no copies."""

    kind: BlockKind
    query_norm: Norm
    key_value_norm: Norm
    joint: Linear
    """The projections of queries, keys and values, in that order."""
    query_steps: HeadSteps
    key_steps: HeadSteps
    head_scale: Tensor | None
    gate: tuple[Linear, Linear] | None
    out: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear


class CellsKind(NamedTuple):
    channels: int
    group_size: int


class Cells(NamedTuple):
    kind: CellsKind
    gaps: Tensor
    """The weight that embeds which values are missing."""


def is_block(module: Module) -> bool:
    return {"attn", "mlp"} <= dict(module.named_children()).keys()


def is_cell_embedding(module: Module) -> bool:
    return "nan_lin" in dict(module.named_children())


def is_attention(module: Module) -> bool:
    """The module that calls torch's attention, or another backend's."""
    return isinstance(module, getattr(sys.modules.get("sdm.nn"), "SDPA", ()))


def head_sizes(root: Module) -> set[int]:
    return {cast(int, each.head_dim) for each in root.modules() if hasattr(each, "head_dim")}


def block_of(module: Any) -> Block:
    with _reading():
        attention = module.attn
        backend = getattr(attention.sdpa, "backend", None)
        if backend is not None and type(backend) is not type(backend.from_registry("torch")):
            raise NotCovered(f"its attention backend is {type(backend).__name__}")
        channels, head = attention.q_dim, attention.head_dim
        if channels not in _CHANNELS or head not in _HEAD_CHANNELS:
            raise NotCovered(f"no kernel covers {channels} channels in heads of {head}")
        if hasattr(module.query_norm, "bias"):
            raise NotCovered(f"no kernel covers a block with a {type(module.query_norm).__name__}")
        mlp_norm, up, _, down = module.mlp
        scaling, hidden = attention.query_scaling, up.out_features
        gate, gate_hidden = None, 0
        if hasattr(scaling, "gate"):
            first, _, second = scaling.gate
            gate_hidden = first.out_features
            gate = _linear(first, gate_hidden, head), _linear(second, head, gate_hidden)
        query_steps = _head_steps(attention.query_transform, head)
        key_steps = _head_steps(attention.key_transform, head)
        rotates = query_steps.frequencies is not None
        if rotates != (key_steps.frequencies is not None):
            raise NotCovered("it rotates its queries or its keys, but not both")
        heads, scales = channels // head, scaling is not None
        return Block(
            kind=BlockKind(channels, heads, hidden, rotates, scales, gate_hidden),
            query_norm=_norm(module.query_norm, channels),
            key_value_norm=_norm(module.key_value_norm, channels),
            joint=_linear(attention.qkv_lin, 3 * channels, channels),
            query_steps=query_steps,
            key_steps=key_steps,
            head_scale=_weight(scaling.head_scale, heads) if scales else None,
            gate=gate,
            out=_linear(attention.out_lin, channels, channels),
            mlp_norm=_norm(mlp_norm, channels),
            up=_linear(up, hidden, channels),
            down=_linear(down, channels, hidden),
        )


def cells_of(module: Any) -> Cells:
    with _reading():
        kind, waves = CellsKind(module.channels, module.group_size), module.num_frequencies
        if kind.channels not in _CHANNELS or waves != WAVES:
            raise NotCovered(f"no kernel covers {kind.channels} channels of {waves} waves")
        return Cells(kind, _weight(module.nan_lin.weight, *kind))


def call_block(block: Any) -> None:
    """The smallest call that reaches all of its layers."""
    tokens = torch.ones(2, 2, block.attn.q_dim)
    block(tokens, tokens)


def call_cells(embedding: Any) -> None:
    embedding(torch.ones(2, 2), torch.zeros(2, dtype=torch.bool), train_size=2)


def bare_copy(module: Module, stand_ins: type) -> Any:
    """A deep copy to experiment on, without hooks and without any attribute of that class."""
    memo: dict[int, Any] = {}
    for part in module.modules():
        for hooks in (part._forward_hooks, part._forward_pre_hooks):
            memo[id(hooks)] = type(hooks)()
        memo |= {id(each): None for each in vars(part).values() if isinstance(each, stand_ins)}
    with torch.inference_mode(False):
        made = copy.deepcopy(module, memo)
    for original, part in zip(module.modules(), made.modules(), strict=True):
        for name, value in vars(original).items():
            if isinstance(value, stand_ins):
                del vars(part)[name]
    return made


def chunk_method(probe: Module, call: Any) -> str:
    """The name of the innermost method that calls all of the module's layers.

    The methods around it cut the work into chunks. They stay the model's own, with any change.
    """
    stacks: list[list[tuple[str, Any]]] = []

    def note_stack(*_: Any) -> None:
        frame, stack = inspect.currentframe(), []
        while frame is not None:
            if frame.f_code.co_varnames[:1] == ("self",) and frame.f_locals["self"] is probe:
                stack.append((frame.f_code.co_name, frame))
            frame = frame.f_back
        stacks.append(stack[::-1])

    for layer in probe.children():
        layer.register_forward_pre_hook(note_stack)
    with failing_on_a_sample(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        call(probe.cpu().float())
    shared = [calls[0][0] for calls in zip(*stacks, strict=False) if len(set(calls)) == 1]
    if not shared:
        raise NotCovered("no one method calls its layers")
    return shared[-1]


@contextlib.contextmanager
def failing_on_a_sample() -> Iterator[None]:
    """Around a call of the model's own code, which may be anything on a branch."""
    try:
        yield
    except (NotCovered, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise NotCovered(f"its code fails on a sample ({first_line(error)})") from None


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:  # A layer is missing, or extra.
        raise NotCovered(f"it has other layers than expected ({first_line(error)})") from None


def _weight(weight: Any, *shape: int) -> Tensor:
    if type(weight) is not Parameter or weight.shape != shape or not weight.is_contiguous():
        raise NotCovered("one of its weights is missing, or of a shape or type of its own")
    return weight


def _linear(layer: Any, outputs: int, inputs: int) -> Linear:
    return Linear(_weight(layer.weight, outputs, inputs), _weight(layer.bias, outputs))


def _norm(norm: Any, channels: int) -> Norm:
    return Norm(_weight(norm.weight, channels), _eps(norm))


def _head_steps(transform: Any, head: int) -> HeadSteps:
    *rope, norm = transform
    return HeadSteps(_weight(rope[0].inv_freq, head // 2) if rope else None, _eps(norm))


def _eps(norm: Any) -> float:
    return torch.finfo(torch.float32).eps if norm.eps is None else float(norm.eps)
