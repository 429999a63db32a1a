"""Puts a variant's graph mode and fusion onto its models, and reads back what they did."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from graphcache import GraphCache, LayoutStats, State
from graphcache.policy import is_compute_bound
from harness.acceleration import handle
from harness.acceleration.fusion import Fusion
from harness.acceleration.replay.calls import CACHED_PREDICT, CALL, PREDICT
from harness.acceleration.upstream.misfit import Part
from harness.errors import InputError
from harness.schema import GraphMode
from harness.store.records import FusionRecord, GraphEvent, LayoutRecord, LayoutState
from harness.upstream import sdm

_WHOLE_PREDICTIONS = (CALL, PREDICT, CACHED_PREDICT)


class Graphs:
    def __init__(self, mode: str, models: dict[str, Any], fused: bool = False) -> None:
        self.models = models
        self.accelerated: dict[str, handle.Accelerated] = {}
        self._mode = mode
        self._caches: list[tuple[str, GraphCache]] = []
        self._counted: Counter[str] = Counter()
        self._fusions: list[Fusion] = []
        for task, model in models.items():
            if fused and mode != GraphMode.FULL:
                self._fusions.append(Fusion(model))
            if mode == GraphMode.NETWORK:
                cache = GraphCache(sdm.network(model, task), warn=False)
                self._caches.append((f"network ({task})", cache))
            elif mode == GraphMode.FULL:
                self.accelerated[task] = made = handle.accelerate(model, fused=fused, warn=False)
                self._caches += made.caches.items()
                self._fusions += filter(None, [made.fusion])

    def prepare_kernels(self) -> None:
        for fusion in self._fusions:
            fusion.prepare()

    def check_fit(self) -> None:
        """A variant that `accelerate` has left as it was must not be timed under its name."""
        for each in self.accelerated.values():
            if each.misfit:
                raise InputError(f"{each.misfit}. Give it graph=network or graph=none.")

    def expect(self, calls: int, group: Hashable) -> None:
        for each in self.accelerated.values():
            each.expect(calls, group)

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

    def misfits(self) -> list[FusionRecord]:
        """The parts of replay that do not fit this source. `fusion` has the fused ones."""
        left_out = [each.left_out for each in self.accelerated.values()]
        parts = [part for part in Part if part is not Part.ALIGNMENT]
        return [
            FusionRecord([part.value], 0, own[part])
            for own in left_out
            for part in parts
            if part in own
        ]

    def fusion(self) -> list[FusionRecord]:
        by_reason: dict[str | None, FusionRecord] = {}
        for each in (each for fusion in self._fusions for each in fusion.stats()):
            reason = None if each.state is State.KEPT else each.reason
            record = by_reason.setdefault(reason, FusionRecord([], 0, reason))
            record.modules.append(each.layout)
            record.calls += each.calls
        return list(by_reason.values())

    def clear(self) -> None:
        self._counted.clear()
        for fusion in self._fusions:
            fusion.clear()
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
