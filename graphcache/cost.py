"""The cost model: what a capture is expected to cost, and a replay to save.

A replay removes the host's work. All estimates are shares of `Timing.own_ms`, the time of an eager
call outside its nested caches. Measurements are of KumoTabular-S on an H100, unless they say not.
"""

from dataclasses import replace
from typing import NamedTuple

from graphcache.stats import CacheStats, Timing

TIMED_CALLS = 2
"""Calls. A first one also chooses kernels: 500 ms on diabetes, against 81 for the second."""
RECORDING_SLOWDOWN = 2.7
"""Times as long as an eager call. A recording takes 110 to 190 ms, for 40 to 70."""
SAME_TIME = 0.98
"""Ratio above which two times are alike. Calls of one layout scatter by 2%."""
SLIGHT = 0.25
"""Share of a call. With less for the host to lose, nine splits did not repay a recording."""
VERY_SLIGHT = 0.13
"""The same, once the recording is paid for: heloc, at 0.25, still gains, and 0.11 does not."""
LAG_SHARE, LAG_MS = 0.1, 5.0
"""Of the host's time, and at most. A device that lags by more is the limit: seismic-bumps' network
lags by under 4 ms and gains a third, churn's by 28 and gains nothing."""


class Ratios(NamedTuple):
    cost: float
    """Of a capture, with its recording if it has one."""
    saving: float
    """Of one replay."""


FIRST_CAPTURE = Ratios(1.3, 0.75)
"""Until a cache has measured its own. Networks cost 1.2 to 1.6, and save 0.3 to 0.9."""
FIRST_RECORDING = Ratios(2.5, 0.85)
"""Predictions of churn, wine_quality and splice cost 2.5 to 2.7, and save 0.72 to 0.93."""
WATCH = 0.5
"""Share of the host's time in nested caches that a recording adds by watching them for writes:
25 to 55 ms on those tables."""


def expected(guarded: bool, ledger: CacheStats, first: Ratios | None = None) -> Ratios:
    first = first or (FIRST_RECORDING if guarded else FIRST_CAPTURE)
    return Ratios(
        first.cost if ledger.cost_ratio is None else ledger.cost_ratio,
        first.saving if ledger.saving_ratio is None else ledger.saving_ratio,
    )


def price_ms(timing: Timing, ratios: Ratios) -> float:
    # More than the call's own time is a first call's choice of kernels, which is paid by now.
    watched_ms = min(timing.pieces_host_ms, timing.own_ms)
    return ratios.cost * timing.own_ms + WATCH * watched_ms


def removable_ms(timing: Timing, guarded: bool) -> float:
    """The most that a replay could save."""
    if guarded:  # Host reads keep the two from overlapping, so even a backlog leaves much.
        return min(timing.own_ms, timing.host_ms)
    return 0.0 if timing.backlog_ms > min(LAG_SHARE * timing.host_ms, LAG_MS) else timing.device_ms


def is_compute_bound(timing: Timing, guarded: bool, slight: float = SLIGHT) -> bool:
    """Whether the device lags behind the host by more than the little that a replay removes."""
    return removable_ms(timing, guarded) < min(timing.backlog_ms, slight * timing.device_ms)


def without_waits(timing: Timing, waited_ms: float) -> Timing:
    """Host reads hide a backlog from an eager call's timing, and a recording measures them."""
    return replace(timing, host_ms=max(timing.host_ms - waited_ms, 0.0))


def from_graph(capture_ms: float, was_watched: bool, replay_ms: float) -> Timing:
    """A warm eager call: a capture is the host's part of one, and a replay the device's.

    On 17 small tables this is within 22% of the timed call.
    """
    host_ms = capture_ms / (FIRST_CAPTURE.cost + WATCH * was_watched)
    return Timing(max(host_ms, replay_ms), host_ms)


def at_worst(timing: Timing) -> Timing:
    """A first call, whose nested caches' choice of kernels may have hidden a backlog."""
    return replace(timing, pieces_backlog_ms=timing.pieces_ms)


def at_best(timing: Timing) -> Timing:
    """A first call, without the host's time in its nested caches, which is mostly that choice."""
    cold, backlog = timing.pieces_host_ms, timing.pieces_backlog_ms
    return Timing(timing.device_ms - cold, timing.host_ms - cold, backlog, backlog)
