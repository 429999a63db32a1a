"""Puts replay and exact attention onto the modules that an object holds, and takes them off."""

import dataclasses
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.nn import Module

from graphcache import GraphCache, LayoutStats, SharedMemory
from graphcache.cost import Ratios
from harness.acceleration.attention.shared import SharedAttention
from harness.acceleration.base import POLICY, Handle, Row, row_of
from harness.acceleration.modules.network import Network, has_parts
from harness.acceleration.modules.part import Common, Hint, Part
from harness.acceleration.modules.refits import Refits, is_followed
from harness.acceleration.modules.search import modules_in
from harness.acceleration.omissions import Omissions

# A call that writes more than the card holds leaves a graph little to gain. Its parts are tried.
_RECORDING_SHARE = 1.0
# TabPFN's and TabICL's captures have cost 3 to 6 eager calls, and saved 0.3 to 0.9 of one.
_POLICY = dataclasses.replace(POLICY, first_capture=Ratios(cost=4.5, saving=0.55))


class AcceleratedModules(Handle):
    def __init__(self, model: Any = None, *, fused: bool = True, **options: Any) -> None:
        """Without a model, it waits for `attach`."""
        omissions = Omissions(options.pop("warn", True), made_for=None)
        super().__init__(model, omissions)
        usual: dict[str, Any] = {"policy": _POLICY, "max_recording_share": _RECORDING_SHARE}
        options = usual | {"memory": SharedMemory()} | options | {"warn": False}
        GraphCache(print, **options)  # A bad option is an error now, and not at a prediction.
        device_type = options["backend"].device_type if options.get("backend") else "cuda"
        self.attention = SharedAttention(omissions) if fused else None
        self._common = Common(options, device_type, omissions, self.attention)
        self._known: list[weakref.ref[Network]] = []
        self._held: list[Network] = []
        """Those of the latest fit, and those that a later one may take over."""
        self._refits: Refits | None = None
        if model is not None:
            self._start(model)

    def attach(self, holder: Any) -> int:
        """Takes on the modules that it holds now, and counts them."""
        modules = modules_in(holder)
        new = [each for each in modules if not has_parts(each)]
        left = [each for each in new if not any(old.take_over(each) for old in self._networks)]
        for network in (each for each in self._networks if each.is_free and new):
            network.remove()
        networks = [
            *(x for x in self._networks if x.parts),
            *(Network(x, self._common) for x in left),
        ]
        self._known = [*map(weakref.ref, networks)]
        self._held = [x for x in networks if x.outlives_its_fit or any(map(x.serves, modules))]
        return len(modules)

    @property
    def _networks(self) -> list[Network]:
        return [network for each in self._known if (network := each())]

    @property
    def in_the_way(self) -> dict[str, str]:
        """By each part that cannot replay, the reason."""
        return {name: part.in_the_way for name, part in self._parts() if part.in_the_way}

    @property
    def left_out(self) -> dict[str, str]:
        return super().left_out | {f"the replay of {k}": why for k, why in self.in_the_way.items()}

    @property
    def caches(self) -> dict[str, GraphCache]:
        return {name: part.cache for name, part in self._parts() if part.cache is not None}

    def fused_stats(self) -> list[LayoutStats]:
        return self.attention.stats() if self.attention else []

    def expect(self, calls: int, group: Hashable = None) -> None:
        if calls < 0:
            raise ValueError(f"calls must be 0 or more, not {calls}")
        self._common.hint = Hint(calls, group)

    def clear(self) -> None:
        self._common.hint = None
        if self.attention:
            self.attention.made = None
        for _, part in self._parts():
            part.clear()

    def remove(self) -> None:
        for network in self._networks:
            network.remove()
        if self._refits:
            self._refits.remove()
        self._known, self._held, self._refits = [], [], None

    def _start(self, model: Any) -> None:
        modules = modules_in(model)
        if is_followed(model) or any(map(has_parts, modules)):
            raise ValueError("this model is already accelerated: remove() that first")
        if not isinstance(model, Module) and callable(getattr(type(model), "fit", None)):
            self._refits = Refits(model, self.attach)
        elif not modules:
            raise TypeError(
                f"{type(model).__name__} is no torch module, holds none, and has no fit"
            )
        self.attach(model)

    def _request(self, rows: Any) -> Any:
        ways = (getattr(self._model, name, None) for name in ("predict_proba", "predict"))
        with torch.no_grad():
            return next(filter(callable, ways), self._model)(rows)

    def _rows(self) -> Iterator[Row]:
        for name, part in self._parts():
            extras = ["attention"] * bool(part.attention_calls)
            if part.in_the_way:
                got = "the parts below" if part.has_parts else "".join(extras) or "nothing"
                yield Row(name, got, part.in_the_way)
            elif part.calls and part.cache is not None:
                yield row_of(name, part.cache, extras)

    def _parts(self) -> Iterator[tuple[str, Part]]:
        for number, network in enumerate(self._networks, 1):
            suffix = f" ({number})" if number > 1 else ""
            yield from ((part.name + suffix, part) for part in network.parts)
