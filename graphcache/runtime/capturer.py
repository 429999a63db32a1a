"""Gives a layout its graph, and answers the call that pays for it."""

from typing import Any

from graphcache.collector import collection_paused
from graphcache.context import Scope, current
from graphcache.errors import (
    CHANGES_ARGUMENTS,
    TOO_LARGE,
    UNSEEDED_DRAW,
    Declined,
    Uncapturable,
    first_line,
)
from graphcache.key import Call
from graphcache.runtime import eager
from graphcache.runtime.entries import Entry
from graphcache.runtime.graph import PlainGraph
from graphcache.runtime.guarded_graph import GuardedGraph
from graphcache.runtime.lifecycle import Event
from graphcache.runtime.replayer import Replayer
from graphcache.runtime.target import Target
from graphcache.stats import State
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.tensor_tracker import Limits
from graphcache.tracing.tracer import Tracer
from graphcache.tracing.writes import WriteWatch

# Each operator that is found to fail in a capture costs one more recording.
_MAX_APART = 4
# Of the device. Each time a recording has allocated so much, it frees what the call has dropped.
_SWEEP_SHARE = 0.004


class Capturer:
    def __init__(self, target: Target, replayer: Replayer) -> None:
        self._target, self._replayer = target, replayer
        self._apart: set[Any] = set()

    def capture(self, entry: Entry, call: Call, scope: Scope) -> Any:
        if call.inputs.read_only and not call.is_unchanged(deep=True):
            eager.decline_side_effect(entry, CHANGES_ARGUMENTS)
            return eager.run(self._target, entry, call)
        scope.is_unusual = True
        try:
            if not entry.stats.guarded:
                return self._as_it_stands(entry, call)
            with collection_paused():  # It would search the growing tape again and again.
                return self._from_recording(entry, call, scope)
        finally:
            if entry.graph is None and entry.stats.state is State.TRIAL:
                entry.on(Event.DECLINE, "the call raised an error while it was captured")

    def _as_it_stands(self, entry: Entry, call: Call) -> Any:
        target, undo = self._target, self._target.weights.undoer()
        with target.weights.following(call.code()):
            self._build(entry, call, PlainGraph, (target.function, call, entry.is_vetted), 0.0)
        if changed := target.side_effect():
            undo()  # They were set to tensors that hold nothing yet, as a capture runs nothing.
            eager.decline_side_effect(entry, changed)
        elif found := target.found_in_the_way():
            entry.refuse(found)
        graph = entry.graph
        if isinstance(graph, PlainGraph) and not graph.is_pure and target.verify:
            entry.refuse("writes to its weights, which verify= would do twice")
        elif isinstance(graph, PlainGraph) and graph.operators is not None:
            result = self._compare_paths(entry, call, graph.operators)
            if entry.graph is None or not graph.is_pure:
                return result
        if entry.graph is None:
            return eager.run(target, entry, call)
        return self._replayer.replay(entry, call, None)

    def _compare_paths(self, entry: Entry, call: Call, captured: list[Any]) -> Any:
        """For a function that asked whether it was being captured."""
        outer = current.watch
        with intercepted(watch := WriteWatch(block=bool(outer and outer.blocks))):
            result = self._target.call(call)
        if watch.operators != captured:
            entry.refuse("takes another path when captured: give guarded=True")
        if watch.wrote and outer is not None:
            outer.report()
        return result

    def _from_recording(self, entry: Entry, call: Call, scope: Scope) -> Any:
        target, timing = self._target, entry.stats.fastest
        shares = target.max_recording_share, _SWEEP_SHARE
        limits = Limits(*(int(share * entry.device_bytes) for share in shares))
        tracer = Tracer(call, target.weights.tensors, limits, self._apart, target.clock)
        started = target.clock()
        with target.weights.following(call.code()):
            result = tracer.record(target.function)
        own_ms = target.ms_since(started) - tracer.pieces_ms - tracer.waited_ms
        extra_ms = max(own_ms - (timing.own_ms if timing else tracer.eager_ms), 0.0)
        if timing is None:
            target.timings.estimate(entry, tracer.eager_ms, tracer.waited_ms, scope.pieces)
        else:
            target.timings.retime_pieces(entry, scope.pieces)
        changed = target.side_effect()
        unsafe = changed or tracer.refusal or target.found_in_the_way()
        refusal = unsafe or target.policy.judge_recording(entry.stats, tracer.waited_ms)
        if refusal is None:
            recording = tracer.tape, call, tracer.outputs, tracer.checks
            self._build(entry, call, GuardedGraph, recording, extra_ms)
            return result
        target.overflowed |= unsafe == TOO_LARGE
        if unsafe and unsafe != TOO_LARGE:
            entry.refuse(unsafe)
        else:
            entry.on(Event.DECLINE, refusal)
        target.timings.charge(entry, extra_ms)
        if changed or refusal in (CHANGES_ARGUMENTS, UNSEEDED_DRAW):
            eager.decline_side_effect(entry, refusal)
        return result

    def _build(
        self,
        entry: Entry,
        call: Call,
        kind: type[PlainGraph | GuardedGraph],
        source: tuple[Any, ...],
        spent_ms: float,
    ) -> None:
        target, started = self._target, self._target.clock()
        failure, culprit = None, None
        try:
            entry.graph = graph = kind(call, target.weights.tensors, target.memory_for(call))
            graph.capture(*source)
        except Declined as refusal:
            failure = str(refusal)
            culprit = refusal.operator if isinstance(refusal, Uncapturable) else None
        except Exception as error:
            failure = f"capture failed: {first_line(error)}"
        except BaseException:
            entry.graph = None
            raise
        # Outside the handlers, whose tracebacks keep tensors of the pool alive.
        if entry.graph is not None:
            entry.graph.measure()
        if failure is None:
            entry.stats.steps_apart, entry.stats.pool_bytes = graph.steps_apart, graph.nbytes
            entry.is_pure = graph.is_pure and kind is PlainGraph
            if not target.entries.make_room(entry, target.budget_bytes(entry)):
                graph.memory.is_spent = True
                target.timings.drop_as_too_large(entry, "does not fit in the memory bound")
        elif culprit is not None and culprit not in self._apart and len(self._apart) < _MAX_APART:
            self._apart.add(culprit)
            entry.on(Event.RETRY, f"to be recorded again, with {culprit} between graphs")
        else:
            entry.refuse(failure)
        target.timings.charge(entry, spent_ms + target.ms_since(started))
