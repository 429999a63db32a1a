"""The report's tables, as plain text that each format escapes for itself."""

import math
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from harness.dataset import SCALING
from harness.reporting.variant import described
from harness.reporting.wording import (
    error_change,
    error_name,
    error_verdict,
    interval,
    mebibytes,
    number,
    verdict,
)
from harness.schema import GraphMode, WeightsKind
from harness.scores import gates
from harness.scores.gates import Gate
from harness.scores.summary import Summary
from harness.scores.timing import infer_s, train_s
from harness.store.records import DatasetResult, LayoutState
from harness.store.run import Run
from harness.store.schema import to_json

# A resample with no win, or no loss, has no finite rating. bencheval then gives tens of thousands.
_ELO_SPAN = 3000


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def gate_results(summary: Summary) -> Table:
    """Each gate, with the candidate that comes off worst."""
    found = {
        name: gates.readings(each, summary.gates) for name, each in summary.comparisons.items()
    }
    rows = []
    for gate in Gate if found else ():
        own = {name: readings[gate] for name, readings in found.items()}
        name = max(own, key=lambda n: (bool(own[n].failures), bool(own[n].limit), own[n].size))
        worst, alike = own[name], len({each.value for each in own.values()}) == 1
        judged = "not judged" if worst.value is None else "passed"
        result = "FAILED" if worst.failures else judged if worst.limit else "no limit"
        value = (worst.value or "n/a") + f" ({name})" * (not alike)
        rows.append([gate, worst.limit or "none", value, result])
    if summary.ranking:  # Different models need not agree, so only a gate that is set counts.
        rows = [row for row in rows if row[1] != "none"]
    return Table(["gate", "limit", "value", "result"], rows)


def variants(summary: Summary) -> Table:
    rows = []
    reference = summary.variants[summary.baseline].median_infer_s_per_1k
    for name, variant in summary.variants.items():
        comparison, time = summary.comparisons.get(name), variant.median_infer_s_per_1k
        gain = f" ({time / reference - 1:+.1%})" if comparison and time and reference else ""
        rows.append([
            name,
            described(summary, name),
            elo(summary, name),
            number(time, "#.3g" if time and time < 0.01 else ".4f") + gain,
            interval(comparison.geometric_mean) if comparison else "",
            f"{comparison.identical}/{comparison.splits}" if comparison else "",
        ])  # fmt: skip
    return filled(
        ["variant", "code", "Elo (95%)", "median infer s/1K", "speedup (range)", "identical"], rows
    )


def filled(header: list[str], rows: list[list[str]]) -> Table:
    """Without the columns that are empty, as those of a comparison are for a lone variant."""
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return Table([header[i] for i in kept], [[row[i] for i in kept] for row in rows])


def elo(summary: Summary, name: str) -> str:
    variant = summary.variants[name]
    if summary.weights_of(name).kind is WeightsKind.SEEDED or summary.suite == SCALING:
        return ""
    if variant.elo is None:
        return "n/a"
    text = f"{variant.elo:.1f}"
    low, high = variant.elo_interval or (-math.inf, math.inf)
    return text + (f" ({low:.0f} to {high:.0f})" if high - low < _ELO_SPAN else " (too few tables)")


def sizes(summary: Summary) -> Table:
    comparisons = summary.comparisons
    groups = next(iter(comparisons.values())).sizes if comparisons else {}
    rows = [
        [
            size,
            str(group.datasets),
            *(interval(c.sizes[size].geometric_mean) for c in comparisons.values()),
        ]
        for size, group in groups.items()
    ]
    return Table(["training rows", "datasets", *comparisons], rows)


def standings(summary: Summary) -> Table:
    """Variants of equal standing share a row."""
    methods, alike = summary.pool.methods, defaultdict(list)

    def rival(name: str | None) -> str:
        if name is None:
            return "none"
        imputed = f", {share:.0%} imputed" if (share := methods[name].imputed) else ""
        return f"{name} ({methods[name].elo:.0f}{imputed})"

    for name, variant in summary.variants.items():
        if own := variant.standing:
            place = f"{own.rank} of {len(methods) + 1}", rival(own.above), rival(own.below)
            alike[*place, f"{own.win_rate:.1%}", f"{own.improvability:.1%}"].append(name)
    header = [
        "variant",
        "rank",
        "next above (Elo)",
        "next below (Elo)",
        "win rate",
        "improvability",
    ]
    return Table(header, [[", ".join(names), *cells] for cells, names in alike.items()])


def own_errors(run: Run, summary: Summary) -> Table:
    """The baseline's, as the mean over each dataset's splits."""
    rows = []
    for dataset, error in summary.variants[summary.baseline].errors.items():
        own = run.results[dataset].rows_of(summary.baseline)
        times = (sum(map(clock, own)) / len(own) for clock in (train_s, infer_s))
        metric = error_name(summary.metrics[dataset])
        rows.append(
            [dataset, str(len(own)), metric, f"{error:.7g}", *(f"{1000 * t:,.1f}" for t in times)]
        )
    return Table(["dataset", "splits", "metric", "error", "fit, ms", "inference, ms"], rows)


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
    return filled([*header, "summed fit + predict, s", "peak memory, MiB"], rows)


def datasets(run: Run, summary: Summary) -> Table:
    comparisons = summary.comparisons
    cached = [name for name in comparisons if summary.variants[name].graph is not GraphMode.NONE]
    rows = []
    for dataset in by_speedup(summary):
        figures = [comparison.datasets[dataset] for comparison in comparisons.values()]
        row = [dataset, str(figures[0].splits), f"{1000 * figures[0].baseline_mean_s:.0f}"]
        row += [f"{interval(each)}, {verdict(each)}" for each in figures]
        row += [f"{each.total_speedups[dataset]:.2f}x" for each in comparisons.values()]
        rows.append(row + [_decisions(run.results[dataset], name) for name in cached])
    header = ["dataset", "splits", f"{summary.baseline}, ms", *comparisons]
    header += [f"{name} with its fit" for name in comparisons]
    return Table(header + [f"graphs of {name}" for name in cached], rows)


def by_speedup(summary: Summary) -> list[str]:
    """Fastest first, by the candidate that gains most."""
    if not summary.comparisons:
        return []
    speedups = max(summary.comparisons.values(), key=lambda c: c.geometric_mean.speedup).speedups
    return sorted(speedups, key=speedups.__getitem__, reverse=True)


def _decisions(result: DatasetResult, variant: str) -> str:
    graphs = result.graphs[variant]
    # A graph in shared memory may take none of its own.
    captured = Counter(x.state for x in graphs.layouts if x.pool_bytes or x.replays)
    if captured:
        states = (
            f"{n} {'on ' * (state == LayoutState.TRIAL)}{state}" for state, n in captured.items()
        )
        return f"{', '.join(states)}; {mebibytes(result.peak_graph_bytes(variant))} MiB"
    if all(layout.state == LayoutState.BYPASSED for layout in graphs.layouts):
        return "none (bypassed)"
    return "none (compute-bound)" if any(x.compute_bound for x in graphs.layouts) else "none"


def differences(summary: Summary, all_sizes: bool = True) -> Table:
    """Without `all_sizes`, those alone that no table of drift covers."""
    rows = []
    for name, comparison in summary.comparisons.items():
        if summary.model_of(name).title != summary.model.title:
            continue
        placed = [
            (f"{c.dataset}, repeat {c.repeat}, fold {c.fold}", c)
            for c in comparison.differences
            if all_sizes or c.note or c.dataset not in comparison.drift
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
            error_name(each.metric),
            f"{each.baseline_error:.5g}",
            f"{each.error:.5g}",
            error_change(each),
            error_verdict(each),
        ]
        for name, comparison in summary.comparisons.items()
        if comparison.accuracy
        for dataset, each in sorted(
            comparison.accuracy.datasets.items(), key=lambda x: -x[1].change
        )
        if each.verdict
    ]
    header = ["candidate", "dataset", "error", summary.baseline, "candidate's", "change (range)"]
    return Table([*header, "verdict"], rows)


def speedups(summary: Summary, candidate: str) -> Table:
    rows, comparison = [], summary.comparisons[candidate]
    cached = summary.variants[candidate].graph is not GraphMode.NONE
    for dataset in by_speedup(summary):
        figures = comparison.datasets[dataset]
        unpaid = "never" if figures.captured else "no capture"
        rows.append([
            dataset,
            str(figures.splits),
            f"{1000 * figures.baseline_mean_s:.0f}",
            f"{1000 * figures.mean_s:.0f}",
            interval(figures),
            verdict(figures),
            number(figures.first_call, ".2f", "x"),
            number(figures.steady_state, ".2f", "x"),
            str(figures.break_even_split or unpaid) * cached,
            number(comparison.train_speedups[dataset], ".2f", "x"),
            interval(comparison.total.datasets[dataset]),
            number(comparison.memory_ratios.get(dataset), ".0%"),
        ])  # fmt: skip
    header = ["dataset", "splits", f"{summary.baseline}, ms", f"{candidate}, ms", "speedup (range)"]
    header += ["verdict", "first call", "steady state", "breaks even at split"]
    return filled([*header, "fit", "fit plus predict", "peak memory"], rows)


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
        if value is not None
        and value != {}
        and key != "facts"
        and (key, value) != ("graph", "none")
    )
