"""Puts a variant's graph mode onto the model: what the inputs are, and which steps are opaque."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch

from graphcache import GraphCache, LayoutStats, Payback
from graphcache.backends.base import Backend
from graphcache.policy import is_compute_bound
from harness.models.sdm.packing import Packed, pack, unpack
from harness.store.records import GraphEvent, LayoutRecord, LayoutState
from harness.upstream import sdm

WHOLE_CALL = "whole call"


class Graphs:
    def __init__(
        self, mode: str, models: dict[str, torch.nn.Module], backend: Backend | None = None
    ) -> None:
        self.models = models
        self.caches: dict[str, GraphCache] = {}
        self._counted: Counter[str] = Counter()
        self._main = WHOLE_CALL if mode == "full" else "network"
        if mode == "none":
            return
        policy = Payback() if mode == "full" else None
        for task, model in models.items():
            cache = GraphCache(sdm.network(model, task), policy=policy, backend=backend)
            self.caches[f"network ({task})"] = cache
        if mode == "full":
            # Nested caches are opaque to the recording, and serve eager calls and replays alike.
            search = sdm.wrap_power_search(lambda f: GraphCache(f, policy=policy, backend=backend))
            if search is not None:
                self.caches["power search"] = search
            self.caches[WHOLE_CALL] = GraphCache(
                self._predict_blocks,
                guarded=True,
                policy=policy,
                modules=list(models.values()),
                backend=backend,
            )

    def call(self, task: str, *tables: Any, **options: Any) -> Any:
        if WHOLE_CALL in self.caches:
            blocks = [pack(sdm.to_blocks(table)) for table in tables]
            return sdm.from_blocks(self.caches[WHOLE_CALL](task, *blocks, **options))
        return self.models[task](*tables, **options)

    def expect(self, calls: int, group: Hashable) -> None:
        if WHOLE_CALL in self.caches:
            for cache in self.caches.values():
                cache.expect(calls, group)

    def held_bytes(self) -> int:
        return sum(cache.held_bytes for cache in self.caches.values())

    def latest_event(self) -> GraphEvent:
        """What happened since this was last asked: the costliest event, if there were several."""
        counts: Counter[str] = Counter()
        for part, layout in self._layouts():
            counts[GraphEvent.CAPTURE] += layout.capture_ms > 0
            counts[GraphEvent.GUARD_FAILED] += layout.guard_failures
            whole = part.startswith(self._main)
            counts[GraphEvent.REPLAY if whole else GraphEvent.PIECES] += layout.replays
        new, self._counted = counts - self._counted, counts
        return next((event for event in GraphEvent if new[event]), GraphEvent.EAGER)

    def decisions(self) -> list[LayoutRecord]:
        passed = [
            LayoutRecord(part=part, layout="any", state=LayoutState.BYPASSED, reason=why, calls=n)
            for part, cache in self.caches.items()
            for why, n in cache.bypassed.items()
        ]
        return [_decision(part, layout) for part, layout in self._layouts()] + passed

    def clear(self) -> None:
        self._counted.clear()
        for cache in self.caches.values():
            cache.clear()

    def _layouts(self) -> list[tuple[str, LayoutStats]]:
        return [(part, layout) for part, cache in self.caches.items() for layout in cache.stats()]

    def _predict_blocks(
        self, task: str, *blocks: sdm.Blocks | Packed, **options: Any
    ) -> sdm.Blocks:
        tables = [sdm.from_blocks(unpack(each)) for each in blocks]
        return sdm.to_blocks(self.models[task](*tables, **options))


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
