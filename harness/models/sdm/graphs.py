"""Puts a variant's graph mode and fusion onto its models."""

from collections.abc import Hashable
from typing import Any

from graphcache import GraphCache, LayoutStats
from harness.acceleration import handle
from harness.acceleration.fusion import Fusion
from harness.acceleration.replay.calls import CACHED_PREDICT, CALL, PREDICT
from harness.acceleration.upstream.misfit import Part
from harness.errors import InputError
from harness.models.graph_records import GraphRecords
from harness.schema import GraphMode
from harness.store.records import FusionRecord
from harness.upstream import sdm

_WHOLE_PREDICTIONS = (CALL, PREDICT, CACHED_PREDICT)


class Graphs(GraphRecords):
    def __init__(self, mode: str, models: dict[str, Any], fused: bool = False) -> None:
        super().__init__(fused)
        self.models = models
        self.accelerated: dict[str, handle.Accelerated] = {}
        self._mode = mode
        self._caches: list[tuple[str, GraphCache]] = []
        self._fusions: list[Fusion] = []
        for task, model in models.items():
            if fused and mode != GraphMode.FULL:
                self._fusions.append(Fusion(model))
            if mode == GraphMode.NETWORK:
                cache = GraphCache(sdm.network(model, task), warn=False)
                self._caches.append((f"network ({task})", cache))
            elif mode == GraphMode.FULL:
                self.accelerated[task] = made = handle.Accelerated(model, fused=fused, warn=False)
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

    def caches(self) -> list[tuple[str, GraphCache]]:
        return self._caches

    def is_whole(self, part: str) -> bool:
        return self._mode == GraphMode.NETWORK or part in _WHOLE_PREDICTIONS

    def misfits(self) -> list[FusionRecord]:
        left_out = [each.left_out for each in self.accelerated.values()]
        parts = [part for part in Part if part is not Part.ALIGNMENT]
        return [
            FusionRecord([part.value], 0, own[part])
            for own in left_out
            for part in parts
            if part in own
        ]

    def fused_stats(self) -> list[LayoutStats]:
        return [each for fusion in self._fusions for each in fusion.stats()]

    def clear(self) -> None:
        super().clear()
        for fusion in self._fusions:
            fusion.clear()
        clearable = self.accelerated.values() or (cache for _, cache in self._caches)
        for each in clearable:
            each.clear()
