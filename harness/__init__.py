"""Benchmarks variants of a tabular model on TabArena: speed, identity of predictions and Elo."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.acceleration.handle import accelerate

__all__ = ["accelerate"]


def __getattr__(name: str) -> Any:
    if name == "accelerate":  # Late, since it imports torch and most commands do not.
        from harness.acceleration.handle import accelerate

        return accelerate
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
