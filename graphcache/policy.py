"""When to capture and what to keep: pure functions of times and bytes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from graphcache.stats import CacheStats, Forecast, LayoutStats, State, Timing

# The names under which released policies know these types.
Ledger, Outlook = CacheStats, Forecast

TIMED_CALLS = 2
# Two layouts that differ by one row differ in time by noise alone.
_SAME_TIME = 0.98
# The host's share of a call under which a guarded capture is not worth its risk and memory.
_SLIGHT = 0.25
# The lower bar for a first call, whose nested caches are slowed by kernel selection, and for a
# recorded call, which has already paid most of a capture's cost.
_VERY_SLIGHT = 0.13
# Guesses at a first capture's cost and a replay's saving, as shares of the eager work replaced.
_FIRST_RATIOS = 1.3, 0.75
_FIRST_GUARDED_RATIOS = 2.5, 0.85


class Decision(NamedTuple):
    state: State
    """The state to move to. From `WATCHING`, `TRIAL` means: capture now."""
    reason: str


class Policy(Protocol):
    """What a cache asks. A policy reads its arguments and changes none of them."""

    def consider(self, layout: LayoutStats, ledger: CacheStats, outlook: Forecast) -> Decision:
        """Before each call of a layout that is still watched."""

    def judge(self, layout: LayoutStats, device_bytes: int) -> Decision:
        """After a replay was timed, or a guard failed."""

    def judge_recording(self, layout: LayoutStats, waited_ms: float) -> str | None:
        """Why a finished recording should not be captured, if at all."""

    def hold_pieces(self, timing: Timing | None) -> str | None:
        """Why caches nested in a call that was timed so should not capture, if at all."""


@dataclass(frozen=True)
class Trial:
    """Captures after two timed calls, and keeps a graph that saves more than it takes."""

    def consider(self, layout: LayoutStats, ledger: CacheStats, outlook: Forecast) -> Decision:
        if layout.fastest is None or len(layout.eager_ms) < TIMED_CALLS:
            return Decision(State.WATCHING, "fewer than two timed calls")
        if layout.fastest.device_ms >= _SAME_TIME * ledger.dropped_eager_ms:
            reason = f"as slow as a dropped layout ({ledger.dropped_eager_ms:.1f} ms)"
            return Decision(State.DECLINED, reason)
        if outlook.hold:
            return Decision(State.WATCHING, outlook.hold)
        return Decision(State.TRIAL, "repeats")

    def judge(self, layout: LayoutStats, device_bytes: int) -> Decision:
        if layout.guard_failures >= 2 and _guesses_lose(layout):
            tries = layout.guard_failures + layout.replays
            return Decision(State.DROPPED, f"guards failed on {layout.guard_failures} of {tries}")
        if layout.fastest is None or not layout.replay_ms:
            return Decision(State.TRIAL, "no timed replay yet")
        saved = 1 - max(layout.replay_ms[:TIMED_CALLS]) / max(layout.fastest.device_ms, 1e-9)
        taken = layout.pool_bytes / device_bytes
        reason = f"saves {saved:.1%} of the time for {taken:.1%} of the memory"
        if saved <= taken:
            return Decision(State.DROPPED, reason)
        return Decision(State.KEPT if len(layout.replay_ms) >= TIMED_CALLS else State.TRIAL, reason)

    def judge_recording(self, layout: LayoutStats, waited_ms: float) -> str | None:
        """Host reads hide compute from an eager call's timing, and a recording shows it."""
        if (timing := layout.fastest) is None:
            return None
        mostly_waiting = waited_ms > (1 - _VERY_SLIGHT) * timing.device_ms
        if mostly_waiting or is_compute_bound(timing, True, _VERY_SLIGHT):
            return "compute-bound: the host mostly waits for the device"
        return None

    def hold_pieces(self, timing: Timing | None) -> str | None:
        return None


@dataclass(frozen=True)
class Payback(Trial):
    """Captures only what is expected to repay its cost. Graphs are then judged as by `Trial`."""

    max_loss: float = 0.1
    """With no hint, the share of eager time that captures may cost beyond their savings."""
    margin: float = 1.2
    """With a hint, how many times over the expected saving must cover the cost."""

    def consider(self, layout: LayoutStats, ledger: CacheStats, outlook: Forecast) -> Decision:
        timing = layout.fastest
        if timing is None and layout.guarded and outlook.repeats and not outlook.hold:
            # Cost and saving are both shares of the eager time, which so need not be known.
            cost, saving = _ratios(layout, ledger)
            if (outlook.calls_left or 0) * saving > self.margin * cost:
                return Decision(State.TRIAL, "announced to repeat")
        settled = len(layout.eager_ms) >= TIMED_CALLS
        # A first call pays for kernel selection, which falls mostly in its nested caches.
        one_will_do = layout.guarded and outlook.calls_left is not None
        if timing is None or not (settled or one_will_do):
            return Decision(State.WATCHING, "has not repeated enough")
        if is_compute_bound(timing, layout.guarded):
            reason = f"compute-bound: the device lags {timing.backlog_ms:.0f} ms behind the host"
            return Decision(State.DECLINED if settled else State.WATCHING, reason)
        if not settled and timing.own_ms < _VERY_SLIGHT * timing.device_ms:
            return Decision(State.WATCHING, "may be compute-bound")
        if outlook.hold:
            return Decision(State.WATCHING, outlook.hold)
        if not timing.pieces_ms and layout.eager_bytes > outlook.budget_bytes:
            return Decision(State.DECLINED, "its eager call alone exceeds the memory bound")
        return self._weigh(layout, timing, ledger, outlook)

    def hold_pieces(self, timing: Timing | None) -> str | None:
        if timing is None:
            return "the enclosing call is not timed yet"
        return "the enclosing call is compute-bound" if is_compute_bound(timing, True) else None

    def _weigh(
        self, layout: LayoutStats, timing: Timing, ledger: CacheStats, outlook: Forecast
    ) -> Decision:
        cost, each = (timing.own_ms * ratio for ratio in _ratios(layout, ledger))
        if outlook.calls_left is None:
            if ledger.lost_ms + cost > self.max_loss * ledger.eager_ms:
                return Decision(State.WATCHING, f"cannot afford {cost:.0f} ms yet without a hint")
            return Decision(State.TRIAL, "repeats")
        share = layout.hinted_calls / outlook.calls_seen if outlook.calls_seen else 1.0
        saving = outlook.calls_left * share * each
        if saving <= self.margin * cost:
            return Decision(State.WATCHING, "too few calls left to repay a capture")
        return Decision(State.TRIAL, f"expected to save {saving:.0f} ms for {cost:.0f} ms")


def is_compute_bound(timing: Timing, guarded: bool, slight: float = _SLIGHT) -> bool:
    """A graph removes the host's work, which matters only if the device keeps up with it."""
    if guarded:
        # Host reads stop the two from overlapping, so a backlog alone still leaves much to save.
        removable_ms = min(timing.own_ms, timing.host_ms)
        return timing.backlog_ms > removable_ms and removable_ms < slight * timing.device_ms
    return timing.backlog_ms > min(0.1 * timing.host_ms, 5.0)


def _guesses_lose(layout: LayoutStats) -> bool:
    if not layout.replay_ms:
        return layout.guard_failures > layout.replays
    return layout.guard_failures * min(layout.replay_ms) > layout.replays * layout.saving_ms


def _ratios(layout: LayoutStats, ledger: CacheStats) -> tuple[float, float]:
    """A capture's cost and one replay's saving, as shares of the eager work that they replace."""
    cost, saving = _FIRST_GUARDED_RATIOS if layout.guarded else _FIRST_RATIOS
    return (
        cost if ledger.cost_ratio is None else ledger.cost_ratio,
        saving if ledger.saving_ratio is None else ledger.saving_ratio,
    )
