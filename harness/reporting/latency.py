"""The tables, sentences and plot of a run of requests."""

import math

import numpy as np
from matplotlib.figure import Figure

from harness.plurals import counted
from harness.reporting import style, wording
from harness.reporting.tables import Table, filled
from harness.scores.latency import Dependence, seconds_of
from harness.scores.summary import Summary
from harness.store.run import Run

METHOD = (
    "A request's time runs from its data frame, with AutoGluon's features already made, to its "
    "predictions on the host. The first request and all captures count in every figure. A speedup "
    "is of the mean."
)
_MAX_PANELS = 24


def table(summary: Summary) -> Table:
    rows = []
    for stream, variants in summary.latency.streams.items() if summary.latency else ():
        for name, own in variants.items():
            comparison = summary.comparisons.get(name)
            times = own.first_ms, own.p50_ms, own.p95_ms, own.p99_ms
            graphs = f" (graphs: {wording.mebibytes(own.graph_bytes)})" if own.graph_bytes else ""
            rows.append([
                stream,
                name,
                *(f"{each:,.{2 if each < 10 else 1}f}" for each in times),
                f"{own.rows_per_s:,.0f}",
                wording.interval(comparison.datasets[stream]) if comparison else "",
                wording.mebibytes(own.peak_memory_bytes) + graphs,
                f"{own.fit_s:.2f}",
                f"{own.warm_up_s:.2f}" * bool(own.warm_up_s),
            ])  # fmt: skip
    header = ["stream", "variant", "first, ms", "p50", "p95", "p99", "rows/s", "speedup (range)"]
    return filled([*header, "peak memory, MiB", "fit, s", "warm-up, s"], rows)


def size_dependence(summary: Summary) -> list[str]:
    """Variants that agree share a sentence."""
    lines = []
    for name, variants in summary.latency.size_dependence.items() if summary.latency else ():
        alike: dict[str, list[str]] = {}
        for variant, found in variants.items():
            alike.setdefault(_finding(found), []).append(variant)
        lines += [f"On {name}, in {', '.join(names)}, {said}." for said, names in alike.items()]
    return lines


def _finding(found: Dependence) -> str:
    if not found.rows:
        return "no row was in requests of two sizes, so it is not known whether the size matters"
    if not found.differing:
        rows = counted(found.rows, "row")
        return f"a row's prediction does not depend on the size of its request ({rows} compared)"
    return (
        f"a row's prediction depends on the size of its request, or on the other rows in it: "
        f"{found.differing:,} of {counted(found.rows, 'row')} differ, by up to {found.max_abs:.2g}"
    )


def figure(run: Run, summary: Summary) -> Figure:
    streams = run.finished[:_MAX_PANELS]
    columns = min(len(streams), 3)
    rows = math.ceil(len(streams) / columns)
    cut = f": the first {len(streams)} streams" * (len(streams) < len(run.finished))
    title = f"Share of requests that are answered within a time{cut}"
    made = style.new_figure(wording.conditions(summary), title, 10, 1.6 + 2.2 * rows)
    for index, stream in enumerate(streams):
        axes = made.add_subplot(rows, columns, index + 1)
        for name in summary.variants:
            times = np.sort(1000 * seconds_of(run, stream.name, name).ravel())
            shares = 100 * np.arange(1, len(times) + 1) / len(times)
            look, label = style.look(summary, name), None if index else name
            axes.step(times, shares, where="post", markevery=[len(times) // 2], label=label, **look)
        axes.set(xscale="log", xlabel="ms", ylabel="%" * (index % columns == 0))
        axes.set_title(style.short(stream.name, 36), fontsize=9)
        style.plain_log_ticks(axes.xaxis)
        axes.grid()
    made.legend(loc="outside lower center", ncols=6)
    return made
