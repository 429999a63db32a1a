"""Puts a variant's graph mode onto its models, and reads back what the caches did."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from graphcache import GraphCache, LayoutStats
from graphcache.policy import is_compute_bound
from harness.config import GraphMode
from harness.models.sdm import accelerate
from harness.store.records import GraphEvent, LayoutRecord, LayoutState
from harness.upstream import sdm

_WHOLE_PREDICTIONS = (accelerate.CALL, accelerate.PREDICT, accelerate.CACHED_PREDICT)


class Graphs:
    def __init__(self, mode: str, models: dict[str, Any]) -> None:
        self.models = models
        self.accelerated: dict[str, accelerate.Accelerated] = {}
        self._mode = mode
        self._caches: list[tuple[str, GraphCache]] = []
        self._counted: Counter[str] = Counter()
        for task, model in models.items():
            if mode == GraphMode.NETWORK:
                cache = GraphCache(sdm.network(model, task), warn=False)
                self._caches.append((f"network ({task})", cache))
            elif mode == GraphMode.FULL:
                self.accelerated[task] = accelerate.accelerate(model, warn=False)
                self._caches += self.accelerated[task].caches.items()

    def expect(self, calls: int, group: Hashable) -> None:
        for handle in self.accelerated.values():
            handle.expect(calls, group)

    def held_bytes(self) -> int:
        return sum(cache.held_bytes for _, cache in self._caches)

    def latest_event(self) -> GraphEvent:
        """What happened since this was last asked: the costliest event, if there were several."""
        counts: Counter[str] = Counter()
        for part, layout in self._layouts():
            counts[GraphEvent.CAPTURE] += layout.capture_ms > 0
            counts[GraphEvent.GUARD_FAILED] += layout.guard_failures
            whole = self._mode == GraphMode.NETWORK or part in _WHOLE_PREDICTIONS
            counts[GraphEvent.REPLAY if whole else GraphEvent.PIECES] += layout.replays
        new, self._counted = counts - self._counted, counts
        return next((event for event in GraphEvent if new[event]), GraphEvent.EAGER)

    def decisions(self) -> list[LayoutRecord]:
        passed = [
            LayoutRecord(part=part, layout="any", state=LayoutState.BYPASSED, reason=why, calls=n)
            for part, cache in self._caches
            for why, n in cache.bypassed.items()
        ]
        return [_decision(part, layout) for part, layout in self._layouts()] + passed

    def clear(self) -> None:
        self._counted.clear()
        clearable = self.accelerated.values() or (cache for _, cache in self._caches)
        for each in clearable:
            each.clear()

    def _layouts(self) -> list[tuple[str, LayoutStats]]:
        return [(part, layout) for part, cache in self._caches for layout in cache.stats()]


def _decision(part: str, layout: LayoutStats) -> LayoutRecord:
    return LayoutRecord(
        part=part,
        layout=layout.layout,
        state=LayoutState(layout.state),
        reason=layout.reason,
        calls=layout.calls,
        replays=layout.replays,
        guard_failures=layout.guard_failures,
        eager_ms=round(layout.fastest.device_ms, 2) if layout.fastest else None,
        replay_ms=round(min(layout.replay_ms), 2) if layout.replay_ms else None,
        capture_ms=round(layout.capture_ms, 2),
        pool_bytes=layout.pool_bytes,
        compute_bound=bool(layout.fastest and is_compute_bound(layout.fastest, layout.guarded)),
    )
