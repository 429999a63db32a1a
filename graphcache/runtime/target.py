"""What the runtime's parts share: the cached function, the options, and what is known of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphcache.backends.base import Backend
from graphcache.errors import HOOKS, SETS_ATTRIBUTES
from graphcache.key import Call
from graphcache.policy import Policy
from graphcache.runtime.entries import Entries, Entry
from graphcache.runtime.memory import Memory, SharedMemory
from graphcache.runtime.timings import Timings
from graphcache.runtime.weights import Weights

WEIGHTS_CHANGED = "a weight, an attribute or a variable was replaced, moved or cast"


@dataclass
class Target:
    function: Callable[..., Any]
    weights: Weights
    policy: Policy
    backend: Backend
    guarded: bool
    max_memory_share: float
    max_recording_share: float
    verify: int
    shared: SharedMemory | None
    entries: Entries = field(default_factory=Entries)
    refusals: set[str] = field(default_factory=set)
    overflowed: bool = False
    probed_version: int | None = None
    """Of the weights, when a call last left them alone."""

    def __post_init__(self) -> None:
        self.timings = Timings(self.policy)
        self.clock: Callable[[], float] = getattr(self.backend, "clock", time.perf_counter)
        """In seconds. A backend may bring its own, as that of a test does."""

    def call(self, call: Call) -> Any:
        return self.function(*call.args, **call.kwargs)

    def memory_for(self, call: Call) -> Memory:
        if self.shared is None:
            return Memory(self.backend, call.device, shared=False)
        return self.shared.on(self.backend, call.device)

    def budget_bytes(self, entry: Entry) -> int:
        return int(self.max_memory_share * entry.device_bytes)

    def ms_since(self, started: float) -> float:
        return 1000 * (self.clock() - started)

    def found_in_the_way(self) -> str | None:
        """Of what a call's code has just turned out to refer to."""
        return self.weights.unwatchable or (HOOKS if self.weights.has_hooks() else None)

    def side_effect(self) -> str | None:
        """What the call that has just ended has changed, as a reason to decline it."""
        if not self.weights_changed():
            return None
        return (
            f"{SETS_ATTRIBUTES}: {self.weights.changed}"
            if self.weights.changed
            else SETS_ATTRIBUTES
        )

    def weights_changed(self) -> bool:
        """Since this was last asked. No graph outlives such a change."""
        if changed := self.weights.refresh():
            self.entries.release_graphs(WEIGHTS_CHANGED)
        return changed
