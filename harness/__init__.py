"""Benchmarks variants of a tabular model on TabArena: speed, identity of predictions and Elo."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.acceleration.entry import accelerate  # noqa: F401
    from harness.api import *  # noqa: F403

_COMMANDS = "benchmark bisect compare diff export history latency load locate merge prefetch"
_HOMES = dict.fromkeys(
    [*_COMMANDS.split(), "profile", "references", "report", "run", "InputError"], "api"
)
_HOMES |= dict.fromkeys(("Result", "Results", "Run"), "commands.results")
_HOMES["accelerate"] = "acceleration.entry"
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    """Late, since `accelerate` imports torch and needs nothing of the rest."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
