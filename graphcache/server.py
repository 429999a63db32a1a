"""Answers one call: eagerly, by a capture, or by a replay, as the policy says."""

import time
from collections.abc import Callable
from typing import Any

from graphcache.backend import Backend
from graphcache.book import Book, Entry
from graphcache.call import Call
from graphcache.errors import CHANGES_ARGUMENTS, UNSEEDED_DRAW, Declined, GuardFailed, first_line
from graphcache.graph import Graph, PlainGraph
from graphcache.guarded import GuardedGraph
from graphcache.history import LayoutStats, Outlook, State
from graphcache.nesting import Enclosure
from graphcache.policy import TIMED_CALLS, Trial
from graphcache.recorder import Recorder
from graphcache.settings import global_random_state
from graphcache.structure import is_unchanged
from graphcache.weights import Weights


class Server:
    def __init__(
        self,
        function: Callable[..., Any],
        weights: Weights,
        policy: Trial,
        backend: Backend,
        guarded: bool,
        max_memory_share: float,
    ) -> None:
        self.book = Book(policy)
        self.weights = weights
        self._function = function
        self._policy = policy
        self._backend = backend
        self._guarded = guarded
        self._max_memory_share = max_memory_share

    def begin(self, call: Call) -> None:
        """Raises `Declined` if the weights rule a graph out."""
        entry = self.book.find((call.key, self.weights.version))
        if entry is not None and entry.graph is not None and entry.stats.state is State.KEPT:
            entry.graph.start_early(call)  # The device works while the host checks the weights.
        version = self.weights.version
        self.weights.refresh()
        if version != self.weights.version:
            call.launched = False
            self.book.release_graphs("the weights were replaced, moved or cast")
        if self.weights.devices - {call.device}:
            raise Declined("the weights are on another device than the inputs")

    def serve(self, call: Call, enclosure: Enclosure) -> Any:
        """`enclosure` comes with the hint, and is what caches nested in this call will see."""
        entry = self._look_up(call)
        stats = entry.stats
        budget = int(self._max_memory_share * entry.device_bytes)
        if stats.state is State.WATCHING:
            outlook = Outlook(
                entry.device_bytes,
                budget,
                enclosure.calls_left,
                enclosure.calls_seen,
                enclosure.hold,
            )
            stats.state, stats.reason = self._policy.consider(stats, self.book.ledger, outlook)
        timing = stats.fastest or self.book.ledger.latest
        enclosure.hold = enclosure.hold or self._policy.hold_pieces(timing)
        stats.calls += 1
        stats.hinted_calls += enclosure.calls_left is not None
        self.book.ledger.eager_ms += stats.fastest.device_ms if stats.fastest else 0.0

        if entry.graph is not None:
            return self._replay(entry, entry.graph, call, enclosure)
        if stats.state is State.WATCHING:
            return self._watch(entry, call, enclosure)
        if stats.state is not State.TRIAL:
            return self._function(*call.args, **call.kwargs)
        enclosure.captured = True
        try:
            if self._guarded:
                return self._record_and_capture(entry, call, budget, enclosure)
            return self._capture(entry, call, budget)
        finally:
            if entry.graph is None and stats.state is State.TRIAL:
                entry.close(State.DECLINED, "the call raised an error while it was captured")

    def _look_up(self, call: Call) -> Entry:
        self.book.read_timings()
        self.book.judge()
        key = call.key, self.weights.version
        entry = self.book.find(key)
        if entry is None:
            stats = LayoutStats(call.describe(), self._guarded)
            entry = Entry(stats, call.device, self._backend.device_bytes(call.device))
            self.book.add(key, entry)
        return entry

    def _watch(self, entry: Entry, call: Call, enclosure: Enclosure) -> Any:
        probing = len(entry.stats.eager_ms) < TIMED_CALLS
        if probing:
            reserved = self._backend.reserved_bytes(call.device)
            random_state = global_random_state(call.device)
        stopwatch = self._backend.stopwatch(call.device)
        result = self._function(*call.args, **call.kwargs)
        stopwatch.stop()
        self.book.time(entry, stopwatch, enclosure.pieces if self._guarded else ())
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

    def _replay(self, entry: Entry, graph: Graph, call: Call, enclosure: Enclosure) -> Any:
        stats = entry.stats
        timed = stats.state is State.TRIAL
        stopwatch = self._backend.stopwatch(call.device) if timed else None
        started = time.perf_counter()
        try:
            result = graph.replay(call)
        except GuardFailed:
            self.book.guard_failed(entry, _ms_since(started))
            enclosure.pieces.clear()
            return self._watch(entry, call, enclosure)
        if stopwatch is not None and not enclosure.captured:
            stopwatch.stop()
            self.book.time(entry, stopwatch, None)
        stats.replays += 1
        self.book.ledger.lost_ms -= stats.saving_ms
        return result

    def _capture(self, entry: Entry, call: Call, budget: int) -> Any:
        self._build(entry, call, budget, PlainGraph, (self._function, call), 0.0)
        if entry.graph is None:
            return self._function(*call.args, **call.kwargs)
        entry.stats.replays += 1
        return entry.graph.replay(call)  # Untimed: the first replay uploads the graph.

    def _record_and_capture(
        self, entry: Entry, call: Call, budget: int, enclosure: Enclosure
    ) -> Any:
        recorder = Recorder(call, self.weights.tensors(), budget)
        started = time.perf_counter()
        result = recorder.record(self._function)
        timing = entry.stats.fastest
        own_ms = _ms_since(started) - recorder.pieces_ms - recorder.waited_ms
        extra_ms = max(own_ms - (timing.own_ms if timing else 0.0), 0.0)
        if enclosure.pieces and len(entry.stats.eager_ms) < TIMED_CALLS:
            self.book.retime_pieces(entry, enclosure.pieces)
        refusal = recorder.refusal or self._policy.judge_recording(entry.stats, recorder.waited_ms)
        if refusal is not None:
            entry.close(State.DECLINED, refusal)
            self._charge(entry, extra_ms)
        else:
            recording = (recorder.tape, call, result, recorder.checks)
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
            self.book.admit(entry, graph, budget)
        stopwatch.stop()
        self._charge(entry, spent_ms + stopwatch.host_ms)

    def _charge(self, entry: Entry, cost_ms: float) -> None:
        entry.stats.capture_ms = cost_ms
        self.book.ledger.lost_ms += cost_ms
        if entry.stats.pool_bytes and (timing := entry.stats.fastest) and timing.own_ms:
            self.book.ledger.cost_ratio = cost_ms / timing.own_ms


def _ms_since(started: float) -> float:
    return 1000 * (time.perf_counter() - started)
