"""The report's first line: short, and true of both the predictions and the speed."""

import math
from collections.abc import Callable, Iterator

from harness.errors import Status
from harness.plurals import counted
from harness.scores import accuracy, gates
from harness.scores.comparison import MEMORY_STEP, Comparison
from harness.scores.gates import Gate
from harness.scores.ranking import Ranking
from harness.scores.speed import WIDEST_BOUND, Speedup, Verdict
from harness.scores.summary import Summary

_FAILURES = {
    Gate.PREDICTIONS: "predictions differ",
    Gate.ERROR: "less accurate",
    Gate.TIME: "too slow",
    Gate.FIT_TIME: "too slow to fit",
    Gate.MEMORY: "too much memory",
}
# A loss of this size is not headed "Passed" just because the data cannot prove it.
_SUSPECT_SPEEDUP, _SUSPECT_TABLE_SPEEDUP = 0.9, 0.75
_ONE_TABLE = " on one table"
_NAME_LENGTH = 20


def title(summary: Summary) -> str:
    if not (summary.complete or summary.missing):
        replicates = summary.replicates
        return f"INCOMPLETE: {replicates.finished} of {replicates.due} replicates finished"
    if not summary.complete:
        planned = counted(summary.planned.datasets, "dataset")
        return f"INCOMPLETE: {summary.finished.datasets} of {planned} finished"
    if summary.status is Status.BAD_INPUT:
        return "Refused: the package under test never ran"
    if not summary.comparisons:
        if summary.status is Status.GATE_FAILED:
            is_short = any(summary.baseline not in each for each in summary.out_of_memory.values())
            return f"FAILED: {_FAILURES[Gate.MEMORY if is_short else Gate.PREDICTIONS]}"
        alone = len(summary.variants) == 1
        return (
            f"Done: {'one variant' if alone else 'no table fitted in memory'}, nothing to compare"
        )
    if summary.ranking and summary.status is Status.PASSED:
        return _best(summary.ranking)
    word, speed = _speed(summary)
    if summary.status is Status.GATE_FAILED:
        found = [gates.readings(each, summary.gates) for each in summary.comparisons.values()]
        failed = [said for gate, said in _FAILURES.items() if any(x[gate].failures for x in found)]
        return f"FAILED: {', '.join(failed[:2])}{' and more' * (len(failed) > 2)}; {speed}"
    is_judged, predictions = _predictions(summary)
    is_heavier, memory = _memory(summary)
    word = word or ("More memory" if is_heavier else "Passed" if is_judged else "Done")
    return f"{word}: {predictions}; {speed}{memory}"


def _best(ranking: Ranking) -> str:
    best, quickest = ranking.most_accurate, ranking.quickest
    if best is None:
        name = min(ranking.models, key=lambda each: ranking.models[each].seconds)
        return f"Quickest: {name}; no model is trained, so none is most accurate"
    if sum(not each.seeded for each in ranking.models.values()) == 1:
        return f"Done: {best} is the only trained model"
    if quickest is None:
        return f"Lowest error: {best}; too few splits to tell which are clearly worse"
    return f"Most accurate: {best}; quickest that is not clearly worse: {quickest}"


def _memory(summary: Summary) -> tuple[bool, str]:
    """Whether some candidate takes more and gives no speed for it, and what to add."""
    heavier = {
        name: math.inf if each.out_of_memory else max(each.memory_ratios.values(), default=1)
        for name, each in summary.comparisons.items()
    }
    if (worst := max(heavier.values())) <= 1 + MEMORY_STEP:
        return False, ""
    is_unpaid = any(
        ratio > 1 + MEMORY_STEP
        and (
            ratio == math.inf or summary.comparisons[n].geometric_mean.verdict is not Verdict.FASTER
        )
        for n, ratio in heavier.items()
    )
    return is_unpaid, "; out of memory" if worst == math.inf else f"; memory {worst - 1:+.0%}"


def _predictions(summary: Summary) -> tuple[bool, str]:
    """Whether any gate has passed them, and what to say."""
    everyone = summary.comparisons.values()
    bound = [each for each in everyone if each.must_match or each.all_identical]
    if not bound:
        found = {each.accuracy.mean.verdict for each in everyone if each.accuracy}
        is_clear = len(found) == 1 and found <= {accuracy.Verdict.BETTER, accuracy.Verdict.WORSE}
        return False, f"other settings, {found.pop() if is_clear else 'other predictions'}"
    if len(summary.one_prediction) == summary.finished.datasets:
        return False, "one prediction for all rows, which shows nothing"
    if all(each.all_identical for each in bound):
        return True, "identical predictions" + " at equal settings" * (len(bound) < len(everyone))
    if varying := [each for each in bound if each.baseline_varies]:
        if not all(map(_is_bounded, varying)):
            return False, "not deterministic, accuracy unknown"
        return True, "not deterministic, no clear loss of accuracy"
    if summary.gates.judges_by_error:
        return True, "predictions differ, error within its limit"
    return True, "predictions within tolerance, not identical"


def _is_bounded(comparison: Comparison) -> bool:
    """Whether it is known how far the baseline varies, and how much worse the error can be."""
    error = comparison.accuracy.mean if comparison.accuracy else None
    if error is None or error.verdict is None or error.most is None:
        return False
    return comparison.excused_gap is not None and error.most <= WIDEST_BOUND


def _speed(summary: Summary) -> tuple[str | None, str]:
    """A first word where some candidate loses, and the figure that matters most."""
    timed = {n: c for n, c in summary.comparisons.items() if c.geometric_mean.verdict is not None}
    if not timed:
        return None, "no speed verdict"
    for word, loses in (("Slower", _is_slower), ("Perhaps slower", _is_suspect)):
        if losers := [(name, *each) for name in timed for each in _losses(timed[name], loses)]:
            name, speedup, where = min(losers, key=lambda each: (_ONE_TABLE in each[2], each[1]))
            where = where.replace("table", "stream") if summary.latency else where
            return word, f"{_who(summary, name)}{speedup:.2f}x as fast{where}"
    name = max(timed, key=lambda each: timed[each].geometric_mean.speedup)
    best = timed[name].geometric_mean
    if best.verdict is Verdict.FASTER:
        doubt = "perhaps " if best.tentative else ""
        return None, f"{_who(summary, name)}{doubt}{best.speedup:.2f}x as fast"
    return None, "no clear change in speed"


def _losses(
    comparison: Comparison, loses: Callable[[Speedup, bool], bool]
) -> Iterator[tuple[float, str]]:
    """The first kind of loss that it has, with the words for where."""
    clocks = {"": comparison.infer, " with its fit": comparison.total}
    found = [([each.geometric_mean], False, clock) for clock, each in clocks.items()]
    found += [
        ([*each.datasets.values()], True, _ONE_TABLE + clock) for clock, each in clocks.items()
    ]
    for figures, is_table, where in found:
        if lost := [each.speedup for each in figures if loses(each, is_table)]:
            yield min(lost), where
            return


def _is_slower(figures: Speedup, is_table: bool) -> bool:
    return figures.verdict is Verdict.SLOWER and not figures.tentative


def _is_suspect(figures: Speedup, is_table: bool) -> bool:
    least = _SUSPECT_TABLE_SPEEDUP if is_table else _SUSPECT_SPEEDUP
    is_low = figures.verdict is not None and figures.speedup < least
    return is_low or figures.verdict is Verdict.SLOWER


def _who(summary: Summary, name: str) -> str:
    if len(summary.comparisons) == 1:
        return ""
    return f"{name if len(name) <= _NAME_LENGTH else 'one variant'} is "
