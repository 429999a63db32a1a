"""Which of a run's gates a candidate fails."""

from collections.abc import Iterator

from harness.config import Gates
from harness.plurals import counted
from harness.scores import accuracy
from harness.scores.comparison import Comparison
from harness.scores.identity import Difference
from harness.scores.speed import Verdict
from harness.scores.timing import Timing


def failures(comparison: Comparison, gates: Gates) -> list[str]:
    return [
        said for gate in (of_predictions, of_speed, of_memory) for said in gate(comparison, gates)
    ]


def of_predictions(comparison: Comparison, gates: Gates) -> Iterator[str]:
    if comparison.must_match:
        yield from _identity(comparison, gates)
    if comparison.accuracy and gates.max_error_increase is not None:
        yield from _errors(comparison.accuracy, gates.max_error_increase)


def of_speed(comparison: Comparison, gates: Gates) -> Iterator[str]:
    yield from _slowdown(comparison.infer, gates.max_slowdown, "")
    yield from _slowdown(comparison.total, gates.max_slowdown, " in fit plus predict")
    yield from _slowdown(comparison.train, gates.max_fit_slowdown, " in the fit")


def of_memory(comparison: Comparison, gates: Gates) -> Iterator[str]:
    if (limit := gates.max_memory_increase) is not None and (
        hungry := [name for name, ratio in comparison.memory_ratios.items() if ratio > 1 + limit]
    ):
        yield f"over {limit:.1%} more peak memory on {', '.join(hungry)}"


def tolerance(gates: Gates) -> str:
    absolute, relative = gates.tolerance, gates.relative_tolerance
    parts = [f"{absolute:g}"] * bool(absolute) + [f"{relative:g} of their size"] * bool(relative)
    return " plus ".join(parts)


def _identity(comparison: Comparison, gates: Gates) -> Iterator[str]:
    def count(changes: list[Difference]) -> int:
        return sum(not change.tolerated for change in changes)

    how = f"by more than {tolerance(gates)} " if gates.has_tolerance else ""
    if not gates.judges_by_error and (beyond := count(comparison.differences)):
        yield f"predictions differ {how}on {beyond} of {comparison.splits} splits"
    for way, coverage in comparison.other_ways.items():
        # A difference of no size is a crash, a NaN or another shape, which no error gate forgives.
        bound = [c for c in coverage.differences if c.max_abs is None or not gates.judges_by_error]
        if beyond := count(bound):
            tables = counted(coverage.tables, "small table")
            yield f"{way} predictions differ {how}on {beyond} of {tables}"


def _errors(found: accuracy.Accuracy, limit: float) -> Iterator[str]:
    everywhere = [("the mean", found.mean), *found.datasets.items()]
    worse = accuracy.Verdict.WORSE
    if places := [n for n, e in everywhere if e.change > limit and e.verdict is worse]:
        yield f"over {limit:.1%} more error on {', '.join(places)}"
    elif found.mean.change > limit:
        yield f"cannot rule out over {limit:.1%} more error on the mean"


def _slowdown(timing: Timing | None, limit: float | None, clock: str) -> Iterator[str]:
    """Only what the verdict calls slower is called so here."""
    if timing is None or limit is None:
        return
    floor = 1 / (1 + limit)
    overall = [("the geometric mean", timing.geometric_mean), ("the summed time", timing.summed)]
    sure = [
        name
        for name, each in (*overall, *timing.datasets.items())
        if each.speedup < floor and each.verdict is Verdict.SLOWER
    ]
    if sure:
        yield f"over {limit:.1%} slower{clock} on {', '.join(sure)}"
    # Among many tables some always stray, so one fails the gate only if it is clearly slower.
    elif unsure := [name for name, each in overall if each.speedup < floor]:
        yield f"cannot rule out being over {limit:.1%} slower{clock} on {', '.join(unsure)}"
