"""The report's figures."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.dataset import SCALING
from harness.reporting import (
    drift,
    latency,
    leaderboard,
    profile,
    ranking,
    scaling,
    style,
    tables,
    wording,
)
from harness.scores.speed import Speedup
from harness.scores.summary import Summary
from harness.store.profiles import Profile
from harness.store.records import GraphEvent, LayoutState, SplitRecord
from harness.store.run import Run

NAMES = (
    "speedup",
    "size",
    "splits",
    "layouts",
    "elo",
    "scaling",
    "profile",
    "latency",
    "ranking",
    "drift",
)
_EVENT_MARKERS = {
    GraphEvent.CAPTURE: "^",
    GraphEvent.REPLAY: "o",
    GraphEvent.PIECES: "d",
    GraphEvent.GUARD_FAILED: "x",
}
_MAX_PANELS = 60
_MAX_NAMES = 120


def figures(run: Run, summary: Summary) -> Iterator[tuple[str, Figure]]:
    with matplotlib.rc_context(style.SETTINGS):  # type: ignore[arg-type]
        if summary.latency:
            yield "latency", latency.figure(run, summary)
        elif summary.ranking:
            yield "ranking", ranking.figure(summary)
        elif summary.comparisons:
            yield "speedup", _speedups(summary)
            yield "size", _against_size(run, summary)
        if any(each.drift for each in summary.comparisons.values()):
            yield "drift", drift.figure(summary)
        if not summary.latency and any(len(each.splits) > 1 for each in run.finished):
            yield "splits", _time_per_split(run, summary)
        if points := _captured_layouts(run):
            yield "layouts", _saving_against_memory(points, summary)
        if wording.ranks(summary):
            yield "elo", leaderboard.figure(summary)
        if summary.suite == SCALING and (run.results or run.out_of_memory):
            yield "scaling", scaling.figure(run, summary)
        if run.profile:
            yield "profile", profile.figure(run.profile)


def render_profile(found: Profile) -> bytes:
    with matplotlib.rc_context(style.SETTINGS):  # type: ignore[arg-type]
        return render(profile.figure(found))["png"]


def render(figure: Figure) -> dict[str, bytes]:
    pictures = {}
    for suffix, metadata in (("png", {"Software": None}), ("svg", {"Date": None, "Creator": None})):
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(content, format=suffix, dpi=130, metadata=metadata)
        figure.set_layout_engine("none")  # It is laid out now, and that was the slow part.
        pictures[suffix] = content.getvalue()
    return pictures


def _extremes(names: list[str], limit: int) -> tuple[list[str], str]:
    """The names that fit, and what the title must add if some do not."""
    if len(names) <= limit:
        return names, ""
    shown = names[: limit // 2] + names[-limit // 2 :]
    return shown, f": the {len(shown)} most extreme of {len(names)} datasets"


def _speedups(summary: Summary) -> Figure:
    comparisons = summary.comparisons
    names, cut = _extremes(tables.by_speedup(summary), _MAX_NAMES)
    title = f"Speedup over {summary.baseline}, with the ranges that the verdicts use{cut}"
    figure = style.new_figure(
        wording.conditions(summary), title, 9, 2 + len(names) * (0.14 + 0.05 * len(comparisons))
    )
    axes, drawn = figure.subplots(), []
    for index, (candidate, comparison) in enumerate(comparisons.items()):
        figures = [comparison.datasets[name] for name in names]
        shift = (index - (len(comparisons) - 1) / 2) * 0.7 / len(comparisons)
        rows, look = [row + shift for row in range(len(names))], style.look(summary, candidate)
        drawn.append((rows, figures, look["color"]))
        axes.update_datalim([(end, 0) for f in figures for end in (f.least, f.most) if end])
        label = f"{candidate}: {wording.interval(comparison.geometric_mean)}"
        axes.plot([f.speedup for f in figures], rows, ls="", ms=4.5, label=label, **look)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log",
        ylim=(len(names) - 0.4, -0.6),
        xlabel="mean inference time, baseline over candidate",
    )
    axes.set_yticks(range(len(names)), map(style.short, names))
    # Few splits give intervals so wide that they would squeeze every dot onto the line.
    values = [value for c in comparisons.values() for value in c.speedups.values()]
    low, high = axes.get_xlim()
    axes.set_xlim(max(min(low, 0.9), min(*values, 1) / 2), min(max(high, 1.1), max(*values, 1) * 2))
    for rows, figures, colour in drawn:
        _draw_ranges(axes, rows, figures, colour)
    style.plain_log_ticks(axes.xaxis, "x")
    axes.grid()
    figure.legend(
        loc="outside lower center", ncols=min(len(comparisons), 3), title="geometric mean"
    )
    return figure


def _draw_ranges(axes: Any, rows: list[float], figures: Sequence[Speedup], colour: str) -> None:
    """One that leaves the plot, or has no bounds, ends in an arrow."""
    left, right = axes.get_xlim()
    lows = [max(each.least or 0, left) for each in figures]
    highs = [min(each.most or right, right) for each in figures]
    axes.hlines(rows, lows, highs, color=colour, linewidth=1)
    for edge, ends, marker in ((left, lows, "<"), (right, highs, ">")):
        if cut := [row for row, end in zip(rows, ends, strict=True) if end == edge]:
            axes.plot([edge] * len(cut), cut, marker, ms=4, color=colour, clip_on=False)
    axes.set_xlim(left, right)


def _against_size(run: Run, summary: Summary) -> Figure:
    figure = style.new_figure(wording.conditions(summary), "Speedup against table size", 9, 4.2)
    axes = figure.subplots()
    cells = [dataset.rows * dataset.features for dataset in run.finished]
    for candidate, comparison in summary.comparisons.items():
        speedups = [comparison.speedups[dataset.name] for dataset in run.finished]
        axes.plot(cells, speedups, ls="", ms=5, label=candidate, **style.look(summary, candidate))
    axes.axhline(1, color="black", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="rows times features", ylabel="speedup")
    style.plain_log_ticks(axes.xaxis)
    style.plain_log_ticks(axes.yaxis, "x")
    axes.grid()
    figure.legend(loc="outside right center")
    return figure


def _time_per_split(run: Run, summary: Summary) -> Figure:
    names, cut = _extremes(tables.by_speedup(summary) or list(run.results), _MAX_PANELS)
    columns = min(len(names), 4)
    rows = math.ceil(len(names) / columns)
    title = f"Inference time in ms, split by split{cut}"
    height = 1.7 + 1.75 * rows
    figure = style.new_figure(wording.conditions(summary), title, 11, height)
    figure.set_layout_engine("none")  # Solving a layout for 51 panels takes seconds.
    figure.suptitle(figure.get_suptitle(), y=1 - 0.1 / height, fontsize=10)
    margins = {"left": 0.06, "right": 0.99, "top": 1 - 0.85 / height, "bottom": 0.85 / height}
    grid = figure.add_gridspec(rows, columns, hspace=0.5, wspace=0.25, **margins)  # type: ignore[arg-type]
    for index, name in enumerate(names):
        axes = figure.add_subplot(grid[divmod(index, columns)])
        for variant in summary.variants:
            own = run.results[name].rows_of(variant)
            _draw_splits(axes, own, style.look(summary, variant)["color"])
        axes.set_title(style.short(name, 34), fontsize=9, y=1)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.locator_params(nbins=5, integer=True, min_n_ticks=2)
    lines = [
        Line2D([], [], color=style.look(summary, v)["color"], label=v) for v in summary.variants
    ]
    seen = {row.graph_event for name in names for row in run.results[name].rows}
    marks = [
        Line2D([], [], color="black", ls="", marker=marker, label=event)
        for event, marker in _EVENT_MARKERS.items()
        if event in seen
    ]
    figure.legend(handles=lines + marks, loc="lower center", ncols=8)
    return figure


def _draw_splits(axes: Any, rows: list[SplitRecord], colour: str) -> None:
    times = [1000 * row.time_infer_s for row in rows]
    axes.plot(
        range(1, len(times) + 1), times, color=colour, lw=1, marker="." if len(rows) < 4 else ""
    )
    for event, marker in _EVENT_MARKERS.items():
        if hits := [i for i, row in enumerate(rows) if row.graph_event == event]:
            size = 2.5 if event in (GraphEvent.REPLAY, GraphEvent.PIECES) else 6
            marked = [i + 1 for i in hits], [times[i] for i in hits]
            axes.plot(*marked, color=colour, ls="", marker=marker, ms=size)


def _captured_layouts(run: Run) -> dict[tuple[str, bool], list[tuple[float, float]]]:
    points: dict[tuple[str, bool], list[tuple[float, float]]] = {}
    for result in run.results.values():
        for variant, graphs in result.graphs.items():
            device_bytes = result.workers[variant].device_bytes
            for layout in graphs.layouts:
                if layout.replay_ms and layout.eager_ms and device_bytes:
                    taken = layout.pool_bytes / device_bytes
                    saved = 1 - layout.replay_ms / layout.eager_ms
                    group = points.setdefault((variant, layout.state == LayoutState.DROPPED), [])
                    group.append((100 * taken, 100 * saved))
    return points


def _saving_against_memory(
    points: dict[tuple[str, bool], list[tuple[float, float]]], summary: Summary
) -> Figure:
    figure = style.new_figure(
        wording.conditions(summary), "Each captured layout: time saved against memory taken", 9, 4.2
    )
    axes = figure.subplots()
    for (variant, dropped), group in sorted(points.items()):
        label, fill = (f"{variant}, dropped", "none") if dropped else (f"{variant}, held", "full")
        taken, saved = zip(*group, strict=True)
        axes.plot(
            taken, saved, ls="", ms=5, fillstyle=fill, label=label, **style.look(summary, variant)
        )
    axes.axline((0, 0), slope=1, color="black", linewidth=1, label="kept above this line")
    axes.set(xlabel="device memory taken, %", ylabel="time saved by a replay, %")
    axes.grid()
    figure.legend(loc="outside right center")
    return figure
