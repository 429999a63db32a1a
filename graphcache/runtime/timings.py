"""Books timings as the device delivers them, and has the policy judge graphs by them."""

from collections.abc import Sequence
from typing import NamedTuple

from graphcache.backends.base import Stopwatch
from graphcache.cost import TIMED_CALLS, from_graph
from graphcache.policy import Policy
from graphcache.runtime.entries import Entry
from graphcache.runtime.lifecycle import JUDGED, Event
from graphcache.stats import CacheStats, Timing

_MAX_PENDING = 64


class _Pending(NamedTuple):
    entry: Entry
    stopwatch: Stopwatch
    pieces: Sequence[Stopwatch] | None
    """None for a replay."""


class Timings:
    def __init__(self, policy: Policy) -> None:
        self.totals = CacheStats()
        self._policy = policy
        self._pending: list[_Pending] = []
        self._unjudged: set[Entry] = set()

    def add(self, entry: Entry, stopwatch: Stopwatch, pieces: Sequence[Stopwatch] | None) -> None:
        if len(self._pending) < _MAX_PENDING:
            self._pending.append(_Pending(entry, stopwatch, pieces))

    def read(self) -> None:
        """Those that the device has finished. It never waits."""
        if self._pending:
            self._pending = [pending for pending in self._pending if not self._book(pending)]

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
        timing = entry.stats.fastest
        was_captured = entry.graph is not None or entry.stats.pool_bytes
        if was_captured and timing and timing.own_ms and not _was_timed_cold(entry):
            self.totals.cost_ratio = cost_ms / timing.own_ms

    def judge(self) -> None:
        while self._unjudged:
            entry = self._unjudged.pop()
            if entry.graph is None:
                continue
            stats = entry.stats
            state, reason = self._policy.judge(stats, entry.device_bytes)
            if stats.replay_ms and stats.fastest and stats.fastest.own_ms:
                self.totals.saving_ratio = min(stats.saving_ms / stats.fastest.own_ms, 1.0)
            # Failed guards say nothing of other layouts.
            if JUDGED[state] is Event.DROP and not stats.guard_failures:
                self.drop_as_too_large(entry, reason)
            else:
                entry.on(JUDGED[state], reason)

    def drop_as_too_large(self, entry: Entry, reason: str) -> None:
        entry.on(Event.DROP, reason)
        if fastest := entry.stats.fastest:
            self.totals.dropped_eager_ms = min(self.totals.dropped_eager_ms, fastest.device_ms)

    def _book(self, pending: _Pending) -> bool:
        device_ms = pending.stopwatch.device_ms()
        if device_ms is None:
            return False
        entry, stats = pending.entry, pending.entry.stats
        if pending.pieces is None:
            if _was_timed_cold(entry):  # Against that time, any graph would seem to pay.
                stats.add_eager(from_graph(stats.capture_ms, not entry.is_vetted, device_ms))
            stats.replay_ms.append(device_ms)
            self._unjudged.add(entry)
            return True
        self.totals.latest = Timing(device_ms, pending.stopwatch.host_ms, *_totals(pending.pieces))
        stats.add_eager(self.totals.latest)
        return True


def _was_timed_cold(entry: Entry) -> bool:
    """Whether its one eager call, with its choice of kernels, took longer than its capture did."""
    stats = entry.stats
    if stats.guarded or entry.device.type == "cpu":  # Such a capture does more than launch.
        return False
    return len(stats.eager_ms) == 1 and stats.eager_ms[0] > stats.capture_ms


def _totals(pieces: Sequence[Stopwatch]) -> tuple[float, float]:
    """The pieces' time on the device, and how far it lagged behind the host."""
    times = [(piece.device_ms() or 0.0, piece.host_ms) for piece in pieces]
    return sum(device for device, _ in times), sum(max(device - host, 0) for device, host in times)
