"""Puts a variant's graph mode onto the model: what the inputs are, and which steps are opaque."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from graphcache import GraphCache, LayoutStats, Payback
from graphcache.backend import Backend
from harness.engines.packing import Packed, pack, unpack
from harness.upstream import kumo

WHOLE_CALL = "whole call"


class Graphs:
    def __init__(
        self, mode: str, models: dict[str, torch.nn.Module], backend: Backend | None = None
    ) -> None:
        self._models = models
        self.caches: dict[str, GraphCache] = {}
        self._counted: Counter[str] = Counter()
        self._main = WHOLE_CALL if mode == "full" else "network"
        if mode == "none":
            return
        policy = Payback() if mode == "full" else None
        for task, model in models.items():
            cache = GraphCache(kumo.network(model, task), policy=policy, backend=backend)
            self.caches[f"network ({task})"] = cache
        if mode == "full":
            # Nested caches are opaque to the recording, and serve eager calls and replays alike.
            search = kumo.wrap_power_search(lambda f: GraphCache(f, policy=policy, backend=backend))
            if search is not None:
                self.caches["power search"] = search
            self.caches[WHOLE_CALL] = GraphCache(
                self._predict_blocks,
                guarded=True,
                policy=policy,
                modules=list(models.values()),
                backend=backend,
            )

    def predict(self, task: str, *tables: Any, **options: Any) -> tuple[Tensor, tuple[str, ...]]:
        if WHOLE_CALL in self.caches:
            blocks = [pack(kumo.to_blocks(table)) for table in tables]
            return self.caches[WHOLE_CALL](task, *blocks, **options)
        return kumo.predict(self._models[task], task, *tables, **options)

    def expect(self, calls: int, group: Hashable) -> None:
        if WHOLE_CALL in self.caches:
            self.caches[WHOLE_CALL].expect(calls, group)

    def held_bytes(self) -> int:
        return sum(cache.held_bytes for cache in self.caches.values())

    def latest_event(self) -> str:
        """What happened since this was last asked: the costliest event, if there were several."""
        counts: Counter[str] = Counter()
        for part, layout in self._layouts():
            counts["capture"] += layout.capture_ms > 0
            counts["guard failed"] += layout.guard_failures
            counts["replay" if part.startswith(self._main) else "pieces"] += layout.replays
        new, self._counted = counts - self._counted, counts
        return next((e for e in ("capture", "guard failed", "replay", "pieces") if new[e]), "eager")

    def decisions(self) -> list[dict[str, Any]]:
        decided = [_decision(part, layout) for part, layout in self._layouts()]
        for part, cache in self.caches.items():
            for reason, calls in cache.bypassed.items():
                passed = _decision(part, LayoutStats("any", reason=reason, calls=calls))
                decided.append({**passed, "state": "bypassed"})
        return decided

    def clear(self) -> None:
        self._counted.clear()
        for cache in self.caches.values():
            cache.clear()

    def _layouts(self) -> list[tuple[str, LayoutStats]]:
        return [(part, layout) for part, cache in self.caches.items() for layout in cache.stats()]

    def _predict_blocks(
        self, task: str, *blocks: kumo.Blocks | Packed, **options: Any
    ) -> tuple[Tensor, tuple[str, ...]]:
        tables = [kumo.from_blocks(unpack(each)) for each in blocks]
        return kumo.predict(self._models[task], task, *tables, **options)


def _decision(part: str, layout: LayoutStats) -> dict[str, Any]:
    return {
        "part": part,
        "layout": layout.layout,
        "state": str(layout.state),
        "reason": layout.reason,
        "calls": layout.calls,
        "replays": layout.replays,
        "guard_failures": layout.guard_failures,
        "eager_ms": round(layout.fastest.device_ms, 2) if layout.fastest else None,
        "replay_ms": round(min(layout.replay_ms), 2) if layout.replay_ms else None,
        "capture_ms": round(layout.capture_ms, 2),
        "pool_bytes": layout.pool_bytes,
    }
