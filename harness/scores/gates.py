"""Which of a run's gates a candidate fails."""

from collections.abc import Iterator

from harness.config import Gates
from harness.plurals import counted
from harness.scores.comparison import Comparison, Timing
from harness.scores.speed import Verdict


def failures(comparison: Comparison, gates: Gates) -> list[str]:
    found = list(_identity(comparison, gates)) if comparison.must_match else []
    found += _slowdown(comparison.infer, gates.max_slowdown, "")
    found += _slowdown(comparison.total, gates.max_slowdown, " in fit plus predict")
    found += _slowdown(comparison.train, gates.max_fit_slowdown, " in the fit")
    if (limit := gates.max_memory_increase) is not None and (
        hungry := [name for name, ratio in comparison.memory_ratios.items() if ratio > 1 + limit]
    ):
        found.append(f"over {limit:.1%} more peak memory on {', '.join(hungry)}")
    return found


def _identity(comparison: Comparison, gates: Gates) -> Iterator[str]:
    how = f"by more than {gates.tolerance:g} " if gates.tolerance else ""
    if beyond := sum(not change.is_tolerated(gates) for change in comparison.differences):
        yield f"predictions differ {how}on {beyond} of {comparison.splits} splits"
    for way, coverage in comparison.other_ways.items():
        if beyond := sum(not change.is_tolerated(gates) for change in coverage.differences):
            tables = counted(coverage.tables, "small table")
            yield f"{way} predictions differ {how}on {beyond} of {tables}"


def _slowdown(timing: Timing | None, limit: float | None, clock: str) -> Iterator[str]:
    if timing is None or limit is None:
        return
    floor = 1 / (1 + limit)
    overall = {"the geometric mean": timing.geometric_mean, "the summed time": timing.summed}
    places = [name for name, each in overall.items() if each.speedup < floor]
    # Among many tables some always stray, so one fails the gate only if it is clearly slower.
    places += [
        name
        for name, each in timing.datasets.items()
        if each.speedup < floor and each.verdict is Verdict.SLOWER
    ]
    if places:
        yield f"over {limit:.1%} slower{clock} on {', '.join(places)}"
