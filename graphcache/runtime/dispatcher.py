"""Answers one call: eagerly, by a capture, or by a replay, as the policy says."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphcache.backends.base import Backend
from graphcache.collector import collection_paused
from graphcache.context import Scope, current
from graphcache.errors import (
    CHANGES_ARGUMENTS,
    HOOKS,
    SETS_ATTRIBUTES,
    UNSEEDED_DRAW,
    Declined,
    GraphCacheWarning,
    GuardFailed,
    Uncapturable,
    first_line,
)
from graphcache.key import Call
from graphcache.policy import TIMED_CALLS, Policy
from graphcache.runtime.entries import Entries, Entry
from graphcache.runtime.graph import Graph, PlainGraph
from graphcache.runtime.guarded_graph import GuardedGraph
from graphcache.runtime.weights import Weights
from graphcache.stats import Forecast, LayoutStats, State
from graphcache.tensors.pytree import same_result
from graphcache.tensors.torch_state import global_random_state
from graphcache.tracing import patches
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.tracer import Tracer
from graphcache.tracing.writes import WriteWatch

# A layout that runs eagerly looks at the weights only this often: `eval()` may mend it.
_RECHECK_CALLS = 16
# Each operator that is found to fail in a capture costs one more recording.
_MAX_APART = 4
_WEIGHTS_CHANGED = "a weight or an attribute was replaced, moved or cast"


@dataclass(frozen=True)
class Options:
    policy: Policy
    backend: Backend
    guarded: bool
    max_memory_share: float
    verify: int


class Dispatcher:
    def __init__(self, function: Callable[..., Any], weights: Weights, options: Options) -> None:
        self.entries = Entries(options.policy)
        self.replays = 0
        self._weights = weights
        self._function = function
        self._options = options
        self._apart: set[Any] = set()
        self._policy, self._backend = options.policy, options.backend

    def check_hooks(self, recheck: bool) -> None:
        """Before any replay starts. With `recheck`, sees if a module with hooks was swapped out."""
        if recheck and self._weights.has_hooks():
            self._weights_changed()
        if self._weights.has_hooks():
            raise Declined(HOOKS)

    def look_up(self, call: Call, scope: Scope) -> Entry:
        """Raises `Declined` if the weights rule a graph out."""
        self.entries.read_timings()
        self.entries.judge()
        entry = self.entries.find((call.key, self._weights.version))
        if entry is not None and not _needs_weights_check(entry):
            return entry
        if (
            entry is not None
            and entry.graph
            and entry.graph.is_pure
            and entry.stats.state is State.KEPT
        ):
            self._hold_pieces(entry, scope)
            entry.graph.launch(call)  # The device works while the host checks the weights.
        call.weights_checked = True
        if self._weights_changed():
            entry, call.launched = None, False
            scope.pieces.clear()
            self.check_hooks(recheck=False)
        if not self._weights.all_plain:
            raise Declined("a weight has no plain storage")
        if self._weights.devices - {call.device}:
            raise Declined("the weights are on another device than the inputs")
        if entry is None:
            stats = LayoutStats(call.describe(), self._options.guarded)
            entry = Entry(stats, call.device, self._backend.device_bytes(call.device))
            self.entries.add((call.key, self._weights.version), entry)
        return entry

    def serve(self, entry: Entry, call: Call, scope: Scope) -> Any:
        """`scope` comes with the hint, and is what caches nested in this call will see."""
        stats, totals = entry.stats, self.entries.totals
        budget = int(self._options.max_memory_share * entry.device_bytes)
        if stats.state is State.WATCHING:
            hint = scope.calls_left, scope.calls_seen, scope.hold, scope.repeats
            forecast = Forecast(entry.device_bytes, budget, *hint)
            state, reason = self._policy.consider(stats, totals, forecast)
            if state is State.TRIAL and not call.weights_checked and self._weights_changed():
                state, reason = State.DECLINED, _WEIGHTS_CHANGED
            entry.move(state, reason)
        self._hold_pieces(entry, scope)
        stats.calls += 1
        stats.hinted_calls += scope.calls_left is not None
        totals.eager_ms += stats.fastest.device_ms if stats.fastest else 0.0

        if entry.graph is not None:
            return self._replay(entry, entry.graph, call, scope)
        if stats.state is State.WATCHING:
            return self._time_eagerly(entry, call, scope)
        if (
            stats.state is State.TRIAL
            and call.inputs.read_only
            and not call.is_unchanged(deep=True)
        ):
            self._decline_side_effect(entry, CHANGES_ARGUMENTS)
        if stats.state is not State.TRIAL:
            return self._run_eagerly(entry, call)
        scope.captured = True
        try:
            if self._options.guarded:
                with collection_paused():  # It would search the growing tape again and again.
                    return self._record_and_capture(entry, call, budget, scope)
            return self._capture(entry, call, budget)
        finally:
            if entry.graph is None and stats.state is State.TRIAL:
                entry.move(State.DECLINED, "the call raised an error while it was captured")

    def _hold_pieces(self, entry: Entry, scope: Scope) -> None:
        timing = entry.stats.fastest or self.entries.totals.latest
        scope.hold = scope.hold or self._policy.hold_pieces(timing)

    def _weights_changed(self) -> bool:
        if changed := self._weights.refresh():
            self.entries.release_graphs(_WEIGHTS_CHANGED)
        return changed

    def _run_eagerly(self, entry: Entry, call: Call) -> Any:
        """An enclosing guarded call must know whether this one writes anything."""
        watch = current.watch
        if watch is None or entry.is_pure:
            return self._function(*call.args, **call.kwargs)
        if entry.has_side_effects:
            watch.report()
        queries = current.capture_queries
        with patches.watched(), intercepted(watch):
            result = self._function(*call.args, **call.kwargs)
        entry.is_pure = not (watch.wrote or watch.reads_data)
        hazard = watch.breaks_captures or current.capture_queries > queries
        entry.is_vetted = entry.is_pure and not hazard
        return result

    def _time_eagerly(self, entry: Entry, call: Call, scope: Scope) -> Any:
        probing = len(entry.stats.eager_ms) < TIMED_CALLS
        if probing:
            reserved = self._backend.reserved_bytes(call.device)
            random_state = global_random_state(call.device)
        stopwatch, was_pure = self._backend.stopwatch(call.device), entry.is_pure
        result = self._run_eagerly(entry, call)
        stopwatch.stop()
        # The one watch that proves it pure slows the host, and so hides a backlog. A first call
        # is slow anyway.
        if entry.is_pure == was_pure or not entry.stats.eager_ms:
            self.entries.time(entry, stopwatch, scope.pieces if self._options.guarded else ())
        if probing:
            grown = self._backend.reserved_bytes(call.device) - reserved
            entry.stats.eager_bytes = max(entry.stats.eager_bytes, grown)
            if global_random_state(call.device) != random_state:
                self._decline_side_effect(entry, UNSEEDED_DRAW)
            elif not call.is_unchanged():
                self._decline_side_effect(entry, CHANGES_ARGUMENTS)
            elif self._weights_changed():
                self._decline_side_effect(entry, SETS_ATTRIBUTES)
        return result

    def _decline_side_effect(self, entry: Entry, reason: str) -> None:
        entry.move(State.DECLINED, reason)
        entry.is_pure, entry.has_side_effects = False, True
        if current.watch is not None:
            current.watch.report()

    def _replay(self, entry: Entry, graph: Graph, call: Call, scope: Scope | None) -> Any:
        """Without a scope, it is a new graph's first replay, which uploads it and is not timed."""
        stats, every = entry.stats, self._options.verify
        if not graph.is_pure and current.watch is not None:
            current.watch.report()
        doubted = every > 0 and (self.replays + 1) % every == 0
        seeds = [generator.get_state() for generator in call.inputs.generators] if doubted else []
        timed = scope is not None and stats.state is State.TRIAL
        stopwatch = self._backend.stopwatch(call.device) if timed else None
        started = time.perf_counter()
        try:
            result = graph.replay(call)
        except GuardFailed:
            assert scope is not None
            self.entries.guard_failed(entry, _ms_since(started))
            scope.pieces.clear()
            return self._time_eagerly(entry, call, scope)
        if stopwatch is not None and scope is not None and not scope.captured:
            stopwatch.stop()
            self.entries.retime_pieces(entry, scope.pieces)
            self.entries.time(entry, stopwatch, None)
        stats.replays += 1
        self.replays += 1
        self.entries.totals.lost_ms -= stats.saving_ms
        return self._verify(entry, call, result, seeds) if doubted else result

    def _verify(self, entry: Entry, call: Call, replayed: Any, seeds: list[Any]) -> Any:
        for generator, seed in zip(call.inputs.generators, seeds, strict=True):
            generator.set_state(seed)
        result = self._run_eagerly(entry, call)
        entry.stats.verified += 1
        if not same_result(replayed, result, call.device.type):
            entry.move(State.DROPPED, "a replay differed from eager")
            warnings.warn(
                f"graphcache: a replay of {entry.stats.layout} differed from eager, so earlier "
                "ones may have too. This layout now runs eagerly. The function reads something "
                "that is neither an argument nor in its modules, or is not deterministic.",
                GraphCacheWarning,
                stacklevel=2,
            )
        return result

    def _capture(self, entry: Entry, call: Call, budget: int) -> Any:
        undo = self._weights.undoer()
        self._build(entry, call, budget, PlainGraph, (self._function, call, entry.is_vetted), 0.0)
        if self._weights_changed():  # To tensors that hold nothing yet, as a capture runs nothing.
            undo()
            self._decline_side_effect(entry, SETS_ATTRIBUTES)
        graph = entry.graph
        if isinstance(graph, PlainGraph) and not graph.is_pure and self._options.verify:
            entry.move(State.DECLINED, "writes to its weights, which verify= would do twice")
        elif isinstance(graph, PlainGraph) and graph.operators is not None:
            # Such a function may skip a host read when captured, and take a more general path.
            with intercepted(
                watch := WriteWatch(block=bool(current.watch and current.watch.blocks))
            ):
                result = self._function(*call.args, **call.kwargs)
            if watch.operators != graph.operators:
                entry.move(State.DECLINED, "takes another path when captured: give guarded=True")
            if watch.wrote and current.watch is not None:
                current.watch.report()
            if entry.graph is None or not graph.is_pure:
                return result
        if entry.graph is None:
            return self._run_eagerly(entry, call)
        return self._replay(entry, entry.graph, call, None)

    def _record_and_capture(self, entry: Entry, call: Call, budget: int, scope: Scope) -> Any:
        tracer = Tracer(call, self._weights.tensors, budget, self._apart)
        started = time.perf_counter()
        result = tracer.record(self._function)
        timing = entry.stats.fastest
        own_ms = _ms_since(started) - tracer.pieces_ms - tracer.waited_ms
        extra_ms = max(own_ms - (timing.own_ms if timing else tracer.eager_ms), 0.0)
        self.entries.retime_pieces(entry, scope.pieces)
        side_effect = SETS_ATTRIBUTES if self._weights_changed() else None
        refusal = (
            side_effect
            or tracer.refusal
            or self._policy.judge_recording(entry.stats, tracer.waited_ms)
        )
        if timing is None:
            self.entries.estimate(entry, tracer.eager_ms, tracer.waited_ms, scope.pieces)
        if refusal is None:
            recording = (tracer.tape, call, tracer.outputs, tracer.checks)
            self._build(entry, call, budget, GuardedGraph, recording, extra_ms)
            return result
        entry.move(State.DECLINED, refusal)
        self.entries.charge(entry, extra_ms)
        if refusal in (SETS_ATTRIBUTES, CHANGES_ARGUMENTS, UNSEEDED_DRAW):
            self._decline_side_effect(entry, refusal)
        return result

    def _build(
        self,
        entry: Entry,
        call: Call,
        budget: int,
        kind: type[PlainGraph | GuardedGraph],
        source: tuple[Any, ...],
        spent_ms: float,
    ) -> None:
        stopwatch = self._backend.stopwatch(call.device)
        graph, failure, culprit = None, None, None
        try:
            graph = kind(call, self._weights.tensors, self._backend)
            graph.capture(*source)
        except Declined as refusal:
            failure = str(refusal)
            culprit = refusal.operator if isinstance(refusal, Uncapturable) else None
        except Exception as error:
            failure = f"capture failed: {first_line(error)}"
        # Outside the handlers, whose tracebacks keep tensors of the pool alive.
        if failure is not None:
            entry.graph = graph
            entry.move(State.DECLINED, failure)
            if culprit is not None and culprit not in self._apart and len(self._apart) < _MAX_APART:
                self._apart.add(culprit)
                entry.move(State.WATCHING, f"to be recorded again, with {culprit} between graphs")
        elif graph is not None:
            entry.stats.steps_apart = graph.steps_apart
            entry.is_pure = graph.is_pure and kind is PlainGraph
            self.entries.admit(entry, graph, budget)
        stopwatch.stop()
        self.entries.charge(entry, spent_ms + stopwatch.host_ms)


def _needs_weights_check(entry: Entry) -> bool:
    """The check costs milliseconds, and a call that runs eagerly and unwatched needs none."""
    stats = entry.stats
    if stats.calls % _RECHECK_CALLS == 0 or (entry.is_pure and current.watch is not None):
        return True  # `train()` may have made it write.
    is_timed = stats.state is State.WATCHING and len(stats.eager_ms) >= TIMED_CALLS
    return not (entry.is_closed or (is_timed and current.watch is None))


def _ms_since(started: float) -> float:
    return 1000 * (time.perf_counter() - started)
