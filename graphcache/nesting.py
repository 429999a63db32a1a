"""What a call knows of the cached call around it."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from graphcache.backend import Stopwatch

if TYPE_CHECKING:
    from graphcache.recorder import Recorder

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class Enclosure:
    """A cached call in progress, as the caches nested in it see it."""

    calls_left: int | None = None
    calls_seen: int = 0
    hold: str | None = None
    pieces: list[Stopwatch] = field(default_factory=list)
    captured: bool = False
    """Whether this call, or one nested in it, paid for a capture."""


class _Current(threading.local):
    enclosure: Enclosure | None = None
    recorder: "Recorder | None" = None


current = _Current()


def opaque(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a pure function that a guarded cache captures whole, without looking inside.

    This is for kernels that bypass torch's dispatcher, such as Triton's.
    """

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        if current.recorder is None:
            return function(*args, **kwargs)
        return current.recorder.opaque_step(function, args, kwargs, apart=False)

    return step
