"""A range of commits, each against one anchor: where something changed between two of them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.scores.accuracy import Verdict as Accuracy
from harness.scores.comparison import MEMORY_STEP, Comparison
from harness.scores.speed import Speedup, Verdict
from harness.scores.summary import Summary
from harness.scores.timing import Timing, next_look
from harness.store.run import Run

# A suspicion costs only a run, which then decides. So it is raised at this share of the range.
_SUSPICION = 0.6
_LARGE, _LARGE_ON_A_TABLE = math.log(1.1), math.log(1.25)
"""A ratio past these is followed up, however wide its range."""
_MEANS = ("infer", "fit", "memory")
_CLEAR = (Verdict.FASTER, Verdict.SLOWER)


@dataclass
class Ratio:
    """A commit's figure over the anchor's."""

    value: float = 1.0
    reach: float | None = 0.0
    """How far its logarithm may be off. None if that is not known."""


@dataclass
class Point:
    """One build. The defaults are the anchor's own."""

    infer: Ratio = field(default_factory=Ratio)
    fit: Ratio | None = field(default_factory=Ratio)
    memory: Ratio | None = field(default_factory=Ratio)
    error: Ratio = field(default_factory=Ratio)
    bits: str | None = ""
    """Equal for equal predictions, and empty for the anchor's. None if the anchor's own vary."""
    tables: dict[str, dict[str, Ratio]] = field(default_factory=dict)
    """The first three figures again, by table."""
    one_prediction: bool = False
    """Whether the anchor gives all rows the same."""

    def figures(self) -> dict[tuple[str, str | None], Ratio]:
        """By name and table. The means have no table."""
        found: dict[tuple[str, str | None], Ratio] = {
            (name, None): ratio for name in _MEANS if (ratio := getattr(self, name))
        }
        return found | {(n, t): x for n, each in self.tables.items() for t, x in each.items()}


def point_of(run: Run, summary: Summary) -> Point:
    ((candidate, found),) = summary.comparisons.items()
    hashes = [r.prediction_sha256 for d in run.finished for r in run.sides(d.name, candidate)[1]]
    bits = "" if found.all_identical else hashlib.sha256(repr(hashes).encode()).hexdigest()
    if others := [way for way, coverage in found.other_ways.items() if coverage.differences]:
        bits += repr([found.other_ways[way].differences for way in others])
    error = Ratio()
    if found.accuracy:
        mean = found.accuracy.mean
        error = Ratio(1 + mean.change, None if mean.most is None else mean.most - mean.change)
    memory = {name: Ratio(ratio, MEMORY_STEP) for name, ratio in found.memory_ratios.items()}
    clocks = {"infer": found.infer.datasets, "fit": found.train.datasets if found.train else {}}
    tables = {n: {t: _ratio(x) for t, x in each.items()} for n, each in clocks.items()}
    is_noise = bool(found.differences) and all(each.baseline_varies for each in found.differences)
    return Point(
        infer=_ratio(found.geometric_mean),
        fit=_ratio(found.train.geometric_mean) if found.train else None,
        memory=Ratio(_mean(found.memory_ratios.values()), MEMORY_STEP) if memory else None,
        error=error,
        bits=None if is_noise else bits,
        tables=tables | {"memory": memory} if len(run.finished) > 1 else {},
        one_prediction=len(summary.one_prediction) == len(run.finished),
    )


def may_differ(before: Point, after: Point) -> bool:
    if not (before.bits or after.bits) and None in (before.bits, after.bits):
        if _excess(before.error, after.error, _LARGE) > 1:
            return True
    elif before.bits != after.bits:
        return True
    old, new = before.figures(), after.figures()
    return any(_apart(key, old, new) > 1 for key in old.keys() | new.keys())


def furthest_apart(points: Mapping[str, Point]) -> tuple[str, str] | None:
    """The two, in their order, between which some figure has moved most, if that is suspect."""
    figures = {commit: point.figures() for commit, point in points.items()}
    places = {commit: place for place, commit in enumerate(points)}
    found: dict[tuple[str, str], float] = defaultdict(float)
    for key in dict.fromkeys(key for each in figures.values() for key in each):
        values = {commit: each.get(key, Ratio()).value for commit, each in figures.items()}
        ends = (end(values, key=values.__getitem__) for end in (min, max))
        first, last = sorted(ends, key=places.__getitem__)
        found[first, last] = max(found[first, last], _apart(key, figures[first], figures[last]))
    pair = max(found, key=found.__getitem__, default=None)
    return pair if pair and found[pair] > 1 else None


def smallest_seen(points: Iterable[Point], on_a_table: bool) -> float | None:
    """The share by which inference time must change to be sure to show. None with no ratios."""
    large = _LARGE_ON_A_TABLE if on_a_table else _LARGE
    found = [
        large if ratio.reach is None else ratio.reach
        for point in points
        for (name, table), ratio in point.figures().items()
        if name == "infer" and (table is not None) == on_a_table
    ]
    # A change shows once it is clear of the range, and is itself measured within that range.
    return math.expm1(2 * min(max(found), large)) if any(found) else None


def needs_more_data(summary: Summary, budget_s: float) -> bool:
    have, found = summary.replicates.finished, summary.comparisons["head"]
    more, spent_s = next_look(have), summary.time.total_s if summary.time else 0.0
    is_unclear = any(
        _is_large_and_unclear(figures, table)
        for timing in filter(None, (found.infer, found.train))
        for table, figures in _by_table(timing).items()
    )
    return is_unclear and more > have and spent_s * more / have <= budget_s


def changes(found: Comparison) -> Iterator[str]:
    """What a run of two builds, in turns, shows to have changed."""
    for clock, timing in (("inference", found.infer), ("fit", found.train)):
        yield from _changes_in_time(clock, timing) if timing else ()
    if ratios := found.memory_ratios:
        table = max(ratios, key=lambda each: abs(math.log(ratios[each])))
        if abs(math.log(mean := _mean(ratios.values()))) > MEMORY_STEP:
            yield f"peak memory {mean - 1:+.1%}"
        elif abs(math.log(ratios[table])) > MEMORY_STEP:
            yield f"peak memory {ratios[table] - 1:+.1%} on {table}"
    if found.out_of_memory:
        yield f"out of memory on {found.out_of_memory[0]}"
    error = found.accuracy.mean if found.accuracy and found.accuracy.mean.verdict else None
    if beyond := sum(not each.baseline_varies for each in found.differences):
        by = f", error {error.change:+.2%}" if error else ""
        yield f"predictions change on {beyond} of {found.splits} splits{by}"
    elif found.differences:
        if error and error.verdict is not Accuracy.UNCLEAR:
            yield f"{error.verdict}: error {error.change:+.2%}"
    elif ways := [way for way, coverage in found.other_ways.items() if coverage.differences]:
        yield f"predictions change in {' and '.join(ways)}"


def _changes_in_time(clock: str, timing: Timing) -> Iterator[str]:
    """The mean's, or else that of the table that moved most. A clear one comes first."""
    figures = _by_table(timing)
    clear = [
        table for table, each in figures.items() if each.verdict in _CLEAR and not each.tentative
    ]
    tables = clear or [t for t, each in figures.items() if _is_large_and_unclear(each, t)]
    if tables:
        table = max(tables, key=lambda t: (t is None, abs(math.log(figures[t].speedup))))
        speedup, where = figures[table].speedup, f" on {table}" * (table is not None)
        word = f"{'perhaps ' * (not clear)}{Verdict.FASTER if speedup > 1 else Verdict.SLOWER}"
        yield f"{word}: {clock} time {1 / speedup - 1:+.1%}{where}"


def _by_table(timing: Timing) -> dict[str | None, Speedup]:
    found: dict[str | None, Speedup] = {None: timing.geometric_mean}
    return found | dict(timing.datasets.items())


def _is_large_and_unclear(figures: Speedup, table: str | None) -> bool:
    large = _LARGE if table is None else _LARGE_ON_A_TABLE
    is_large = abs(math.log(figures.speedup)) > large
    return figures.tentative or (figures.verdict is Verdict.UNCLEAR and is_large)


def _mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.log([*ratios]).mean()))


def _ratio(speedup: Speedup) -> Ratio:
    return Ratio(1 / speedup.speedup, speedup.reach)


def _apart(key: tuple[str, str | None], *sides: Mapping[tuple[str, str | None], Ratio]) -> float:
    """The anchor has no figures by table, which are all 1."""
    before, after = (side.get(key, Ratio()) for side in sides)
    return _excess(before, after, _LARGE if key[1] is None else _LARGE_ON_A_TABLE)


def _excess(before: Ratio, after: Ratio, large: float) -> float:
    """Their gap, over the least that is suspect."""
    if min(before.value, after.value) <= 0:
        return 0.0
    reaches = (math.inf if each.reach is None else each.reach for each in (before, after))
    least = min(_SUSPICION * math.hypot(*reaches), large)
    gap = abs(math.log(after.value / before.value))
    return gap / least if least else math.inf * gap if gap else 0.0
