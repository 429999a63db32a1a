"""A recorded call: a flat list of steps on numbered slots."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from graphcache.errors import GuardFailed, Uncapturable, first_line
from graphcache.tensors.layout import Layout, exact_copy
from graphcache.tensors.pytree import Skeleton
from graphcache.tensors.torch_state import TorchState, autocast_cache_off


class Slot(int):
    """Stands for a tensor in a step's arguments."""

    __slots__ = ()


class SlotList(list[Any]):
    """A list argument with slots in it."""


@dataclass(slots=True)
class Step:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    reads: list[Slot]
    outputs: Slot | list[Slot | None] | None
    writes: Sequence[int] = ()
    """The storages that it changes in place."""
    pinned: bool = False
    """Runs even if nothing reads its values, because the caller may have read their shapes."""
    frees: list[Slot] = field(default_factory=list)
    state: TorchState | None = None
    operator: Any = None

    def output_slots(self) -> list[Slot]:
        if isinstance(self.outputs, list):
            return [slot for slot in self.outputs if slot is not None]
        return [] if self.outputs is None else [self.outputs]


@dataclass(slots=True)
class Piece(Step):
    """A step that runs between graphs: an operator that cannot be captured, or a call to another
    cache, whose own graph so serves every caller."""

    seen_inputs: list[Tensor] = field(default_factory=list)
    seen_outputs: list[Tensor] = field(default_factory=list)


@dataclass
class Tape:
    state: TorchState
    """What the next step runs under."""
    steps: list[Step] = field(default_factory=list)
    storages: list[int | None] = field(default_factory=list)
    """For each slot, the memory that it shares with its views."""
    fixed: dict[Slot, Tensor] = field(default_factory=dict)
    """Constants and weights."""
    inputs: list[Slot | None] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    skeleton: Skeleton = ()
    flag: Slot | None = None
    """True while every guard so far holds. None before the first guard."""

    def new_slot(self, storage: int | None = None) -> Slot:
        self.storages.append(storage)
        return Slot(len(self.storages) - 1)

    def add(self, step: Step) -> None:
        step.state = self.state
        self.steps.append(step)

    def constant(self, tensor: Tensor) -> Slot:
        slot = self.new_slot()
        self.fixed[slot] = tensor
        return slot

    def emit(self, function: Callable[..., Any], *args: Any, storage: int | None = None) -> Slot:
        output = self.new_slot(storage)
        reads = [arg for arg in args if type(arg) is Slot]
        self.add(Step(function, args, {}, reads, output))
        return output

    def prune(self) -> None:
        """Drops the steps that neither the result nor a guard needs, and plans when to free."""
        needed = {*self.outputs, *([] if self.flag is None else [self.flag])}
        storages = {self.storages[slot] for slot in needed}
        lasting = {*needed, *self.fixed, *self.inputs}
        kept = []
        for step in reversed(self.steps):
            made = step.output_slots()
            if not step.pinned and needed.isdisjoint(made) and storages.isdisjoint(step.writes):
                continue
            kept.append(step)
            step.frees = [slot for slot in made if slot not in needed]
            for slot in step.reads:
                if slot not in needed:
                    needed.add(slot)
                    storages.add(self.storages[slot])
                    step.frees.append(slot)
            if type(step) is Piece:
                lasting.update(step.reads, made)
        self.steps = kept[::-1]
        for step in self.steps:
            step.frees = [slot for slot in step.frees if slot not in lasting]
        self.fixed = {slot: tensor for slot, tensor in self.fixed.items() if slot in needed}


def as_piece(step: Step, result: Any) -> Piece:
    """The operator's step, as a function from the tensors that it reads to those that it makes."""
    results = list(result) if isinstance(result, list | tuple) else [result]
    slots = step.outputs if isinstance(step.outputs, list) else [step.outputs]
    made = {slot: exact_copy(t) for slot, t in zip(slots, results, strict=True) if slot is not None}
    layouts = [Layout.of(tensor) for tensor in made.values()]
    outputs: list[Slot | None] = list(made)

    def call(*tensors: Tensor) -> list[Tensor]:
        values: Any = dict(zip(step.reads, tensors, strict=True))
        with autocast_cache_off():
            _run([step], values)
        found = [values[slot] for slot in outputs]
        if [Layout.of(tensor) for tensor in found] != layouts:
            raise GuardFailed(f"{step.operator} changed its result's layout")
        return found

    return Piece(
        call, step.reads, {}, step.reads, outputs, pinned=True, seen_outputs=[*made.values()]
    )


def run_steps(steps: Sequence[Step], values: list[Any]) -> None:
    with autocast_cache_off():
        for state, alike in itertools.groupby(steps, lambda step: step.state):
            assert state is not None
            with state.restored():
                _run(alike, values)


def _run(steps: Iterable[Step], values: list[Any]) -> None:
    for step in steps:
        args = [
            values[arg]
            if type(arg) is Slot
            else _fill(arg, values)
            if type(arg) is SlotList
            else arg
            for arg in step.args
        ]
        kwargs = (
            {name: _fill(arg, values) for name, arg in step.kwargs.items()} if step.kwargs else {}
        )
        try:
            result = step.function(*args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise Uncapturable(step.operator, f"capture failed: {first_line(error)}") from None
        if type(step.outputs) is Slot:
            values[step.outputs] = result
        elif isinstance(step.outputs, list):
            for slot, tensor in zip(step.outputs, result, strict=True):
                if slot is not None:
                    values[slot] = tensor
        for slot in step.frees:
            values[slot] = None


def _fill(arg: Any, values: list[Any]) -> Any:
    if type(arg) is SlotList:
        return [values[item] if type(item) is Slot else item for item in arg]
    return values[arg] if type(arg) is Slot else arg
