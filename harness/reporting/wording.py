"""The report's sentences, as plain text that each format escapes for itself."""

import math
import shlex
from collections.abc import Iterable
from typing import Any

from harness.dataset import SCALING
from harness.plurals import counted
from harness.schema import AUTO, Protocol, WeightsKind
from harness.scores.accuracy import Change, ErrorChange
from harness.scores.comparison import Comparison
from harness.scores.speed import Speedup, Verdict
from harness.scores.summary import Summary
from harness.store.experiment import ModelRecord, PoolKind, WeightsRecord

_WEIGHTS = {
    WeightsKind.PRETRAINED: "pretrained weights",
    WeightsKind.SEEDED: "seeded weights",
    WeightsKind.FOLDER: "weights from a folder",
    WeightsKind.OWN: "the model's own weights",
}
_ERRORS = {
    "roc_auc": "1 - ROC AUC",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "root_mean_squared_error": "RMSE",
}
_SCORES = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "roc_auc",
    "r2",
    "mcc",
    "kappa",
    "pac",
    "pearson",
    "spearman",
)
_PROTOCOLS = {
    Protocol.OUTER: "Outer protocol: one fit on each split's training rows",
    Protocol.BAGGED: "Bagged protocol: eight folds on each split's training rows, all in fit time",
    Protocol.REQUESTS: "One fit for each stream, then its requests, in the variants' turns",
}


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
    subset = f" (subset {', '.join(summary.subset)})" if summary.subset else ""
    settings = [
        model.num_estimators and counted(model.num_estimators, "estimator"),
        model.precision,
        None if model.attention in (None, "auto") else f"{model.attention} attention",
        *(
            f"{key}={value}"
            for key, value in ((model.settings or {}) | (model.params or {})).items()
        ),
    ]
    listed = ", ".join(map(str, filter(None, settings)))
    asked = "asked for " * model.is_outside
    whole, part = ("stream", "request") if summary.latency else ("dataset", "split")
    text = (
        f"Suite {summary.suite}{subset}, {counted(done.datasets, whole)}, "
        f"{counted(done.splits, part)}: {conditions(summary)}."
    )
    if not summary.ranking:
        text += f" {model_name(model)}{f', {asked}{listed}' if listed else ''}."
    variants = summary.variants.values()
    if summary.on_gpu or not any(each.graph != "none" or each.fused for each in variants):
        return text
    fused = any(variant.fused for variant in variants)
    return f"{text} No GPU was used, so no graph was captured{' and no kernel fused' * fused}."


def clocks(summary: Summary) -> list[str]:
    """The protocol, each way to predict that was timed, and what falls into its two times."""
    lines = [f"{_PROTOCOLS[summary.protocol]}."]
    for model in map(summary.model_of, summary.variants):
        way = model.inference
        if model.is_outside:
            asked = f"was asked for {way}, and " if way and model.facts.ways else ""
            lines.append(f"The engine {asked}takes both times itself.")
        elif way:
            lines.append(f"Timed as {way}: {model.facts.ways.get(way, 'see the model')}.")
    return list(dict.fromkeys(lines))


def verdicts(summary: Summary) -> list[str]:
    return [
        f"{name} against {summary.baseline}: {_speed(each)} {_identity(summary, name, each)}"
        f"{_variation(summary, each)}{_accuracy(each)}"
        + "".join(f" Failed: {failure}." for failure in each.gate_failures)
        for name, each in summary.comparisons.items()
    ]


def _speed(comparison: Comparison) -> str:
    mean, total = comparison.geometric_mean, comparison.total.geometric_mean
    if mean.verdict is None:
        return "no speed verdict, since every call bypassed its graph cache."
    tables = comparison.datasets.values()

    def tally(ahead: bool, word: Verdict) -> str:
        count = sum(each.speedup > 1 if ahead else each.speedup < 1 for each in tables)
        sure = sum(each.verdict is word and not each.tentative for each in tables)
        return f"{count} ({sure} clearly)" if count else "none"

    return (
        f"{verdict(mean)}, {interval(mean)} in geometric mean. "
        f"Of {counted(len(tables), 'dataset')}, ahead on {tally(True, Verdict.FASTER)} "
        f"and behind on {tally(False, Verdict.SLOWER)}. "
        f"{_unseen(comparison)}Fit plus predict: {verdict(total)}, {interval(total)}."
    )


def _unseen(comparison: Comparison) -> str:
    """How large a loss the tables with no verdict could hide."""
    unclear = [each for each in comparison.datasets.values() if each.verdict is Verdict.UNCLEAR]
    if len(comparison.datasets) < 2 or not unclear:
        return ""
    if any(each.least is None for each in unclear):
        return "There is too little data to see a change on a single one. "
    loss = max(1 / each.least - 1 for each in unclear if each.least)
    return f"A loss of up to {math.ceil(100 * loss)}% on a single one could go unseen. "


def _variation(summary: Summary, comparison: Comparison) -> str:
    if not (tables := comparison.baseline_varies):
        return ""
    gap = comparison.excused_gap
    excused = "" if gap is None else f", for differences of up to {gap:.2g}"
    return (
        f" {summary.baseline} differs from itself on {counted(len(tables), 'dataset')} when run "
        f"again, so it is not deterministic, and accuracy decides there{excused}."
    )


def _identity(summary: Summary, name: str, comparison: Comparison) -> str:
    text = f"{comparison.identical} of {counted(comparison.splits, 'split')} identical"
    if not comparison.must_match:
        return f"{text}; its model settings differ, so they were not required to match."
    parts, unchecked = [text], []
    model = summary.model_of(name)
    for way in (
        way for way in {**model.facts.ways, **comparison.other_ways} if way != model.inference
    ):
        coverage = comparison.other_ways.get(way)
        if coverage and coverage.tables:
            same = coverage.tables - len(coverage.differences)
            parts.append(f"{way}, untimed, on {same} of {counted(coverage.tables, 'small table')}")
        elif coverage:
            parts.append(f"{way} not checked, as the baseline fails ({coverage.baseline_error})")
        else:
            unchecked.append(way)
    if unchecked and not model.is_outside:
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
        f" Accuracy: {word}, error {error_change(found.mean)} in the mean{elo}. Lower error on "
        f"{found.wins} of {counted(len(found.datasets), 'dataset')}, higher on {found.losses}."
    )


def verdict(figures: Speedup) -> str:
    if figures.tentative:
        return f"perhaps {figures.verdict}"
    if figures.verdict is not Verdict.UNCLEAR:
        return figures.verdict or "no verdict"
    if figures.within is None:
        return "too little data"
    return f"no change larger than {math.ceil(1000 * figures.within) / 1000:.1%}"


def error_name(metric: str) -> str:
    """A score's error is its distance from the best score."""
    return _ERRORS.get(metric) or "1 - " * any(each in metric for each in _SCORES) + metric


def error_verdict(figures: ErrorChange) -> str:
    return "too little data" if figures.low is None else str(figures.verdict)


def error_change(figures: ErrorChange) -> str:
    """With the range that its verdict rests on."""
    return change(Change(figures.change, figures.least, figures.most))


def change(figures: Change, style: str = "+.2%") -> str:
    reach = "" if figures.low is None else f" ({figures.low:{style}} to {figures.high:{style}})"
    return f"{figures.change:{style}}{reach}"


def evidence(summary: Summary) -> str:
    """What a speed verdict rests on."""
    count = summary.replicates.finished
    ranges = "Ranges are those that the verdicts use: all of them together hold with 95% confidence"
    if count > 1:
        return f"{ranges}. Each variant ran in {count} fresh processes, whose scatter sets them."
    auto = summary.replicates.asked == AUTO
    more = "limits.replicates_s allowed no more" if auto else "replicates=auto narrows them"
    return (
        f"{ranges}. Each variant ran in one process, so those of speed are widened by "
        f"{100 * summary.gates.noise_margin:g}% for the gap between processes; {more}."
    )


def interval(figures: Speedup) -> str:
    """With the range that its verdict rests on, in digits enough to show which side of 1 it is."""
    if figures.least is None or figures.most is None or figures.verdict is None:
        return f"{figures.speedup:.2f}x"
    ends = figures.least, figures.most
    digits = next((n for n in (2, 3) if all(round(end, n) not in (0, 1) for end in ends)), 4)
    return f"{figures.speedup:.2f}x ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})"


def trained(summary: Summary) -> list[str]:
    return [x for x in summary.variants if summary.weights_of(x).kind is not WeightsKind.SEEDED]


def ranks(summary: Summary) -> bool:
    """Whether a plot may rank the trained variants within the pool."""
    return bool(summary.pool.methods and trained(summary))


def seeded_elo(summary: Summary) -> list[str]:
    """Untrained weights have no standing. All that their Elo can show is a change."""
    base = summary.variants[summary.baseline].elo
    if trained(summary) or base is None or not summary.comparisons or summary.ranking:
        return []
    other = [name for name, each in summary.variants.items() if each.elo != base]
    return [f"Elo differs in {', '.join(other)}." if other else "Elo is equal in all variants."]


def notes(summary: Summary) -> list[str]:
    """On the Elo of the trained variants."""
    pool, lines = summary.pool, list[str]()
    if summary.latency or not trained(summary):
        return lines
    if pool.methods:
        version = f" as of {pool.version}" if pool.version else ""
        lines.append(
            f"Elo pool: {pool.name}{version} ({counted(len(pool.methods), 'method')}, "
            f"{pool.anchor or 'their mean'} at 1000), on {pool.splits} of the run's "
            f"{counted(summary.finished.splits, 'split')}. "
            "Elo moves with the pool, so it compares only within one."
        )
        lines += on_leaderboard(summary)
        if imputed := sum(each.imputed > 0 for each in pool.methods.values()):
            lines.append(
                f"{counted(imputed, 'method')} of the pool did not run on every table, and took "
                "the random forest's result there. A rank marks them as imputed."
            )
    elif pool.datasets == 1:
        lines.append("No Elo: one is too few tables for it to mean anything.")
    elif pool.kind is PoolKind.FILE:
        lines.append(f"No Elo: {pool.name} has none of these splits.")
    elif summary.finished.datasets and summary.suite != SCALING:
        command = "harness report" if pool.kind is PoolKind.OFFICIAL else "harness references"
        lines.append(f"No Elo yet: its pool, {pool.name}, is missing. {command} RUN adds it.")
    return lines


def on_leaderboard(summary: Summary) -> list[str]:
    """How the published entries of these models were made, where the pool is a published one."""
    models = map(summary.model_of, summary.variants if summary.pool.kind != "references" else ())
    said = (model.facts.on_leaderboard for model in models if not model.custom_engine)
    return list(dict.fromkeys(filter(None, said)))


def problems(summary: Summary) -> list[str]:
    lines = [f"Not finished: {', '.join(summary.missing)}."] if summary.missing else []
    lines += [f"Out of memory: {', '.join(v)} on {d}." for d, v in summary.out_of_memory.items()]
    for failure in summary.failures:
        place = ", ".join(filter(None, (failure.dataset, failure.variant)))
        log = f" Log: {failure.log}" if failure.log else ""
        timed = failure.dataset and failure.variant in ("", *summary.variants)
        mended = timed and failure.dataset not in summary.missing
        kind = "Failure, later rerun" if mended else "Failure"
        lines.append(f"{kind}: {place}{': ' if place else ''}{failure.message}.{log}")
    return lines + [f"Warning: {warning}" for warning in summary.warnings]


def command_line(arguments: list[str]) -> str:
    return printable(shlex.join(["harness", *arguments]))


def number(value: Any, style: str, unit: str = "") -> str:
    return "n/a" if value is None else f"{value:{style}}{unit}"


def mebibytes(size: float | None) -> str:
    return "n/a" if size is None else f"{size / 2**20:,.0f}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
