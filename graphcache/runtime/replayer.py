"""Answers a call from its graph, and now and then checks that against eager."""

import warnings
from typing import Any

from graphcache.context import Scope, current
from graphcache.errors import GraphCacheWarning, GuardFailed
from graphcache.key import Call
from graphcache.runtime import eager
from graphcache.runtime.entries import Entry
from graphcache.runtime.lifecycle import Event
from graphcache.runtime.target import Target
from graphcache.stats import State
from graphcache.tensors.pytree import same_result


class Replayer:
    def __init__(self, target: Target) -> None:
        self.replays = 0
        self._target = target

    def replay(self, entry: Entry, call: Call, scope: Scope | None) -> Any:
        """Without a scope, it is a new graph's first replay, which uploads it and is not timed."""
        target, stats, graph = self._target, entry.stats, entry.graph
        assert graph is not None
        if not graph.is_pure and current.watch is not None:
            current.watch.report()
        doubted = target.verify > 0 and (self.replays + 1) % target.verify == 0
        seeds = [generator.get_state() for generator in call.inputs.generators] if doubted else []
        timed = scope is not None and stats.state is State.TRIAL
        stopwatch = target.backend.stopwatch(call.device) if timed else None
        started = target.clock()
        try:
            result = graph.replay(call)
        except GuardFailed:
            assert scope is not None
            target.timings.guard_failed(entry, target.ms_since(started))
            scope.pieces.clear()
            return eager.run_timed(target, entry, call, scope)
        if stopwatch is not None and scope is not None and not scope.is_unusual:
            stopwatch.stop()
            target.timings.retime_pieces(entry, scope.pieces)
            target.timings.add(entry, stopwatch, None)
        stats.replays += 1
        self.replays += 1
        target.timings.totals.lost_ms -= stats.saving_ms
        return self._verify(entry, call, result, seeds) if doubted else result

    def _verify(self, entry: Entry, call: Call, replayed: Any, seeds: list[Any]) -> Any:
        for generator, seed in zip(call.inputs.generators, seeds, strict=True):
            generator.set_state(seed)
        result = eager.run(self._target, entry, call)
        entry.stats.verified += 1
        if not same_result(replayed, result, call.device.type):
            entry.on(Event.DROP, "a replay differed from eager")
            warnings.warn(
                f"graphcache: a replay of {entry.stats.layout} differed from eager, so earlier "
                "ones may have too. This layout now runs eagerly. The function reads something "
                "that is neither an argument nor in its modules, or is not deterministic.",
                GraphCacheWarning,
                stacklevel=2,
            )
        return result
