"""When to capture and what to keep: pure functions of times and bytes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from graphcache import cost
from graphcache.cost import TIMED_CALLS, VERY_SLIGHT, is_compute_bound
from graphcache.stats import CacheStats, Forecast, LayoutStats, State, Timing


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
        if layout.fastest.device_ms >= cost.SAME_TIME * ledger.dropped_eager_ms:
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
        if (timing := layout.fastest) is None:
            return None
        timing = cost.at_best(timing) if layout.calls == 1 else timing
        if is_compute_bound(cost.without_waits(timing, waited_ms), True, VERY_SLIGHT):
            return "compute-bound: the host mostly waits for the device"
        return None

    def hold_pieces(self, timing: Timing | None) -> str | None:
        return None


@dataclass(frozen=True)
class Payback(Trial):
    """Captures only what is expected to repay its cost. Graphs are then judged as by `Trial`."""

    max_loss: float = 0.1
    """The share of eager time that may be risked on captures that are not known to pay."""
    margin: float = 1.2
    """With a hint, how many times over the expected saving must cover the cost."""
    first_capture: cost.Ratios | None = None
    """Its cost and saving as shares of an eager call, until a cache has measured its own."""

    def consider(self, layout: LayoutStats, ledger: CacheStats, outlook: Forecast) -> Decision:
        timing, calls_left = layout.fastest, outlook.calls_left
        # Cost and saving are both shares of the eager time, which so need not be known.
        ratios = cost.expected(layout.guarded, ledger, self.first_capture)
        repays = (calls_left or 0) * ratios.saving > self.margin * ratios.cost
        if timing is None and layout.guarded and outlook.repeats and repays and not outlook.hold:
            return Decision(State.TRIAL, "announced to repeat")
        settled = len(layout.eager_ms) >= TIMED_CALLS
        # A first call's choice of kernels may hide that it is compute-bound. A guarded call's falls
        # mostly in its nested caches; any other must be able to afford a capture made in vain.
        one_will_do = calls_left is not None and (
            layout.guarded or ratios.cost <= self.max_loss * calls_left
        )
        one_will_do |= layout.guarded and ledger.lost_ms < 0  # Savings so far pay for the risk.
        if timing is None or not (settled or one_will_do):
            return Decision(State.WATCHING, "has not repeated enough")
        if is_compute_bound(timing, layout.guarded):
            reason = f"compute-bound: the device lags {timing.backlog_ms:.0f} ms behind the host"
            return Decision(State.DECLINED if settled else State.WATCHING, reason)
        if not settled and is_compute_bound(cost.at_worst(timing), True, VERY_SLIGHT):
            return Decision(State.WATCHING, "may be compute-bound")
        if outlook.hold:
            return Decision(State.WATCHING, outlook.hold)
        if not timing.pieces_ms and layout.eager_bytes > outlook.budget_bytes:
            return Decision(State.DECLINED, "its eager call alone exceeds the memory bound")
        return self._weigh(layout, timing, ledger, outlook, ratios)

    def hold_pieces(self, timing: Timing | None) -> str | None:
        if timing is None:
            return "the enclosing call is not timed yet"
        return "the enclosing call is compute-bound" if is_compute_bound(timing, True) else None

    def _weigh(
        self,
        layout: LayoutStats,
        timing: Timing,
        ledger: CacheStats,
        outlook: Forecast,
        ratios: cost.Ratios,
    ) -> Decision:
        price = cost.price_ms(timing, ratios)
        if outlook.calls_left is None:
            if ledger.lost_ms + price > self.max_loss * ledger.eager_ms:
                return Decision(State.WATCHING, f"cannot afford {price:.0f} ms yet without a hint")
            return Decision(State.TRIAL, "repeats")
        share = layout.hinted_calls / outlook.calls_seen if outlook.calls_seen else 1.0
        saving = outlook.calls_left * share * ratios.saving * timing.own_ms
        if saving <= self.margin * price:
            return Decision(State.WATCHING, "too few calls left to repay a capture")
        return Decision(State.TRIAL, f"expected to save {saving:.0f} ms for {price:.0f} ms")


def _guesses_lose(layout: LayoutStats) -> bool:
    if not layout.replay_ms:
        return layout.guard_failures > layout.replays
    return layout.guard_failures * min(layout.replay_ms) > layout.replays * layout.saving_ms
