"""The report's tables, as plain text that each format escapes for itself."""

from collections import Counter
from typing import Any, NamedTuple

from harness.config import GraphMode
from harness.report.wording import (
    change,
    error_verdict,
    has_seeded_weights,
    interval,
    mebibytes,
    model_name,
    number,
    verdict,
)
from harness.scores.summary import Summary
from harness.store.records import GraphsRecord, LayoutState, VariantRecord
from harness.store.run import Run
from harness.store.schema import to_json

_GRAPHS = {
    GraphMode.NONE: "as it is",
    GraphMode.NETWORK: "network replayed",
    GraphMode.FULL: "whole call replayed",
}
_METRICS = {"roc_auc": "1 - ROC AUC", "log_loss": "log loss", "rmse": "RMSE"}
_SETTINGS = ("num_estimators", "estimator_batch_size", "precision", "attention", "inference")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def variants(summary: Summary) -> Table:
    rows = []
    reference = summary.variants[summary.baseline].median_infer_s_per_1k
    for name, variant in summary.variants.items():
        comparison, time = summary.comparisons.get(name), variant.median_infer_s_per_1k
        gain = f" ({time / reference - 1:+.1%})" if comparison and time and reference else ""
        code = [variant.source.label, _how(variant), *_own_settings(summary, name)]
        rows.append([
            name,
            ", ".join(code),
            _elo(summary, name),
            number(time, ".4f") + gain,
            interval(comparison.geometric_mean) if comparison else "",
            f"{comparison.identical}/{comparison.splits}" if comparison else "",
        ])  # fmt: skip
    return Table(
        ["variant", "code", "Elo (95%)", "median infer s/1K", "speedup (95%)", "identical"], rows
    )


def _how(variant: VariantRecord) -> str:
    if not variant.fused:
        return _GRAPHS[variant.graph]
    return "fused" if variant.graph is GraphMode.NONE else f"{_GRAPHS[variant.graph]}, fused"


def _elo(summary: Summary, name: str) -> str:
    variant, baseline = summary.variants[name], summary.variants[summary.baseline]
    text = number(variant.elo, ".1f")
    if variant.elo_interval and summary.finished.datasets > 1:  # It resamples the datasets.
        text += " ({:.0f} to {:.0f})".format(*variant.elo_interval)
    if variant.elo is None or variant is baseline or not has_seeded_weights(summary):
        return text
    return f"{'equal' if variant.elo == baseline.elo else 'differs'}: {text}"


def _own_settings(summary: Summary, name: str) -> list[str]:
    variant, own = summary.variants[name], summary.model_of(name)
    found = [model_name(own)] if model_name(own) != model_name(summary.model) else []
    differing = (key for key in _SETTINGS if getattr(own, key) != getattr(summary.model, key))
    found += [f"{key}={getattr(own, key)}" for key in differing]
    if weights := variant.weights:
        found.append(
            f"weights={weights.kind}" + ("" if weights.seed is None else f" {weights.seed}")
        )
    found += [f"{variable}={value}" for variable, value in (variant.env or {}).items()]
    return found + ([f"threads={variant.threads}"] if variant.threads else [])


def costs(summary: Summary) -> Table:
    rows = []
    for name, variant in summary.variants.items():
        comparison, held = summary.comparisons.get(name), max(variant.graph_bytes_held.values())
        graphs = f" (graphs: {mebibytes(held)})" if held else ""
        infer_s, train_s = variant.summed_infer_s or 0, variant.summed_train_s or 0
        rows.append([
            name,
            number(variant.median_train_s_per_1k, ".4f"),
            interval(comparison.train.geometric_mean) if comparison and comparison.train else "",
            interval(comparison.total.geometric_mean) if comparison else "",
            f"{train_s:.1f} + {infer_s:.1f}"
            + (f" ({comparison.total.summed.speedup:.2f}x)" if comparison else ""),
            mebibytes(variant.peak_memory_bytes) + graphs,
        ])  # fmt: skip
    header = ["variant", "median fit s/1K", "fit speedup", "fit plus predict"]
    return Table([*header, "summed fit + predict, s", "peak memory, MiB"], rows)


def datasets(run: Run, summary: Summary) -> Table:
    comparisons = summary.comparisons
    cached = [name for name in comparisons if summary.variants[name].graph is not GraphMode.NONE]
    rows = []
    for dataset in by_speedup(summary):
        figures = [comparison.datasets[dataset] for comparison in comparisons.values()]
        row = [dataset, str(figures[0].splits), f"{1000 * figures[0].baseline_mean_s:.0f}"]
        row += [f"{interval(each)}, {verdict(each)}" for each in figures]
        row += [f"{each.total_speedups[dataset]:.2f}x" for each in comparisons.values()]
        rows.append(row + [_decisions(run.results[dataset].graphs[name]) for name in cached])
    header = ["dataset", "splits", f"{summary.baseline}, ms", *comparisons]
    header += [f"{name} with its fit" for name in comparisons]
    return Table(header + [f"graphs of {name}" for name in cached], rows)


def by_speedup(summary: Summary) -> list[str]:
    """Fastest first, by the candidate that gains most."""
    if not summary.comparisons:
        return []
    speedups = max(summary.comparisons.values(), key=lambda c: c.geometric_mean.speedup).speedups
    return sorted(speedups, key=speedups.__getitem__, reverse=True)


def _decisions(graphs: GraphsRecord) -> str:
    captured = Counter(layout.state for layout in graphs.layouts if layout.pool_bytes)
    if captured:
        states = (
            f"{n} {'on ' * (state is LayoutState.TRIAL)}{state}" for state, n in captured.items()
        )
        return f"{', '.join(states)}; {mebibytes(graphs.held_bytes)} MiB"
    if all(layout.state is LayoutState.BYPASSED for layout in graphs.layouts):
        return "none (bypassed)"
    return "none (compute-bound)" if any(x.compute_bound for x in graphs.layouts) else "none"


def differences(summary: Summary) -> Table:
    rows = []
    for name, comparison in summary.comparisons.items():
        placed = [
            (f"{c.dataset}, repeat {c.repeat}, fold {c.fold}", c) for c in comparison.differences
        ]
        for way, coverage in comparison.other_ways.items():
            placed += [(f"{way}: {c.dataset}", c) for c in coverage.differences]
        rows += [
            [name, place, c.note or f"{c.values} of {c.of}", number(c.max_abs, ".3g")]
            for place, c in placed
        ]
    return Table(["candidate", "split", "values that differ", "largest difference"], rows)


def errors(summary: Summary) -> Table:
    """The largest rise first. Empty with seeded weights."""
    rows = [
        [
            name,
            dataset,
            _METRICS.get(each.metric, each.metric),
            f"{each.baseline_error:.5g}",
            f"{each.error:.5g}",
            change(each),
            error_verdict(each),
        ]
        for name, comparison in summary.comparisons.items()
        if comparison.accuracy
        for dataset, each in sorted(
            comparison.accuracy.datasets.items(), key=lambda x: -x[1].change
        )
        if each.verdict
    ]
    header = ["candidate", "dataset", "error", summary.baseline, "candidate's", "change (95%)"]
    return Table([*header, "verdict"], rows)


def speedups(summary: Summary, candidate: str) -> Table:
    rows, comparison = [], summary.comparisons[candidate]
    for dataset in by_speedup(summary):
        figures = comparison.datasets[dataset]
        rows.append([
            dataset,
            str(figures.splits),
            f"{1000 * figures.baseline_mean_s:.0f}",
            f"{1000 * figures.mean_s:.0f}",
            interval(figures),
            verdict(figures),
            number(figures.first_call, ".2f", "x"),
            number(figures.steady_state, ".2f", "x"),
            str(figures.break_even_split or ("never" if figures.captured else "no capture")),
            number(comparison.train_speedups[dataset], ".2f", "x"),
            interval(comparison.total.datasets[dataset]),
            number(comparison.memory_ratios.get(dataset), ".0%"),
        ])  # fmt: skip
    header = ["dataset", "splits", f"{summary.baseline}, ms", f"{candidate}, ms", "speedup (95%)"]
    header += ["verdict", "first call", "steady state", "breaks even at split"]
    return Table([*header, "fit", "fit plus predict", "peak memory"], rows)


def layouts(run: Run, dataset: str) -> Table:
    rows = [
        [
            variant,
            layout.part,
            layout.layout,
            layout.state,
            layout.reason,
            f"{layout.calls} / {layout.replays} / {layout.guard_failures}",
            number(layout.eager_ms, ".1f"),
            number(layout.replay_ms, ".1f"),
            f"{layout.capture_ms:.0f}",
            mebibytes(layout.pool_bytes),
        ]
        for variant, graphs in run.results[dataset].graphs.items()
        for layout in graphs.layouts
    ]
    header = ["variant", "part", "layout", "state", "reason", "calls / replays / failed guards"]
    return Table([*header, "eager, ms", "replay, ms", "capture, ms", "MiB"], rows)


def provenance(run: Run, summary: Summary) -> Table:
    records: list[tuple[str, Any]] = [("hardware", kind) for kind in summary.hardware]
    records += [("model", summary.model), ("gates", summary.gates), ("weights", summary.weights)]
    for name, variant in run.experiment.variants.items():
        records.append((f"variant {name}", variant))
        if result := next(iter(run.results.values()), None):
            records.append((f"worker of {name}", result.workers[name]))
    records += [("launch", launch) for launch in run.launches]
    rows = [[what, _fields(to_json(record))] for what, record in records]
    if time := summary.time:
        spent = (
            f"{time.total_s:.0f} device-seconds, {time.overhead_share:.0%} outside fit and predict"
        )
        parts = f"{time.startup_s:.0f} s starting workers"
        if time.runner_overhead_s is not None:
            parts += f", {time.runner_overhead_s:.0f} s in tabarena's runner"
        rows.append(["time", f"{spent} ({parts})"])
    return Table(["what", "record"], rows)


def _fields(fields: dict[str, Any]) -> str:
    return "; ".join(
        f"{key}: ({_fields(value)})" if isinstance(value, dict) else f"{key}: {value}"
        for key, value in fields.items()
        if value is not None and value != {}
    )
