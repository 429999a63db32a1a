"""What a call knows of the cached call around it."""

import enum
import functools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, Protocol, TypeVar

from torch import Tensor

from graphcache.backends.base import Stopwatch

P = ParamSpec("P")
R = TypeVar("R")

REACHES: dict[type, Callable[[Any], Iterable[Any]]] = {}
"""The classes whose objects are not watched attribute by attribute, and what in them is."""


@dataclass
class Scope:
    """A cached call in progress, as the caches nested in it see it."""

    calls_left: int | None = None
    calls_seen: int = 0
    hold: str | None = None
    pieces: list[Stopwatch] = field(default_factory=list)
    is_unusual: bool = False
    """Whether it, or a call nested in it, paid for a capture or for the one watch for writes."""
    repeats: bool = False
    """Of this call alone: nested caches do not inherit it."""
    nested: bool = False


class Opaque(enum.Enum):
    """The kinds of call that a recording does not look into."""

    CACHE = "another cache, which runs between the graphs"
    KERNEL = "sees the recorded values once a guard has failed"
    TOTAL_KERNEL = "takes any values"


class Recording(Protocol):
    """A tracer, as the functions that it calls see it."""

    listening: bool

    def decline(self, reason: str) -> None: ...

    def host_read(self, read: Callable[[Tensor], Any], tensor: Tensor) -> Any: ...

    def alias(self, made: Tensor, source: Tensor) -> None: ...

    def opaque_step(
        self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], step: Opaque
    ) -> Any: ...


class Watch(Protocol):
    """Takes note of what a nested call writes, for a guarded call around it."""

    wrote: bool
    reads_data: bool
    breaks_captures: bool
    blocks: bool

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def report(self) -> None: ...


class _Current(threading.local):
    scope: Scope | None = None
    tracer: Recording | None = None
    watch: Watch | None = None
    capture_queries = 0
    """How often a watched function has asked whether it is being captured."""
    host_reads = 0
    """How often one has read a tensor's value by `item`, `bool` or `tolist`."""


current = _Current()


def opaque(function: Callable[P, R], *, any_values: bool = False) -> Callable[P, R]:
    """Marks a pure function that a guarded cache captures whole, without looking inside.

    This is for kernels that bypass torch's dispatcher, such as Triton's. If `any_values` are safe
    for it, as none is an index, a graph need not keep the recorded ones for a guard's failure.
    """
    kind = Opaque.TOTAL_KERNEL if any_values else Opaque.KERNEL

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        if current.tracer is None:
            return function(*args, **kwargs)
        return current.tracer.opaque_step(function, args, kwargs, kind)

    return step


def unwatched(kind: type[R]) -> type[R]:
    """Marks a class whose objects a module may hold, though their state decides no result.

    A cache sees when such an object is replaced, and never looks inside it.
    """
    REACHES[kind] = lambda held: ()
    return kind
