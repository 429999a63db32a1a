"""The report's first line: short, and true of both the predictions and the speed."""

from harness.errors import Status
from harness.plurals import counted
from harness.scores import accuracy, gates
from harness.scores.comparison import Comparison
from harness.scores.gates import Gate
from harness.scores.speed import Speedup, Verdict
from harness.scores.summary import Summary

_FAILURES = {
    Gate.PREDICTIONS: "predictions differ",
    Gate.ERROR: "less accurate",
    Gate.TIME: "too slow",
    Gate.FIT_TIME: "too slow to fit",
    Gate.MEMORY: "too much memory",
}
# A loss of this size is not headed "Passed" just because the data cannot prove it.
_SUSPECT_SPEEDUP = 0.9
_NAME_LENGTH = 20


def title(summary: Summary) -> str:
    if not (summary.complete or summary.missing):
        replicates = summary.replicates
        return f"INCOMPLETE: {replicates.finished} of {replicates.due} replicates finished"
    if not summary.complete:
        planned = counted(summary.planned.datasets, "dataset")
        return f"INCOMPLETE: {summary.finished.datasets} of {planned} finished"
    if not summary.comparisons:
        if summary.status is Status.GATE_FAILED:
            return f"FAILED: {_FAILURES[Gate.PREDICTIONS]}"
        alone = len(summary.variants) == 1
        return (
            f"Done: {'one variant' if alone else 'no table fitted in memory'}, nothing to compare"
        )
    word, speed = _speed(summary)
    if summary.status is Status.GATE_FAILED:
        found = [gates.readings(each, summary.gates) for each in summary.comparisons.values()]
        failed = [said for gate, said in _FAILURES.items() if any(x[gate].failures for x in found)]
        return f"FAILED: {', '.join(failed[:2])}{' and more' * (len(failed) > 2)}; {speed}"
    is_judged, predictions = _predictions(summary)
    return f"{word or ('Passed' if is_judged else 'Done')}: {predictions}; {speed}"


def _predictions(summary: Summary) -> tuple[bool, str]:
    """Whether any gate has passed them, and what to say."""
    everyone = summary.comparisons.values()
    bound = [each for each in everyone if each.must_match or each.all_identical]
    if not bound:
        found = {each.accuracy.mean.verdict for each in everyone if each.accuracy}
        is_clear = len(found) == 1 and found <= {accuracy.Verdict.BETTER, accuracy.Verdict.WORSE}
        return False, f"other settings, {found.pop() if is_clear else 'other predictions'}"
    if all(each.all_identical for each in bound):
        return True, "identical predictions" + " at equal settings" * (len(bound) < len(everyone))
    if varying := [each for each in bound if each.baseline_varies]:
        if any(each.accuracy and each.accuracy.mean.verdict is None for each in varying):
            return False, "not deterministic, accuracy unknown"
        return True, "not deterministic, no clear loss of accuracy"
    if summary.gates.judges_by_error:
        return True, "predictions differ, error within its limit"
    return True, "predictions within tolerance, not identical"


def _speed(summary: Summary) -> tuple[str | None, str]:
    """A first word where some candidate loses, and the figure that matters most."""
    timed = {n: c for n, c in summary.comparisons.items() if c.geometric_mean.verdict is not None}
    if not timed:
        return None, "no speed verdict"
    for word, loses in (("Slower", _is_slower), ("Perhaps slower", _is_suspect)):
        for clock, figures in _clocks(timed).items():
            if losers := {name: each for name, each in figures.items() if loses(each)}:
                name = min(losers, key=lambda each: losers[each].speedup)
                return word, f"{_who(summary, name)}{losers[name].speedup:.2f}x as fast{clock}"
    name = max(timed, key=lambda each: timed[each].geometric_mean.speedup)
    best = timed[name].geometric_mean
    if best.verdict is Verdict.FASTER:
        return None, f"{_who(summary, name)}{best.speedup:.2f}x as fast"
    return None, "no clear change in speed"


def _clocks(timed: dict[str, Comparison]) -> dict[str, dict[str, Speedup]]:
    return {
        "": {name: each.geometric_mean for name, each in timed.items()},
        " with its fit": {name: each.total.geometric_mean for name, each in timed.items()},
    }


def _is_slower(figures: Speedup) -> bool:
    return figures.verdict is Verdict.SLOWER


def _is_suspect(figures: Speedup) -> bool:
    return figures.speedup < _SUSPECT_SPEEDUP


def _who(summary: Summary, name: str) -> str:
    if len(summary.comparisons) == 1:
        return ""
    return f"{name if len(name) <= _NAME_LENGTH else 'one variant'} is "
