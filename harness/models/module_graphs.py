"""Puts a variant's graph mode onto whatever torch modules a fitted model holds."""

from collections.abc import Hashable, Iterable
from typing import Any

from graphcache import GraphCache, LayoutStats
from harness.acceleration.modules.handle import AcceleratedModules
from harness.errors import InputError
from harness.models.graph_records import GraphRecords
from harness.store.records import LayoutRecord, LayoutState


class ModuleGraphs(GraphRecords):
    def __init__(self, fused: bool) -> None:
        super().__init__(fused)
        self._handle = AcceleratedModules(fused=fused, warn=False)

    def after_fit(self, model: Any) -> None:
        """A variant that has nothing to accelerate must not be timed under its name."""
        if not self._handle.attach(model):
            raise InputError(
                "its fitted model holds no torch module, so it has no graph mode. "
                "Leave this variant out."
            )

    def caches(self) -> Iterable[tuple[str, GraphCache]]:
        return self._handle.caches.items()

    def fused_stats(self) -> list[LayoutStats]:
        return self._handle.fused_stats()

    def expect(self, calls: int, group: Hashable) -> None:
        self._handle.expect(calls, group)

    def decisions(self) -> list[LayoutRecord]:
        refused = [
            LayoutRecord(part=part, layout="any", state=LayoutState.DECLINED, reason=why, calls=0)
            for part, why in self._handle.in_the_way.items()
        ]
        return [*refused, *super().decisions()]

    def clear(self) -> None:
        super().clear()
        self._handle.clear()
