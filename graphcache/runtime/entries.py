"""A cache's layouts and their graphs, within the bounds on both."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

import torch

from graphcache.runtime import lifecycle
from graphcache.runtime.graph import Graph, bytes_held_on
from graphcache.runtime.lifecycle import Event
from graphcache.stats import LayoutStats

_MAX_LAYOUTS = 256


@dataclass(eq=False)
class Entry:
    """One layout. Its state changes in `on` alone."""

    stats: LayoutStats
    device: torch.device
    device_bytes: int
    graph: Graph | None = None
    probes: int = 0
    """The eager calls that were checked for side effects."""
    is_pure: bool = False
    """Whether a watched call has shown that it writes nothing outside, whatever its data."""
    is_vetted: bool = False
    """Whether that call has also shown all that a watch on its capture could."""
    has_side_effects: bool = False
    """Whether it changes Python's state, which no watch on operators can stop."""
    refusals: set[str] = field(default_factory=set)
    """Its cache's."""

    @property
    def is_closed(self) -> bool:
        return self.stats.state in lifecycle.CLOSED

    def refuse(self, reason: str) -> None:
        """Declines it because no graph would be safe, and not because none would pay."""
        self.refusals.add(reason)
        self.on(Event.DECLINE, reason)

    def on(self, event: Event, reason: str) -> None:
        self.stats.state, self.stats.reason = lifecycle.after(self.stats.state, event), reason
        if self.graph is not None and self.stats.state not in lifecycle.WITH_GRAPH:
            self.graph.release()
            self.graph = None


class Entries:
    def __init__(self) -> None:
        self.by_key: OrderedDict[Hashable, Entry] = OrderedDict()
        """Least recently called first."""

    def find(self, key: Hashable) -> Entry | None:
        entry = self.by_key.get(key)
        if entry is not None:
            self.by_key.move_to_end(key)
        return entry

    def add(self, key: Hashable, entry: Entry) -> None:
        if len(self.by_key) >= _MAX_LAYOUTS:
            # One-off shapes make way first, so that they cannot push out the graphs.
            idle = (key for key, old in self.by_key.items() if old.graph is None)
            if (forgotten := self.by_key.pop(next(idle, next(iter(self.by_key))))).graph:
                forgotten.on(Event.DROP, "forgotten")
        self.by_key[key] = entry

    def with_graphs(self) -> list[Entry]:
        return [entry for entry in list(self.by_key.values()) if entry.graph is not None]

    def make_room(self, entry: Entry, budget_bytes: int) -> bool:
        """Evicts older graphs for the entry's. False, and no eviction, if that would not do."""
        assert entry.graph is not None
        memory = entry.graph.memory  # A graph that shares it would free nothing.
        alike = (each for each in self.with_graphs() if each.device == entry.device)
        others = [each for each in alike if each.graph and each.graph.memory is not memory]
        evictable = sum(other.stats.pool_bytes for other in others)
        if bytes_held_on(entry.device) - evictable > budget_bytes:
            return False
        while others and bytes_held_on(entry.device) > budget_bytes:
            others.pop(0).on(Event.DROP, "made room for a newer graph")
        return True

    def leave_spent_memory(self) -> None:
        for entry in self.by_key.values():
            if entry.graph is not None and entry.graph.memory.is_spent:
                entry.on(Event.EVICT, "to be captured again, in new shared memory")

    def release_graphs(self, reason: str) -> None:
        for entry in self.with_graphs():
            entry.on(Event.DROP, reason)
