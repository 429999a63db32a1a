"""Speedups, their 95% intervals, and the word for each."""

import enum
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.scores.estimates import ALPHA, LONE_SPLIT_NOISE, Estimate, weighted
from harness.store.records import GraphEvent

_ONE_OF_A_KIND = {GraphEvent.CAPTURE, GraphEvent.GUARD_FAILED}
_REPLAYED = {GraphEvent.REPLAY, GraphEvent.PIECES}
# Past this, "no change larger than" would say nothing.
WIDEST_BOUND = 0.2
_WIDEST_RANGE = 1e4
_TABLES_RISK = 0.001
"""About that of one table's verdict."""


class Verdict(enum.StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    UNCLEAR = "no clear change"


@dataclass
class Speedup:
    speedup: float
    low: float | None
    high: float | None
    verdict: Verdict | None
    """None where the candidate's graph cache was bypassed by every call."""
    within: float | None
    """With no clear change, the largest share that it can be. None for too little data."""
    least: float | None = None
    """With `most`, the range that the verdict rests on. It is wider than `low` to `high`."""
    most: float | None = None
    tentative: bool = False
    """Whether the machine alone could have made a gap of this size, so that it is "perhaps"."""

    @property
    def reach(self) -> float | None:
        """How far the range goes to either side, as a logarithm."""
        return None if self.most is None else math.log(self.most / self.speedup)


@dataclass
class Phases:
    first_call: float
    steady_state: float | None
    captured: bool
    break_even_split: int | None


def judge(
    estimate: Estimate, margin: float = 0.0, alpha: float = ALPHA, moderated: Estimate | None = None
) -> Speedup:
    """From a logarithm. `low` to `high` is its own 95% interval; the verdict risks `alpha`."""
    ends = (math.exp(end) if estimate.freedom else None for end in estimate.interval())
    found = Speedup(math.exp(estimate.value), next(ends), next(ends), Verdict.UNCLEAR, None)
    (low, high), doubt = (moderated or estimate).interval(alpha), math.log1p(margin)
    if high - low < math.log(_WIDEST_RANGE):
        found.least, found.most = math.exp(low - doubt), math.exp(high + doubt)
    if low > doubt:
        found.verdict = Verdict.FASTER
    elif high < -doubt:
        found.verdict = Verdict.SLOWER
    elif (bound := max(high, -low) + doubt) <= math.log1p(WIDEST_BOUND):
        found.within = math.expm1(bound)
    return found


def speedup(
    baseline: np.ndarray,
    candidate: np.ndarray,
    events: Sequence[tuple[str, str]],
    *sizes: Sequence[Hashable],
) -> Estimate:
    """The logarithm of the ratio of mean times.

    `events` says how both variants answered each split. That a capture is slow and a replay quick
    is no noise: a rerun would show it again. Noise is how the paired ratio scatters among splits
    that were answered alike. Each of `sizes` is a way to tell the splits' sizes. A size's first
    call is like no other in a model that prepares for it. In any other, setting it apart would only
    waste it, so the narrowest range counts.
    """
    kinds = list(_kinds(events))
    groupings = [kinds, *(_first_calls_apart(kinds, each) for each in sizes)]
    found = (_among_alike(baseline, candidate, each) for each in groupings)
    return min(found, key=lambda each: each.interval(_TABLES_RISK)[1])


def _first_calls_apart(kinds: list[Hashable], sizes: Sequence[Hashable]) -> list[Hashable]:
    firsts = set({size: position for position, size in reversed(list(enumerate(sizes)))}.values())
    return [position if position in firsts else kind for position, kind in enumerate(kinds)]


def _among_alike(baseline: np.ndarray, candidate: np.ndarray, kinds: list[Hashable]) -> Estimate:
    value = math.log(baseline.mean() / candidate.mean())
    ratios = np.log(baseline / candidate)
    weights = ((baseline / baseline.sum()) ** 2 + (candidate / candidate.sum()) ** 2) / 2
    alike = defaultdict(list)
    for position, kind in enumerate(kinds):
        alike[kind].append(position)
    # One scatter for all groups: two first calls alone would leave a single degree of freedom.
    freedom = len(ratios) - len(alike)
    if not freedom:
        return Estimate(value, 0.0, 0)
    scatter = sum(len(group) * ratios[group].var() for group in alike.values()) / freedom
    weights[[group[0] for group in alike.values() if len(group) == 1]] *= LONE_SPLIT_NOISE**2
    return Estimate(value, float(scatter * weights.sum()), freedom)


def _kinds(events: Sequence[tuple[str, str]]) -> Iterator[Hashable]:
    """A capture changes how much of a call replays, so replays on either side of it differ."""
    captures = 0
    for position, pair in enumerate(events):
        captures += GraphEvent.CAPTURE in pair
        if _ONE_OF_A_KIND.intersection(pair):
            yield position
        else:
            yield (pair, captures) if _REPLAYED.intersection(pair) else pair


def summed(estimates: Sequence[Estimate], baseline_s: Sequence[float]) -> Estimate:
    """The speedup of all datasets' time together."""
    before = np.array(baseline_s)
    after = before / np.exp([estimate.value for estimate in estimates])
    return weighted(math.log(before.sum() / after.sum()), estimates, after / after.sum())


def phases(baseline: np.ndarray, candidate: np.ndarray, events: Sequence[str]) -> Phases:
    """The first call, the last third's splits with no capture, and where captures were repaid."""
    count = len(baseline)
    captures = [i for i, event in enumerate(events) if event == GraphEvent.CAPTURE]
    steady = [i for i in range(max(count - max(count // 3, 1), 1), count) if i not in captures]
    break_even = None
    if captures:
        behind = np.flatnonzero(np.cumsum(baseline - candidate) < 0)
        ahead_from = max(behind[-1] + 1 if len(behind) else 0, captures[0] + 1)
        break_even = int(ahead_from) + 1 if ahead_from < count else None
    return Phases(
        first_call=float(baseline[0] / candidate[0]),
        steady_state=float(baseline[steady].sum() / candidate[steady].sum()) if steady else None,
        captured=bool(captures),
        break_even_split=break_even,
    )


def median_s_per_1k(splits: pd.DataFrame, column: str, rows: pd.Series) -> float:
    """TabArena's: the mean over a dataset's splits, then the median over datasets."""
    mean_time = splits.groupby("dataset")[column].mean()
    return float((1000 * mean_time / rows[mean_time.index]).median())
