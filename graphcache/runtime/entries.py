"""A cache's layouts: their timings as they come in, their graphs, and the bounds on both."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch

from graphcache.backends.base import Stopwatch
from graphcache.policy import TIMED_CALLS, Decision, Policy
from graphcache.runtime.graph import Graph, bytes_held_on
from graphcache.stats import CacheStats, LayoutStats, State, Timing

_MAX_LAYOUTS = 256
_MAX_PENDING = 64


@dataclass(eq=False)
class Entry:
    """One layout. Its state changes in `move` alone."""

    stats: LayoutStats
    device: torch.device
    device_bytes: int
    graph: Graph | None = None
    is_pure: bool = False
    """Whether a watched call has shown that it writes nothing outside, whatever its data."""
    is_vetted: bool = False
    """Whether that call has also shown all that a watch on its capture could."""
    has_side_effects: bool = False
    """Whether it changes Python's state, which no watch on operators can stop."""

    @property
    def is_closed(self) -> bool:
        return self.stats.state in (State.DECLINED, State.DROPPED)

    def move(self, state: State, reason: str) -> None:
        self.stats.state, self.stats.reason = state, reason
        if self.is_closed and self.graph is not None:
            self.graph.release()
            self.graph = None


@dataclass
class _Pending:
    entry: Entry
    stopwatch: Stopwatch
    pieces: Sequence[Stopwatch] | None
    """None for a replay."""


class Entries:
    def __init__(self, policy: Policy) -> None:
        self.by_key: OrderedDict[Hashable, Entry] = OrderedDict()
        """Least recently called first."""
        self.totals = CacheStats()
        self._policy = policy
        self._pending: list[_Pending] = []
        self._unjudged: set[Entry] = set()

    def find(self, key: Hashable) -> Entry | None:
        entry = self.by_key.get(key)
        if entry is not None:
            self.by_key.move_to_end(key)
        return entry

    def add(self, key: Hashable, entry: Entry) -> None:
        if len(self.by_key) >= _MAX_LAYOUTS:
            # One-off shapes make way first, so that they cannot push out the graphs.
            idle = (key for key, old in self.by_key.items() if old.graph is None)
            self.by_key.pop(next(idle, next(iter(self.by_key)))).move(State.DROPPED, "forgotten")
        self.by_key[key] = entry

    def time(self, entry: Entry, stopwatch: Stopwatch, pieces: Sequence[Stopwatch] | None) -> None:
        if len(self._pending) < _MAX_PENDING:
            self._pending.append(_Pending(entry, stopwatch, pieces))

    def read_timings(self) -> None:
        if self._pending:
            self._pending = [pending for pending in self._pending if not self._read(pending)]

    def retime_pieces(self, entry: Entry, pieces: Sequence[Stopwatch]) -> None:
        """Mends a first call's timing, in which kernel selection hid what the pieces cost."""
        if pieces and len(entry.stats.eager_ms) < TIMED_CALLS and (first := entry.stats.fastest):
            self.estimate(entry, first.own_ms, 0.0, pieces)

    def estimate(
        self, entry: Entry, own_ms: float, waited_ms: float, pieces: Sequence[Stopwatch]
    ) -> None:
        """Adds an eager timing that was not taken in one piece."""
        if pieces:
            pieces[-1].wait()  # As the check of a recording, or of a replay's guards, does anyway.
        pieces_ms, backlog_ms = _totals(pieces)
        total_ms = own_ms + max(waited_ms - backlog_ms, 0.0) + pieces_ms
        self.totals.latest = Timing(total_ms, total_ms, pieces_ms, backlog_ms)
        entry.stats.add_eager(self.totals.latest)

    def guard_failed(self, entry: Entry, wasted_ms: float) -> None:
        entry.stats.guard_failures += 1
        self.totals.lost_ms += wasted_ms
        self._unjudged.add(entry)

    def charge(self, entry: Entry, cost_ms: float) -> None:
        entry.stats.capture_ms = cost_ms
        self.totals.lost_ms += cost_ms
        if entry.stats.pool_bytes and (timing := entry.stats.fastest) and timing.own_ms:
            self.totals.cost_ratio = cost_ms / timing.own_ms

    def judge(self) -> None:
        while self._unjudged:
            entry = self._unjudged.pop()
            if entry.graph is None:
                continue
            stats = entry.stats
            decision = Decision(*self._policy.judge(stats, entry.device_bytes))
            if stats.replay_ms and stats.fastest and stats.fastest.own_ms:
                self.totals.saving_ratio = min(stats.saving_ms / stats.fastest.own_ms, 1.0)
            # Failed guards say nothing of other layouts.
            if decision.state is State.DROPPED and not stats.guard_failures:
                self._drop(entry, decision.reason)
            else:
                entry.move(*decision)

    def admit(self, entry: Entry, graph: Graph, budget_bytes: int) -> None:
        """Gives the entry its graph, within the bound on all graphs of the device."""
        entry.graph, entry.stats.pool_bytes = graph, graph.nbytes
        others = [e for e in self.by_key.values() if e.graph and e is not entry]
        others = [other for other in others if other.device == entry.device]
        evictable = sum(other.stats.pool_bytes for other in others)
        if bytes_held_on(entry.device) - evictable > budget_bytes:
            self._drop(entry, "does not fit in the memory bound")
            return
        while others and bytes_held_on(entry.device) > budget_bytes:
            others.pop(0).move(State.DROPPED, "made room for a newer graph")

    def release_graphs(self, reason: str) -> None:
        for entry in self.by_key.values():
            if entry.graph is not None:
                entry.move(State.DROPPED, reason)

    def _drop(self, entry: Entry, reason: str) -> None:
        entry.move(State.DROPPED, reason)
        if fastest := entry.stats.fastest:
            self.totals.dropped_eager_ms = min(self.totals.dropped_eager_ms, fastest.device_ms)

    def _read(self, pending: _Pending) -> bool:
        device_ms = pending.stopwatch.device_ms()
        if device_ms is None:
            return False
        if pending.pieces is None:
            pending.entry.stats.replay_ms.append(device_ms)
            self._unjudged.add(pending.entry)
            return True
        self.totals.latest = Timing(device_ms, pending.stopwatch.host_ms, *_totals(pending.pieces))
        pending.entry.stats.add_eager(self.totals.latest)
        return True


def _totals(pieces: Sequence[Stopwatch]) -> tuple[float, float]:
    """The pieces' time on the device, and how far it lagged behind the host."""
    times = [(piece.device_ms() or 0.0, piece.host_ms) for piece in pieces]
    return sum(device for device, _ in times), sum(max(device - host, 0) for device, host in times)
