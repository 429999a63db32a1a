"""Answers one call: eagerly, by a capture, or by a replay, as the policy says."""

import time
from collections.abc import Callable
from typing import Any

from graphcache.backends.base import Backend
from graphcache.context import Scope
from graphcache.errors import CHANGES_ARGUMENTS, UNSEEDED_DRAW, Declined, GuardFailed, first_line
from graphcache.key import Call
from graphcache.policy import TIMED_CALLS, Trial
from graphcache.runtime.entries import Entries, Entry
from graphcache.runtime.graph import Graph, PlainGraph
from graphcache.runtime.guarded_graph import GuardedGraph
from graphcache.runtime.weights import Weights
from graphcache.stats import Forecast, LayoutStats, State
from graphcache.tensors.pytree import is_unchanged
from graphcache.tensors.torch_state import global_random_state
from graphcache.tracing.tracer import Tracer


class Dispatcher:
    def __init__(
        self,
        function: Callable[..., Any],
        weights: Weights,
        policy: Trial,
        backend: Backend,
        guarded: bool,
        max_memory_share: float,
    ) -> None:
        self.entries = Entries(policy)
        self.weights = weights
        self._function = function
        self._policy = policy
        self._backend = backend
        self._guarded = guarded
        self._max_memory_share = max_memory_share

    def begin(self, call: Call) -> None:
        """Raises `Declined` if the weights rule a graph out."""
        entry = self.entries.find((call.key, self.weights.version))
        if entry is not None and entry.graph is not None and entry.stats.state is State.KEPT:
            entry.graph.start_early(call)  # The device works while the host checks the weights.
        version = self.weights.version
        self.weights.refresh()
        if version != self.weights.version:
            call.launched = False
            self.entries.release_graphs("the weights were replaced, moved or cast")
        if self.weights.devices - {call.device}:
            raise Declined("the weights are on another device than the inputs")

    def serve(self, call: Call, scope: Scope) -> Any:
        """`scope` comes with the hint, and is what caches nested in this call will see."""
        entry = self._look_up(call)
        stats = entry.stats
        budget = int(self._max_memory_share * entry.device_bytes)
        if stats.state is State.WATCHING:
            outlook = Forecast(
                entry.device_bytes,
                budget,
                scope.calls_left,
                scope.calls_seen,
                scope.hold,
            )
            stats.state, stats.reason = self._policy.consider(stats, self.entries.ledger, outlook)
        timing = stats.fastest or self.entries.ledger.latest
        scope.hold = scope.hold or self._policy.hold_pieces(timing)
        stats.calls += 1
        stats.hinted_calls += scope.calls_left is not None
        self.entries.ledger.eager_ms += stats.fastest.device_ms if stats.fastest else 0.0

        if entry.graph is not None:
            return self._replay(entry, entry.graph, call, scope)
        if stats.state is State.WATCHING:
            return self._watch(entry, call, scope)
        if stats.state is not State.TRIAL:
            return self._function(*call.args, **call.kwargs)
        scope.captured = True
        try:
            if self._guarded:
                return self._record_and_capture(entry, call, budget, scope)
            return self._capture(entry, call, budget)
        finally:
            if entry.graph is None and stats.state is State.TRIAL:
                entry.close(State.DECLINED, "the call raised an error while it was captured")

    def _look_up(self, call: Call) -> Entry:
        self.entries.read_timings()
        self.entries.judge()
        key = call.key, self.weights.version
        entry = self.entries.find(key)
        if entry is None:
            stats = LayoutStats(call.describe(), self._guarded)
            entry = Entry(stats, call.device, self._backend.device_bytes(call.device))
            self.entries.add(key, entry)
        return entry

    def _watch(self, entry: Entry, call: Call, scope: Scope) -> Any:
        probing = len(entry.stats.eager_ms) < TIMED_CALLS
        if probing:
            reserved = self._backend.reserved_bytes(call.device)
            random_state = global_random_state(call.device)
        stopwatch = self._backend.stopwatch(call.device)
        result = self._function(*call.args, **call.kwargs)
        stopwatch.stop()
        self.entries.time(entry, stopwatch, scope.pieces if self._guarded else ())
        if probing:
            grown = self._backend.reserved_bytes(call.device) - reserved
            entry.stats.eager_bytes = max(entry.stats.eager_bytes, grown)
            if global_random_state(call.device) != random_state:
                entry.close(State.DECLINED, UNSEEDED_DRAW)
            elif not is_unchanged(
                (call.args, call.kwargs), call.inputs.skeleton, call.inputs.tensors
            ):
                entry.close(State.DECLINED, CHANGES_ARGUMENTS)
        return result

    def _replay(self, entry: Entry, graph: Graph, call: Call, scope: Scope) -> Any:
        stats = entry.stats
        timed = stats.state is State.TRIAL
        stopwatch = self._backend.stopwatch(call.device) if timed else None
        started = time.perf_counter()
        try:
            result = graph.replay(call)
        except GuardFailed:
            self.entries.guard_failed(entry, _ms_since(started))
            scope.pieces.clear()
            return self._watch(entry, call, scope)
        if stopwatch is not None and not scope.captured:
            stopwatch.stop()
            self.entries.time(entry, stopwatch, None)
        stats.replays += 1
        self.entries.ledger.lost_ms -= stats.saving_ms
        return result

    def _capture(self, entry: Entry, call: Call, budget: int) -> Any:
        self._build(entry, call, budget, PlainGraph, (self._function, call), 0.0)
        if entry.graph is None:
            return self._function(*call.args, **call.kwargs)
        entry.stats.replays += 1
        return entry.graph.replay(call)  # Untimed: the first replay uploads the graph.

    def _record_and_capture(self, entry: Entry, call: Call, budget: int, scope: Scope) -> Any:
        tracer = Tracer(call, self.weights.tensors(), budget)
        started = time.perf_counter()
        result = tracer.record(self._function)
        timing = entry.stats.fastest
        own_ms = _ms_since(started) - tracer.pieces_ms - tracer.waited_ms
        extra_ms = max(own_ms - (timing.own_ms if timing else 0.0), 0.0)
        if scope.pieces and len(entry.stats.eager_ms) < TIMED_CALLS:
            self.entries.retime_pieces(entry, scope.pieces)
        refusal = tracer.refusal or self._policy.judge_recording(entry.stats, tracer.waited_ms)
        if refusal is not None:
            entry.close(State.DECLINED, refusal)
            self._charge(entry, extra_ms)
        else:
            recording = (tracer.tape, call, result, tracer.checks)
            self._build(entry, call, budget, GuardedGraph, recording, extra_ms)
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
        graph, failure = None, None
        try:
            graph = kind(call, self.weights.tensors(), self._backend)
            graph.capture(*source)
        except Declined as refusal:
            failure = str(refusal)
        except Exception as error:
            failure = f"capture failed: {first_line(error)}"
        # Outside the handlers, whose tracebacks keep tensors of the pool alive.
        if failure is not None:
            entry.graph = graph
            entry.close(State.DECLINED, failure)
        elif graph is not None:
            self.entries.admit(entry, graph, budget)
        stopwatch.stop()
        self._charge(entry, spent_ms + stopwatch.host_ms)

    def _charge(self, entry: Entry, cost_ms: float) -> None:
        entry.stats.capture_ms = cost_ms
        self.entries.ledger.lost_ms += cost_ms
        if entry.stats.pool_bytes and (timing := entry.stats.fastest) and timing.own_ms:
            self.entries.ledger.cost_ratio = cost_ms / timing.own_ms


def _ms_since(started: float) -> float:
    return 1000 * (time.perf_counter() - started)
