"""Reads back what a variant's graph caches and fused kernels did."""

import abc
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

from graphcache import GraphCache, LayoutStats, State
from graphcache.policy import is_compute_bound
from harness.store.records import FusionRecord, GraphEvent, LayoutRecord, LayoutState
from harness.store.schema import to_json


class GraphRecords(abc.ABC):
    def __init__(self, fused: bool) -> None:
        self._fused = fused
        self._counted: Counter[str] = Counter()

    @abc.abstractmethod
    def caches(self) -> Iterable[tuple[str, GraphCache]]:
        """Each with the name of its part."""

    @abc.abstractmethod
    def fused_stats(self) -> Iterable[LayoutStats]: ...

    @abc.abstractmethod
    def expect(self, calls: int, group: Hashable) -> None: ...

    def is_whole(self, part: str) -> bool:
        """Whether a replay of it counts as one of the prediction, and not of a piece."""
        return True

    def misfits(self) -> list[FusionRecord]:
        """The parts of replay that do not fit this source."""
        return []

    def clear(self) -> None:
        self._counted.clear()

    def of_latest_call(self) -> dict[str, Any]:
        """For a split's measurements."""
        return {"graph_event": self.latest_event(), "graph_bytes": self.held_bytes()}

    def close(self) -> dict[str, Any]:
        """What `Engine.close` returns. It frees the graphs."""
        graphs = {"layouts": to_json(self.decisions()), "held_bytes": self.held_bytes()}
        if (misfits := self.misfits()) or self._fused:
            graphs["fusion"] = to_json([*self.fusion(), *misfits])
        self.clear()
        return graphs

    def held_bytes(self) -> int:
        return sum(cache.held_bytes for _, cache in self.caches())

    def latest_event(self) -> GraphEvent:
        """What happened since this was last asked: the costliest event, if there were several."""
        counts: Counter[str] = Counter()
        for part, layout in self._layouts():
            counts[GraphEvent.CAPTURE] += layout.capture_ms > 0
            counts[GraphEvent.GUARD_FAILED] += layout.guard_failures
            counts[GraphEvent.REPLAY if self.is_whole(part) else GraphEvent.PIECES] += (
                layout.replays
            )
        new, self._counted = counts - self._counted, counts
        return next((event for event in GraphEvent if new[event]), GraphEvent.EAGER)

    def decisions(self) -> list[LayoutRecord]:
        passed = [
            LayoutRecord(part=part, layout="any", state=LayoutState.BYPASSED, reason=why, calls=n)
            for part, cache in self.caches()
            for why, n in cache.bypassed.items()
        ]
        return [_decision(part, layout) for part, layout in self._layouts()] + passed

    def fusion(self) -> list[FusionRecord]:
        by_reason: dict[str | None, FusionRecord] = {}
        for each in self.fused_stats():
            reason = None if each.state is State.KEPT else each.reason
            record = by_reason.setdefault(reason, FusionRecord([], 0, reason))
            record.modules.append(each.layout)
            record.calls += each.calls
        return list(by_reason.values())

    def _layouts(self) -> list[tuple[str, LayoutStats]]:
        return [(part, layout) for part, cache in self.caches() for layout in cache.stats()]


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
