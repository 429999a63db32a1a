"""What each of a run's gates finds of a candidate."""

import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.plurals import counted
from harness.schema import Gates
from harness.scores import accuracy
from harness.scores.comparison import Comparison
from harness.scores.identity import Difference
from harness.scores.speed import Verdict
from harness.scores.timing import Timing

_OTHER_SCALES = 100
"""The untimed checks' tables are not those on which the baseline's variation was measured."""


class Gate(enum.StrEnum):
    PREDICTIONS = "predictions"
    ERROR = "error"
    TIME = "inference time"
    FIT_TIME = "fit time"
    MEMORY = "peak memory"


@dataclass
class Reading:
    """What one gate found of one candidate."""

    limit: str | None
    """None for a gate that is not set."""
    value: str | None
    """None where there is nothing to judge by."""
    size: float = 0.0
    """Larger is worse."""
    failures: tuple[str, ...] = ()


def readings(comparison: Comparison, gates: Gates) -> dict[Gate, Reading]:
    clocks = {"": comparison.infer, " in fit plus predict": comparison.total}
    return {
        Gate.PREDICTIONS: _of_predictions(comparison, gates),
        Gate.ERROR: _of_error(comparison, gates),
        Gate.TIME: _of_time(clocks, gates.max_slowdown),
        Gate.FIT_TIME: _of_time({" in the fit": comparison.train}, gates.max_fit_slowdown),
        Gate.MEMORY: _of_memory(comparison, gates.max_memory_increase),
    }


def failures(comparison: Comparison, gates: Gates) -> list[str]:
    return [said for each in readings(comparison, gates).values() for said in each.failures]


def tolerance(gates: Gates) -> str:
    absolute, relative = gates.tolerance, gates.relative_tolerance
    parts = [f"{absolute:g}"] * bool(absolute) + [f"{relative:g} of their size"] * bool(relative)
    return " plus ".join(parts)


def _of_predictions(comparison: Comparison, gates: Gates) -> Reading:
    others = sum(len(coverage.differences) for coverage in comparison.other_ways.values())
    value = f"{comparison.identical} of {counted(comparison.splits, comparison.unit)} identical"
    value += f", {counted(others, 'untimed check')} not" * bool(others)
    size = len(comparison.differences) + others
    if not comparison.must_match:
        return Reading(None, value, -1)
    failed = tuple(_identity(comparison, gates))
    by_error = gates.judges_by_error or comparison.baseline_varies
    limit = f"within {tolerance(gates)}" if gates.has_tolerance else "identical"
    return Reading(None if by_error and not failed else limit, value, size, failed)


def _identity(comparison: Comparison, gates: Gates) -> Iterator[str]:
    def count(changes: list[Difference]) -> int:
        return sum(not (change.tolerated or change.baseline_varies) for change in changes)

    how = f"by more than {tolerance(gates)} " if gates.has_tolerance else ""
    if not gates.judges_by_error and (beyond := count(comparison.differences)):
        yield f"predictions differ {how}on {beyond} of {comparison.splits} {comparison.unit}s"
    forgiven = -1.0
    if gates.judges_by_error or (comparison.baseline_varies and comparison.excused_gap is None):
        forgiven = math.inf
    elif comparison.excused_gap is not None:
        forgiven = _OTHER_SCALES * comparison.excused_gap
    for way, coverage in comparison.other_ways.items():
        # A difference of no size is a crash, a NaN or another shape, which no error gate forgives.
        bound = [c for c in coverage.differences if c.max_abs is None or c.max_abs > forgiven]
        if beyond := count(bound):
            tables = counted(coverage.tables, "small table")
            yield f"{way} predictions differ {how}on {beyond} of {tables}"


def _of_error(comparison: Comparison, gates: Gates) -> Reading:
    found, limit = comparison.accuracy, gates.max_error_increase
    stands_in = limit is None and comparison.must_match and comparison.baseline_varies
    shown = "not clearly higher" if stands_in else _share(limit)
    if found is None:
        return Reading(shown, "equal")
    if found.mean.verdict is None:
        return Reading(shown, None)
    everywhere = [("the mean", found.mean), *found.datasets.items()]
    sure = [(n, e.change) for n, e in everywhere if e.verdict is accuracy.Verdict.WORSE]
    if shown and (over := [(name, change) for name, change in sure if change > (limit or 0)]):
        much = "clearly" if limit is None else f"over {limit:.1%}"
        return _failed(shown, over, f"{much} more error on {_places(over)}")
    mean = [("the mean", found.mean.change)]
    if shown and limit is not None and found.mean.change > limit:
        return _failed(shown, mean, f"cannot rule out over {limit:.1%} more error on the mean")
    return Reading(shown, f"{found.mean.change:+.1%}", found.mean.change)


def _of_time(clocks: Mapping[str, Timing | None], limit: float | None) -> Reading:
    """Only what the verdict calls slower is called so here."""
    if (first := next(iter(clocks.values()))) is None:
        return Reading(_share(limit), None)
    worst, said = [], []
    for clock, timing in clocks.items():
        if timing is None or limit is None:
            continue
        overall = [
            ("the geometric mean", timing.geometric_mean),
            ("the summed time", timing.summed),
        ]
        past = [
            (n, e) for n, e in (*overall, *timing.datasets.items()) if 1 / e.speedup > 1 + limit
        ]
        slower = [(name, e) for name, e in past if e.verdict is Verdict.SLOWER]
        sure = [(name, 1 / e.speedup - 1) for name, e in slower]
        # Among many tables some always stray, so one fails the gate only if it is clearly slower.
        unsure = [(name, 1 / e.speedup - 1) for name, e in overall if 1 / e.speedup > 1 + limit]
        if over := sure or unsure:
            doubt = "" if any(not e.tentative for _, e in slower) else "cannot rule out being "
            said.append(f"{doubt}over {limit:.1%} slower{clock} on {_places(over)}")
            worst += [(name + clock, change) for name, change in over]
    if said:
        return _failed(str(_share(limit)), worst, *said)
    change = 1 / first.geometric_mean.speedup - 1
    return Reading(_share(limit), f"{change:+.1%}", change)


def _of_memory(comparison: Comparison, limit: float | None) -> Reading:
    if short := comparison.out_of_memory:
        failed = (f"out of memory on {short[0]}",) * (limit is not None)
        return Reading(_share(limit), "ran out", math.inf, failed)
    changes = [(name, ratio - 1) for name, ratio in comparison.memory_ratios.items()]
    if not changes:
        return Reading(_share(limit), None)
    if limit is not None and (over := [each for each in changes if each[1] > limit]):
        said = f"over {limit:.1%} more peak memory on {_places(over)}"
        return _failed(str(_share(limit)), over, said)
    worst = max(change for _, change in changes)
    return Reading(_share(limit), f"{worst:+.1%} at worst", worst)


def _failed(limit: str, over: list[tuple[str, float]], *said: str) -> Reading:
    place, change = max(over, key=lambda each: each[1])
    return Reading(limit, f"{change:+.1%} on {place}", change, said)


def _places(over: list[tuple[str, float]]) -> str:
    return ", ".join(name for name, _ in over)


def _share(limit: float | None) -> str | None:
    return None if limit is None else f"{limit:+.1%}"
