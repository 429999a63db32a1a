"""The report's sentences, as plain text that each format escapes for itself."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from harness.config import AUTO, Inference
from harness.models.base import built_in
from harness.plurals import counted
from harness.scores import gates
from harness.scores.accuracy import Change, ErrorChange
from harness.scores.comparison import Comparison
from harness.scores.speed import Speedup, Verdict
from harness.scores.summary import Summary
from harness.store.records import ModelRecord, PoolKind, WeightsKind, WeightsRecord

_WEIGHTS = {
    WeightsKind.PRETRAINED: "pretrained weights",
    WeightsKind.SEEDED: "seeded weights",
    WeightsKind.FOLDER: "weights from a folder",
    WeightsKind.OWN: "the engine's own weights",
}
_CLOCKS = {
    Inference.FITTED_RECIPE: (
        "fit time is the recipe's fit on the training rows; inference time is its transform of "
        "the test rows and the network on all rows"
    ),
    Inference.STATELESS: (
        "fit time is only the upload of the training rows; inference time is the recipe's fit "
        "and transform, and the network on all rows"
    ),
    Inference.KV_CACHE: (
        "fit time is the recipe's fit and the network on the training rows; inference time is "
        "the recipe's transform and the network on the test rows"
    ),
}


def title(summary: Summary) -> str:
    comparisons = summary.comparisons
    if not (summary.complete or summary.missing):
        replicates = summary.replicates
        return f"INCOMPLETE: {replicates.finished} of {replicates.due} replicates finished"
    if not summary.complete:
        planned = counted(summary.planned.datasets, "dataset")
        return f"INCOMPLETE: {summary.finished.datasets} of {planned} finished"
    if not comparisons:
        return "Done: one variant, nothing to compare"
    if summary.status:
        return "FAILED: " + "; ".join(
            f"{name}: {failure}"
            for name, each in comparisons.items()
            for failure in each.gate_failures
        )
    free = [
        name for name, each in comparisons.items() if not (each.must_match or each.all_identical)
    ]
    bound = [each for name, each in comparisons.items() if name not in free]
    aside = f"the predictions of {', '.join(free)} differ, and were not required to match"
    if not bound:
        return f"Done: {aside}"
    passed = "Passed: identical predictions"
    if not all(each.all_identical for each in bound):
        passed = f"Passed: {_allowance(summary, bound)}"
    return f"{passed} where the settings are equal; {aside}" if free else passed


def _allowance(summary: Summary, bound: list[Comparison]) -> str:
    if not summary.gates.judges_by_error:
        return f"predictions within {gates.tolerance(summary.gates)}, but not identical"
    limit = summary.gates.max_error_increase
    text = f"predictions differ, and the mean error is at most {limit:.1%} higher"
    ways = {way for each in bound for way, found in each.other_ways.items() if found.differences}
    unscored = f"; the accuracy of {' and '.join(sorted(ways))}, which also changed, is not known"
    return text + unscored * bool(ways)


def conditions(summary: Summary) -> str:
    """The card, the data and the weights, which every figure carries."""
    devices = [kind.device for kind in summary.hardware]
    text = conditions_of(devices, summary.data, map(summary.weights_of, summary.variants))
    return text if summary.complete else f"INCOMPLETE RUN. {text}"


def conditions_of(devices: list[str], data: str, weights: Iterable[WeightsRecord]) -> str:
    kinds = " + ".join(dict.fromkeys(_WEIGHTS[each.kind] for each in weights))
    return f"{' + '.join(dict.fromkeys(devices)) or 'No device'}, {data} data, {kinds}"


def model_name(model: ModelRecord) -> str:
    if model.custom_engine:
        return f"Engine {model.engine}"
    return " ".join(filter(None, (model.title, model.size)))


def what_ran(summary: Summary) -> str:
    model, done = summary.model, summary.finished
    attention = "" if model.attention == "auto" else f", {model.attention} attention"
    may_ignore_settings = model.custom_engine or model.name not in built_in()
    text = (
        f"Suite {summary.suite}, {counted(done.datasets, 'dataset')}, "
        f"{counted(done.splits, 'split')}: {conditions(summary)}. {model_name(model)}, "
        f"{'asked for ' if may_ignore_settings else ''}"
        f"{counted(model.num_estimators, 'estimator')}, {model.precision}{attention}."
    )
    if summary.on_gpu:
        return text
    fused = any(variant.fused for variant in summary.variants.values())
    return f"{text} No GPU was used, so no graph was captured{' and no kernel fused' * fused}."


def clocks(summary: Summary) -> list[str]:
    """Each way to predict that was timed, and what falls into its two times."""
    lines = []
    for model in map(summary.model_of, summary.variants):
        if model.custom_engine:
            lines.append(
                f"The engine was asked for {model.inference}, and takes both times itself."
            )
        else:
            lines.append(f"Timed as {model.inference}: {_CLOCKS[model.inference]}.")
    return list(dict.fromkeys(lines))


def verdicts(summary: Summary) -> list[str]:
    return [
        f"{name} against {summary.baseline}: {_speed(each)} {_identity(summary, name, each)}"
        f"{_accuracy(each)}"
        for name, each in summary.comparisons.items()
    ]


def _speed(comparison: Comparison) -> str:
    mean, total = comparison.geometric_mean, comparison.total.geometric_mean
    if mean.verdict is None:
        return "no speed verdict, since every call bypassed its graph cache."
    words = Counter(figures.verdict for figures in comparison.datasets.values())
    return (
        f"{verdict(mean)}, {interval(mean)} in geometric mean. Faster on {words[Verdict.FASTER]} "
        f"of {counted(words.total(), 'dataset')}, slower on {words[Verdict.SLOWER]}. "
        f"Fit plus predict: {verdict(total)}, {interval(total)}."
    )


def _identity(summary: Summary, name: str, comparison: Comparison) -> str:
    text = f"{comparison.identical} of {counted(comparison.splits, 'split')} identical"
    if not comparison.must_match:
        return f"{text}; its model settings differ, so they were not required to match."
    parts, unchecked = [text], []
    for way in (way for way in Inference if way != summary.model_of(name).inference):
        coverage = comparison.other_ways.get(way)
        if coverage and coverage.tables:
            same = coverage.tables - len(coverage.differences)
            parts.append(f"{way}, untimed, on {same} of {counted(coverage.tables, 'small table')}")
        elif coverage:
            parts.append(f"{way} not checked, as the baseline fails ({coverage.baseline_error})")
        else:
            unchecked.append(way)
    if unchecked:
        parts.append(f"{' and '.join(unchecked)} not checked")
    return f"{'; '.join(parts)}."


def _accuracy(comparison: Comparison) -> str:
    if (found := comparison.accuracy) is None:
        return ""
    if found.mean.verdict is None:
        return " Seeded weights give no accuracy verdict."
    word = error_verdict(found.mean)
    elo = f", Elo {change(found.elo, '+.1f')}" if found.elo else ""
    return (
        f" Accuracy: {word}, error {change(found.mean)} in the mean{elo}. Lower error on "
        f"{found.wins} of {counted(len(found.datasets), 'dataset')}, higher on {found.losses}."
    )


def verdict(figures: Speedup) -> str:
    if figures.verdict is not Verdict.UNCLEAR:
        return figures.verdict or "no verdict"
    if figures.within is None:
        return "too little data"
    return f"no change larger than {math.ceil(1000 * figures.within) / 1000:.1%}"


def error_verdict(figures: ErrorChange) -> str:
    return "too little data" if figures.low is None else str(figures.verdict)


def change(figures: Change, style: str = "+.2%") -> str:
    reach = "" if figures.low is None else f" ({figures.low:{style}} to {figures.high:{style}})"
    return f"{figures.change:{style}}{reach}"


def evidence(summary: Summary) -> str:
    """What a speed verdict rests on."""
    count = summary.replicates.finished
    if count == 1:
        margin = f"{100 * summary.gates.noise_margin:g}%"
        more = (
            "limits.replicates_s allowed no more"
            if summary.replicates.asked == AUTO
            else ("replicates=auto finds smaller ones")
        )
        return f"Each variant ran in one process, so a verdict needs a gap of {margin}; {more}."
    return f"Each variant ran in {count} fresh processes, and the intervals are over those."


def interval(figures: Speedup) -> str:
    reach = f" ({figures.low:.2f} to {figures.high:.2f})" if figures.low is not None else ""
    return f"{figures.speedup:.2f}x{reach}"


def has_seeded_weights(summary: Summary) -> bool:
    return any(summary.weights_of(name).kind is WeightsKind.SEEDED for name in summary.variants)


def ranks(summary: Summary) -> bool:
    """Whether a plot may rank the variants within the pool."""
    return bool(summary.pool.methods) and not has_seeded_weights(summary)


def notes(summary: Summary) -> list[str]:
    pool, lines = summary.pool, []
    if pool.methods:
        version = f" as of {pool.version}" if pool.version else ""
        lines.append(
            f"Elo pool: {pool.name}{version} ({len(pool.methods)} methods, {pool.anchor} at 1000). "
            "Elo moves with the pool, so it compares only within one."
        )
    elif summary.finished.datasets:
        command = "harness report" if pool.kind is PoolKind.OFFICIAL else "harness references"
        lines.append(f"No Elo yet: its pool, {pool.name}, is missing. {command} RUN adds it.")
    if has_seeded_weights(summary):
        lines.append("Elo from seeded weights says nothing of accuracy.")
    return lines


def problems(summary: Summary) -> list[str]:
    lines = [f"Not finished: {', '.join(summary.missing)}."] if summary.missing else []
    for failure in summary.failures:
        place = ", ".join(filter(None, (failure.dataset, failure.variant)))
        log = f" Log: {failure.log}" if failure.log else ""
        timed = failure.dataset and failure.variant in ("", *summary.variants)
        mended = timed and failure.dataset not in summary.missing
        kind = "Failure, later rerun" if mended else "Failure"
        lines.append(f"{kind}: {place}{': ' if place else ''}{failure.message}.{log}")
    return lines + [f"Warning: {warning}" for warning in summary.warnings]


def number(value: Any, style: str, unit: str = "") -> str:
    return "n/a" if value is None else f"{value:{style}}{unit}"


def mebibytes(size: float | None) -> str:
    return "n/a" if size is None else f"{size / 2**20:,.0f}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
