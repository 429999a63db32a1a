"""The report's sentences and table cells, as plain text that each format escapes for itself."""

from collections import Counter
from typing import Any, NamedTuple

from harness.plurals import counted
from harness.scores.summary import Summary
from harness.store.records import Run

_WEIGHTS = {
    "pretrained": "pretrained weights",
    "seeded": "seeded weights",
    "folder": "weights from a folder",
}
_GRAPHS = {"none": "as it is", "network": "network replayed", "full": "whole call replayed"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def title(summary: Summary) -> str:
    if not summary["complete"]:
        done, planned = summary["finished"]["datasets"], summary["planned"]["datasets"]
        return f"INCOMPLETE: {done} of {counted(planned, 'dataset')} finished"
    if not summary["comparisons"]:
        return "Done: one variant, nothing to compare"
    if summary["status"]:
        return "FAILED: " + "; ".join(
            f"{name}: {failure}"
            for name, comparison in summary["comparisons"].items()
            for failure in comparison["gate_failures"]
        )
    if any(comparison["differences"] for comparison in summary["comparisons"].values()):
        return f"Passed: predictions within {summary['gates']['tolerance']:g}, but not identical"
    return "Passed: identical predictions"


def conditions(summary: Summary) -> str:
    """The card, the data and the weights, which every figure carries."""
    devices = " + ".join(dict.fromkeys(kind["device"] for kind in summary["hardware"]))
    text = (
        f"{devices or 'No device'}, {summary['data']} data, {_WEIGHTS[summary['weights']['kind']]}"
    )
    return text if summary["complete"] else f"INCOMPLETE RUN. {text}"


def what_ran(summary: Summary) -> str:
    model, done = summary["model"], summary["finished"]
    text = (
        f"Suite {summary['suite']}, {counted(done['datasets'], 'dataset')}, "
        f"{counted(done['splits'], 'split')}: {conditions(summary)}. KumoTabular {model['size']}, "
        f"{counted(model['num_estimators'], 'estimator')}, {model['precision']}."
    )
    on_cpu = model["precision"] == "fp32"
    return f"{text} No GPU was used, so no graph was captured." if on_cpu else text


def verdicts(summary: Summary) -> list[str]:
    lines = []
    for name, comparison in summary["comparisons"].items():
        mean = comparison["geometric_mean"]
        words = Counter(figures["verdict"] for figures in comparison["datasets"].values())
        lines.append(
            f"{name} against {summary['baseline']}: {mean['verdict']}, {interval(mean)} in "
            f"geometric mean. Faster on {words['faster']} of {counted(words.total(), 'dataset')}, "
            f"slower on {words['slower']}. "
            f"{comparison['identical']} of {counted(comparison['splits'], 'split')} identical."
        )
    return lines


def interval(figures: Summary) -> str:
    reach = (
        f" ({figures['low']:.2f} to {figures['high']:.2f})" if figures["low"] is not None else ""
    )
    return f"{figures['speedup']:.2f}x{reach}"


def notes(summary: Summary) -> list[str]:
    pool, lines = summary["pool"], []
    if pool["methods"]:
        lines.append(
            f"Elo pool: {pool['name']} ({len(pool['methods'])} methods, {pool['anchor']} at 1000)."
        )
    elif summary["finished"]["datasets"]:
        command = "harness report" if pool["kind"] == "official" else "harness references"
        lines.append(f"No Elo yet: its pool, {pool['name']}, is missing. {command} RUN adds it.")
    if summary["weights"]["kind"] == "seeded":
        lines.append("Elo from seeded weights says nothing of accuracy.")
    return lines


def problems(summary: Summary) -> list[str]:
    lines = [f"Not finished: {', '.join(summary['missing'])}."] if summary["missing"] else []
    for failure in summary["failures"]:
        place = ", ".join(filter(None, (failure["dataset"], failure["variant"])))
        log = f" Log: {failure['log']}" if failure["log"] else ""
        timed = failure["dataset"] and failure["variant"] in ("", *summary["variants"])
        mended = timed and failure["dataset"] not in summary["missing"]
        kind = "Failure, later rerun" if mended else "Failure"
        lines.append(f"{kind}: {place}{': ' if place else ''}{failure['message']}.{log}")
    return lines + [f"Warning: {warning}" for warning in summary["warnings"]]


def variant_table(summary: Summary) -> Table:
    rows = []
    reference = summary["variants"][summary["baseline"]]["median_infer_s_per_1k"]
    for name, variant in summary["variants"].items():
        comparison, time = summary["comparisons"].get(name), variant["median_infer_s_per_1k"]
        change = f" ({time / reference - 1:+.1%})" if comparison else ""
        rows.append([
            name,
            f"{variant['source']['label']}, {_GRAPHS[variant['graph']]}",
            number(variant["elo"], ".1f"),
            number(time, ".4f") + change,
            interval(comparison["geometric_mean"]) if comparison else "",
            f"{comparison['identical']}/{comparison['splits']}" if comparison else "",
        ])  # fmt: skip
    return Table(
        ["variant", "code", "Elo", "median infer s/1K", "speedup (95%)", "identical"], rows
    )


def dataset_table(run: Run, summary: Summary) -> Table:
    comparisons = summary["comparisons"]
    cached = [name for name in comparisons if summary["variants"][name]["graph"] != "none"]
    header = ["dataset", "splits", f"{summary['baseline']}, ms", *comparisons]
    rows = []
    for dataset in by_speedup(summary):
        figures = [comparison["datasets"][dataset] for comparison in comparisons.values()]
        row = [dataset, str(figures[0]["splits"]), f"{1000 * figures[0]['baseline_mean_s']:.0f}"]
        row += [f"{interval(each)}, {each['verdict']}" for each in figures]
        rows.append(row + [graph_decisions(run.results[dataset].graphs[name]) for name in cached])
    return Table(header + [f"graphs of {name}" for name in cached], rows)


def by_speedup(summary: Summary) -> list[str]:
    """Fastest first, by the candidate that gains most."""
    comparisons = summary["comparisons"].values()
    if not comparisons:
        return []
    speedups = max(comparisons, key=lambda c: c["geometric_mean"]["speedup"])["speedups"]
    return sorted(speedups, key=speedups.get, reverse=True)


def graph_decisions(graphs: Summary) -> str:
    captured = Counter(x["state"] for x in graphs["layouts"] if x["pool_bytes"])
    if not captured:
        bypassed = all(layout["state"] == "bypassed" for layout in graphs["layouts"])
        compute_bound = any("compute-bound" in layout["reason"] for layout in graphs["layouts"])
        return (
            "none (bypassed)" if bypassed else "none (compute-bound)" if compute_bound else "none"
        )
    states = ", ".join(
        f"{count} {state.replace('trial', 'on trial')}" for state, count in captured.items()
    )
    return f"{states}; {mebibytes(graphs['held_bytes'])} MiB"


def difference_table(summary: Summary) -> Table:
    rows = [
        [
            name,
            f"{change['dataset']}, repeat {change['repeat']}, fold {change['fold']}",
            change.get("note") or f"{change['values']} of {change['of']}",
            number(change["max_abs"], ".3g"),
        ]
        for name, comparison in summary["comparisons"].items()
        for change in comparison["differences"]
    ]
    return Table(["candidate", "split", "values that differ", "largest difference"], rows)


def number(value: Any, style: str, unit: str = "") -> str:
    return "n/a" if value is None else f"{value:{style}}{unit}"


def mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
