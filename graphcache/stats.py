"""What has been measured: of one call, of one layout and of a whole cache."""

import enum
import math
from dataclasses import dataclass, field, replace

_TIMINGS_KEPT = 8


class State(enum.StrEnum):
    WATCHING = "watching"
    """Runs eagerly, and may be captured later."""
    TRIAL = "trial"
    """Has a graph that is still to be judged."""
    KEPT = "kept"
    DROPPED = "dropped"
    """Had a graph, and runs eagerly from now on."""
    DECLINED = "declined"
    """Never had a graph, and runs eagerly from now on."""


@dataclass(frozen=True)
class Timing:
    """One eager call."""

    device_ms: float
    host_ms: float
    pieces_ms: float = 0.0
    """Time inside nested caches, which a graph of this call leaves as it is."""
    pieces_backlog_ms: float = 0.0

    @property
    def own_ms(self) -> float:
        return max(self.device_ms - self.pieces_ms, 0.0)

    @property
    def pieces_host_ms(self) -> float:
        return max(self.pieces_ms - self.pieces_backlog_ms, 0.0)

    @property
    def backlog_ms(self) -> float:
        """How long the device worked on after the host had launched everything."""
        return max(self.device_ms - self.host_ms, self.pieces_backlog_ms, 0.0)


@dataclass
class LayoutStats:
    """One input layout's measurements, and what was decided from them."""

    layout: str
    guarded: bool = False
    state: State = State.WATCHING
    reason: str = "not timed yet"
    calls: int = 0
    hinted_calls: int = 0
    """The calls that `expect` had announced."""
    replays: int = 0
    guard_failures: int = 0
    eager_ms: list[float] = field(default_factory=list)
    """The latest timed eager calls, or estimates where a capture came before the second."""
    replay_ms: list[float] = field(default_factory=list)
    fastest: Timing | None = None
    capture_ms: float = 0.0
    """What recording and capturing added to their call."""
    pool_bytes: int = 0
    """The graph's pool and fixed buffers. Still given after a drop has freed them."""
    eager_bytes: int = 0
    """How far an eager call grew the allocator: a lower bound on the pool."""
    steps_apart: int = 0
    """The nested caches and uncapturable operators that a replay runs between its graphs."""
    verified: int = 0
    """The replays that `verify=` compared with eager."""

    @property
    def saving_ms(self) -> float:
        """What one replay saves, or 0 before one was timed."""
        if self.fastest is None or not self.replay_ms:
            return 0.0
        return self.fastest.device_ms - min(self.replay_ms)

    def copy(self) -> "LayoutStats":
        return replace(self, eager_ms=[*self.eager_ms], replay_ms=[*self.replay_ms])

    def add_eager(self, timing: Timing) -> None:
        self.eager_ms = [*self.eager_ms, timing.device_ms][-_TIMINGS_KEPT:]
        if self.fastest is None or timing.device_ms < self.fastest.device_ms:
            self.fastest = timing


@dataclass
class CacheStats:
    """What a cache has learnt across its layouts."""

    dropped_eager_ms: float = math.inf
    """The shortest eager time of a layout whose graph was not worth its memory."""
    eager_ms: float = 0.0
    """What all calls so far would have taken with no cache."""
    lost_ms: float = 0.0
    """Captures and failed guesses, less savings. Negative once the cache is ahead."""
    cost_ratio: float | None = None
    """The last capture's cost, over the time of the eager work that it replaced."""
    saving_ratio: float | None = None
    """The last judged graph's saving, over the same."""
    latest: Timing | None = None


@dataclass(frozen=True)
class Forecast:
    """What is known of the calls to come."""

    device_bytes: int
    budget_bytes: int
    calls_left: int | None = None
    """Announced calls after this one."""
    calls_seen: int = 0
    """Announced calls of the same group before this one."""
    hold: str | None = None
    """Why the enclosing call wants no capture now."""
    repeats: bool = False
    """Whether the caller knows that this call's layout will come again."""
