"""Puts our attention under a model's attention modules, whose own code still runs."""

import contextlib
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from graphcache import LayoutStats, unwatched
from harness.acceleration import conditions
from harness.acceleration.omissions import NotCovered, Omissions, fused_stats
from harness.acceleration.stand_in import StandIn

if TYPE_CHECKING:
    from harness.acceleration.attention.exact import ExactAttention

PART = "attention"


@unwatched
class SharedAttention:
    """One for all modules of a model. It imports Triton only when a call can use that."""

    def __init__(self, omissions: Omissions) -> None:
        self._omissions = omissions
        self.made: ExactAttention | None = None

    def get(self) -> "ExactAttention":
        if self.made is None:
            from harness.acceleration.attention.exact import ExactAttention

            self.made = ExactAttention(self.note)
        return self.made

    @property
    def calls(self) -> int:
        return self.made.calls if self.made else 0

    def stats(self) -> list[LayoutStats]:
        return fused_stats(PART, self.calls, self.made.passed) if self.made else []

    def in_place_of_torchs(
        self, device_type: str, quiet: bool = False
    ) -> contextlib.AbstractContextManager[Any]:
        try:
            conditions.arithmetic(torch.device(device_type))
            conditions.require_no_observer()
        except conditions.Idle:
            pass
        except NotCovered as reason:
            if not quiet:
                self.note(str(reason))
        else:
            return self.get().in_place_of_torchs()
        return contextlib.nullcontext()

    def note(self, reason: str) -> None:
        self._omissions.note(f"the fused {PART}", reason)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"made": None}


class WithExactAttention(StandIn):
    def __init__(self, name: str, module: Module, attention: SharedAttention) -> None:
        super().__init__(name, module, "forward")
        self._attention = attention

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else next(iter(kwargs.values()), None)
        if not isinstance(first, torch.Tensor) or torch.compiler.is_compiling():
            return self.own(*args, **kwargs)
        with self._attention.in_place_of_torchs(first.device.type):
            return self.own(*args, **kwargs)
