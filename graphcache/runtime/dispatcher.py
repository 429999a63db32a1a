"""Finds a call's layout, and hands the call to the part that its state asks for."""

from typing import Any

from graphcache.context import Scope, current
from graphcache.cost import TIMED_CALLS
from graphcache.errors import HOOKS, Declined
from graphcache.key import Call
from graphcache.runtime import eager
from graphcache.runtime.capturer import Capturer
from graphcache.runtime.entries import Entry
from graphcache.runtime.idle import SAMPLED_CALLS
from graphcache.runtime.lifecycle import CONSIDERED, Event
from graphcache.runtime.replayer import Replayer
from graphcache.runtime.target import Target
from graphcache.stats import Forecast, LayoutStats, State


class Dispatcher:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.replayer = Replayer(target)
        self._capturer = Capturer(target, self.replayer)

    def check_hooks(self, recheck: bool) -> None:
        """Before any replay starts. With `recheck`, sees if a module with hooks was swapped out."""
        if self.target.weights.has_hooks():
            if recheck:
                self.target.weights_changed()
            if self.target.weights.has_hooks():
                self.target.refusals.add(HOOKS)
                raise Declined(HOOKS)

    def look_up(self, call: Call, scope: Scope) -> Entry:
        """With the policy's word on it. Raises `Declined` if the weights rule a graph out."""
        target = self.target
        target.timings.read()
        target.timings.judge()
        if target.shared is not None:
            target.entries.leave_spent_memory()
        entry, decision = self._find(call, scope)
        if self._needs_weights(entry, call, scope, decision):
            if entry.stats.state is State.KEPT and entry.graph and entry.graph.is_pure:
                self._hold_pieces(entry, scope)
                entry.graph.launch(call)  # The device works while the host checks the weights.
            if target.weights_changed():
                call.launched = False
                scope.pieces.clear()
                self.check_hooks(recheck=False)
                entry, decision = self._find(call, scope)
                self._needs_weights(entry, call, scope, decision)
        if refusal := target.weights.refusal(call.device):
            target.weights_changed()  # So that the next call sees if it was mended.
            target.refusals.add(refusal)
            raise Declined(refusal)
        if not entry.stats.calls:
            target.entries.add((call.key, target.weights.version), entry)
        if decision is not None:
            entry.on(*decision)
        return entry

    def serve(self, entry: Entry, call: Call, scope: Scope) -> Any:
        """`scope` comes with the hint, and is what caches nested in this call will see."""
        stats = entry.stats
        self._hold_pieces(entry, scope)
        stats.calls += 1
        stats.hinted_calls += scope.calls_left is not None
        self.target.timings.totals.eager_ms += stats.fastest.device_ms if stats.fastest else 0.0
        if entry.graph is not None:
            return self.replayer.replay(entry, call, scope)
        if stats.state is State.WATCHING:
            return eager.run_timed(self.target, entry, call, scope)
        if stats.state is State.TRIAL:
            return self._capturer.capture(entry, call, scope)
        return eager.run(self.target, entry, call)

    def _find(self, call: Call, scope: Scope) -> tuple[Entry, tuple[Event, str] | None]:
        target = self.target
        entry = target.entries.find((call.key, target.weights.version))
        if entry is None:
            stats = LayoutStats(call.describe(), target.guarded)
            device_bytes = target.backend.device_bytes(call.device)
            entry = Entry(stats, call.device, device_bytes, refusals=target.refusals)
        return entry, self._consider(entry, scope) if entry.stats.state is State.WATCHING else None

    def _consider(self, entry: Entry, scope: Scope) -> tuple[Event, str]:
        target = self.target
        if target.weights.unwatchable:
            target.refusals.add(target.weights.unwatchable)
            return Event.DECLINE, target.weights.unwatchable
        hint = scope.calls_left, scope.calls_seen, scope.hold, scope.repeats
        forecast = Forecast(entry.device_bytes, target.budget_bytes(entry), *hint)
        state, reason = target.policy.consider(entry.stats, target.timings.totals, forecast)
        # A recording sees side effects for itself. A plain capture would not.
        if state is State.TRIAL and entry.stats.calls and not (entry.stats.guarded or entry.probes):
            scope.hold = None
            return Event.WAIT, "to be checked for side effects first"
        return CONSIDERED[state], reason

    def _needs_weights(
        self, entry: Entry, call: Call, scope: Scope, decision: tuple[Event, str] | None
    ) -> bool:
        """The check takes up to 0.5 ms, and an eager call gives the right answer without.

        It also settles whether the call is probed for side effects, which takes two such checks.
        """
        event, is_watched = decision and decision[0], current.watch is not None
        may_be_captured = not (entry.stats.guarded or scope.hold)
        is_early = not entry.is_closed and entry.probes < TIMED_CALLS
        is_new = self.target.probed_version != self.target.weights.version and not scope.hold
        call.probe = is_early and (is_watched or may_be_captured or is_new)
        if entry.graph is not None or event is Event.CAPTURE or call.probe:
            return True
        # `train()` may have made it write, and `eval()` may mend a layout that was declined.
        may_write = is_watched and (entry.is_pure or not entry.is_closed)
        return may_write or entry.stats.calls % SAMPLED_CALLS == SAMPLED_CALLS - 1

    def _hold_pieces(self, entry: Entry, scope: Scope) -> None:
        timing = entry.stats.fastest or self.target.timings.totals.latest
        scope.hold = scope.hold or self.target.policy.hold_pieces(timing)
