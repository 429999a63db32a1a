"""One method of one module, which replays if it is the outermost one that can."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from graphcache import GraphCache, unwatched
from graphcache.context import current
from graphcache.errors import TOO_LARGE, Declined
from graphcache.tensors.pytree import Flattened
from graphcache.tracing import patches
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.ops import Kind, describe
from graphcache.tracing.writes import WriteWatch
from harness.acceleration.attention.shared import SharedAttention
from harness.acceleration.omissions import Omissions
from harness.acceleration.stand_in import StandIn

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
# A module may fill a table of its own once, such as a rotary embedding's.
_REFUSALS_TO_GIVE_UP = 2
_MAX_GROUPS = 256
# One for each estimator of an ensemble. Further calls under one hint are later predictions'.
_MAX_CALLS_A_PREDICTION = 8


class _Thread(threading.local):
    inside_a_part = False


_thread = _Thread()


class Hint(NamedTuple):
    calls: int
    group: Hashable


@unwatched
@dataclass
class Common:
    """What all parts of one handle go by."""

    options: dict[str, Any]
    """For their caches."""
    device_type: str
    omissions: Omissions
    attention: SharedAttention | None
    hint: Hint | None = None


@unwatched
@dataclass
class Habits:
    """What a watched call has shown of a method."""

    reads_data: bool = False
    """Or copies some from the host. Only a guarded cache can replay either."""
    attends: bool | None = None
    """None during that call."""
    modules: list[Module] = field(default_factory=list)
    """Those among its arguments. They reach a cache by their place in this list."""


class _Given(NamedTuple):
    place: int


class Part(StandIn):
    def __init__(
        self, name: str, module: Module, method: str, weighted: Module, common: Common
    ) -> None:
        """`weighted` is the module whose first weight tells the model's device."""
        super().__init__(name, module, method)
        self.has_parts = False
        self.network: object = None
        self.habits: Habits | None = None
        self.cache: GraphCache | None = None
        self._weighted, self._common = weighted, common
        self.clear()

    @property
    def __wrapped__(self) -> Any:
        """Callers may read its signature."""
        return getattr(type(self.module), self.method).__get__(self.module)

    def clear(self) -> None:
        if self.cache is not None:
            self.cache.clear()
        self.calls = self.attention_calls = self._refusals = 0
        self._calls_since_hint = self._calls_under_last_hint = 0
        self.in_the_way: str | None = None
        """Why it has left replay to the parts inside it."""
        self._hint: Hint | None = None
        self._groups_seen: deque[Hashable] = deque(maxlen=_MAX_GROUPS)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _thread.inside_a_part or not self._serves():
            return self.own(*args, **kwargs)
        self.calls += 1
        if self.calls == 1:
            self._check_arguments(args, kwargs)
        if self.in_the_way and self.has_parts:
            return self.own(*args, **kwargs)
        attention = self._common.attention
        served = attention.calls if attention else 0
        _thread.inside_a_part = True
        try:
            return self._answer(args, kwargs)
        finally:
            _thread.inside_a_part = False
            self.attention_calls += attention.calls - served if attention else 0

    def _serves(self) -> bool:
        if torch.is_grad_enabled():
            return False
        weight = next(self._weighted.parameters(), None)
        return weight is None or weight.device.type == self._common.device_type

    def _answer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.habits is None:
            return self._watch(args, kwargs)
        if self.in_the_way:
            return _runner(self.module, self.method, self.habits, self._common)(args, kwargs)
        assert self.cache is not None
        self._pass_hint_on(self.cache)
        result = self.cache(*_swap(args, kwargs, functools.partial(_token, self.habits.modules)))
        if self.cache.refusals or self.cache.overflowed:
            self._on_refusal(self.cache)
        return result

    def _check_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """So that the parts inside may start on this very call."""
        try:
            plain = _swap(args, kwargs, functools.partial(_token, _modules_among(args, kwargs)))
            Flattened(plain, self._common.device_type)
        except Declined as refusal:
            self._give_up(f"it takes {refusal}")

    def _watch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        habits = Habits(modules=_modules_among(args, kwargs))
        run = _runner(self.module, self.method, habits, self._common)
        attention, watch, reads = self._common.attention, WriteWatch(), current.host_reads
        served = attention.calls if attention else 0
        with patches.watched(), intercepted(watch):
            result = run(args, kwargs)
        has_literals = any(describe(op).kind is Kind.HOST_CONSTANT for op in watch.operators)
        habits.reads_data = watch.reads_data or has_literals or current.host_reads > reads
        habits.attends = _ATTENTION in watch.operators or bool(
            attention and attention.calls > served
        )
        self._start_cache(habits)
        return result

    def _start_cache(self, habits: Habits) -> None:
        self.habits = habits
        self.cache = GraphCache(
            _runner(self.module, self.method, habits, self._common),
            guarded=habits.reads_data,
            modules=[self.module, *habits.modules],
            **self._common.options,
        )

    def _pass_hint_on(self, cache: GraphCache) -> None:
        """One prediction may call it several times, each with a layout of its own."""
        if (hint := self._common.hint) is not self._hint:
            self._calls_under_last_hint = self._calls_since_hint
            self._hint, self._calls_since_hint = hint, 0
        if hint is not None:
            place = self._calls_since_hint
            # The last announced prediction's later calls must not pass for unannounced ones.
            is_announced = hint.calls > 0 and place < self._calls_under_last_hint
            group = hint.group, min(place, _MAX_CALLS_A_PREDICTION - 1)
            cache.expect(max(hint.calls - place, int(is_announced)), group)
            self._calls_since_hint += 1
            if hint.group is not None and group not in self._groups_seen:
                self._groups_seen.append(group)
                cache.expect_repeats()  # Once, since a group's layouts may yet all differ.

    def _on_refusal(self, cache: GraphCache) -> None:
        if cache.replays:  # Its other layouts keep their graphs.
            return
        assert self.habits is not None
        reason = min(cache.refusals, default=TOO_LARGE)
        self._refusals += 1
        cache.clear()
        if reason == TOO_LARGE or self._refusals >= _REFUSALS_TO_GIVE_UP:
            self._give_up(reason)
        elif reason.startswith("capture failed") and not self.habits.reads_data:
            self.habits.reads_data = True
            self._start_cache(self.habits)

    def _give_up(self, reason: str) -> None:
        self.in_the_way = reason
        if not self.has_parts and any(True for _ in self.module.parameters()):
            self._common.omissions.note(f"the replay of {self.name}", reason)


def _runner(module: Module, name: str, habits: Habits, common: Common) -> Callable[..., Any]:
    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = _swap(args, kwargs, functools.partial(_module, habits.modules))
        method = getattr(type(module), name)
        if habits.attends is False or not common.attention:
            return method(module, *args, **kwargs)
        with common.attention.in_place_of_torchs(common.device_type, quiet=not habits.attends):
            return method(module, *args, **kwargs)

    return run


def _module(modules: list[Module], value: Any) -> Any:
    return modules[value.place] if type(value) is _Given else value


def _modules_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Module]:
    return [each for each in (*args, *kwargs.values()) if isinstance(each, Module)]


def _token(modules: list[Module], value: Any) -> Any:
    is_known = isinstance(value, Module) and value in modules
    return _Given(modules.index(value)) if is_known else value


def _swap(
    args: tuple[Any, ...], kwargs: dict[str, Any], swap: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map(swap, args)), {name: swap(value) for name, value in kwargs.items()}
