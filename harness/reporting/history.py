"""The report of `harness history`: in Markdown, as a page, and its plot."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from harness import disk
from harness.plurals import counted
from harness.reporting import markdown, page, plots, style, wording
from harness.reporting.tables import Table
from harness.scores.history import Point, smallest_seen

_PANELS = {"infer": "inference time", "fit": "fit time", "memory": "peak memory", "error": "error"}
_TICKS = 12
_ROWS_SHOWN = 200  # A comment on GitHub holds 65,536 characters.
_BLUE, _RED = "#0072B2", "#D55E00"


@dataclass
class Row:
    commit: str
    date: str
    subject: str
    point: Point | None
    """None if it was not timed."""
    problem: str | None = None
    changes: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    """Commits just before it that did not run, and so may be the cause instead."""
    report: str = ""


@dataclass
class Drift:
    """A change over many commits, none of which shows it alone."""

    first: Row
    last: Row
    commits: int
    changes: list[str]
    report: str


@dataclass
class Timeline:
    anchor: str
    conditions: dict[str, str]
    rows: list[Row]
    complete: bool
    command: list[str]
    drifts: list[Drift] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_history(timeline: Timeline, folder: Path) -> str:
    """Returns the first part of the report, for the terminal."""
    with matplotlib.rc_context(style.SETTINGS):  # type: ignore[arg-type]
        pictures = plots.render(_figure(timeline))
    for suffix, content in pictures.items():
        disk.write_bytes(folder / f"history.{suffix}", content)
    title, notes, steps, timed = (
        _title(timeline),
        _notes(timeline),
        _steps(timeline),
        _timed(timeline),
    )
    first = [f"## {title}", markdown.table(steps), markdown.bullets(notes)]
    latest = Table(timed.header, timed.rows[-_ROWS_SHOWN:])
    rest = ["![Time, memory and error over the commits](history.png)"]
    rest += ["<details><summary>Each build, over the anchor</summary>", markdown.table(latest)]
    rest += ["</details>", markdown.to_repeat([timeline.command] * bool(timeline.command))]
    disk.write_text(folder / "report.md", markdown.joined(first + rest))
    html = page.template_of("history.html").render(
        title=title,
        steps=steps,
        notes=notes,
        timed=timed,
        drawings=page.embedded({"history": pictures["svg"]}),
        command=wording.command_line(timeline.command),
    )
    disk.write_text(folder / "report.html", html)
    return markdown.joined(first)


def _title(timeline: Timeline) -> str:
    rows = timeline.rows
    counts = {
        "change": sum(bool(row.changes) for row in rows),
        "drift": len(timeline.drifts),
        "failure": sum(bool(row.problem) for row in rows),
    }
    found = " and ".join(counted(count, what) for what, count in counts.items() if count)
    is_blind = any(row.point and row.point.one_prediction for row in rows)
    nothing = "Nothing known of the predictions" if is_blind else "No clear change"
    text = f"{found or nothing} in {counted(len(rows) - 1, 'commit')}"
    return text if timeline.complete else f"INCOMPLETE: {text.lower()} so far"


def _steps(timeline: Timeline) -> Table:
    rows = []
    for row in (row for row in timeline.rows if row.changes):
        others = "".join(f" or {commit[:12]}" for commit in row.after)
        rows.append(
            [row.commit[:12] + others, row.date, row.subject, "; ".join(row.changes), row.report]
        )
    for drift in timeline.drifts:
        span = f"{drift.first.commit[:12]}..{drift.last.commit[:12]}"
        what = f"Drift over {counted(drift.commits, 'commit')}"
        rows.append([span, drift.last.date, what, "; ".join(drift.changes), drift.report])
    return Table(["commit", "date", "subject", "against the commit before", "report"], rows)


def _timed(timeline: Timeline) -> Table:
    rows, previous = [], None
    for row in timeline.rows:
        if row.point and row.point is not previous:
            ratios = (getattr(row.point, name) for name in _PANELS)
            figures = [f"{ratio.value:.3f}" if ratio else "n/a" for ratio in ratios]
            rows.append([row.commit[:12], row.date, row.subject, *figures])
            previous = row.point
    return Table(["commit", "date", "subject", *_PANELS.values()], rows)


def _notes(timeline: Timeline) -> list[str]:
    rows = timeline.rows
    notes = [f"Skipped {r.commit[:12]} ({r.subject}): {r.problem}" for r in rows if r.problem]
    notes += timeline.notes
    points = [row.point for row in rows if row.point]
    if any(point.one_prediction for point in points):
        notes.append("The anchor gives every row one prediction, so equal bits show nothing.")
    if (mean := smallest_seen(points, on_a_table=False)) is not None:
        table = smallest_seen(points, on_a_table=True)
        alone = "" if table is None else f", or of under {table:.0%} on a single table,"
        notes.append(f"A change in inference time of under {mean:.0%}{alone} could go unseen.")
    if unknown := sum(row.point is None for row in rows):
        notes.append(
            f"{counted(unknown, 'commit')} were not timed. A change that was undone between two "
            "timed commits goes unseen."
        )
    if any(row.point and row.point.bits is None for row in rows):
        notes.append(
            "The model is not deterministic. Where its predictions change by no more than they "
            "vary, only a clear change of its error is listed."
        )
    if len(timeline.conditions) > 1:
        notes.append(
            "Warning: these runs were on different hardware, so their ratios may not compare."
        )
    notes.append(
        f"Each build took turns with the anchor, {timeline.anchor[:12]}. A change is listed only "
        "if a run against the build before it confirmed it."
    )
    return [*notes, *timeline.conditions.values()]


def _figure(timeline: Timeline) -> Figure:
    rows, caption = timeline.rows, " + ".join(timeline.conditions) or "Nothing was timed"
    changed = {place: row for place, row in enumerate(rows) if row.changes}
    title = f"Each commit over the anchor, {timeline.anchor[:12]}, with the range of its times"
    made = style.new_figure(caption, title, 9, 9)
    grid = made.subplots(len(_PANELS), sharex=True)
    for axes, (name, label) in zip(grid, _PANELS.items(), strict=True):
        _draw(axes, rows, name)
        for place in changed:
            axes.axvline(place, color=_RED, lw=0.8, zorder=0)
        axes.set_ylabel(label)
        axes.grid(axis="y")
    # Changes are labelled first, and other commits wherever there is room.
    ticks: list[int] = []
    for place in (*changed, 0, len(rows) - 1, *range(0, len(rows), len(rows) // _TICKS + 1)):
        room = len(rows) / (60 if place in changed else 24)
        ticks += [place] * all(abs(place - other) > room for other in ticks)
    labels = [
        f"{rows[n].date} {rows[n].commit[:7]} {style.short(rows[n].subject, 30)}" for n in ticks
    ]
    grid[-1].set_xticks(
        ticks, labels, rotation=55, ha="right", rotation_mode="anchor", fontsize=7.5
    )
    for place, label in zip(ticks, grid[-1].get_xticklabels(), strict=True):
        label.set_color(_RED if place in changed else "black")
    return made


def _draw(axes: Any, rows: list[Row], name: str) -> None:
    ratios = {place: getattr(row.point, name) for place, row in enumerate(rows) if row.point}
    values = {place: ratio.value for place, ratio in ratios.items() if ratio}
    if any(ratio is None for ratio in ratios.values()):
        values = {}
        axes.text(0.5, 0.5, "not measured", transform=axes.transAxes, ha="center", color="#555555")
    axes.step(
        list(values), list(values.values()), where="post", color=_BLUE, marker=".", ms=3, lw=1
    )
    if name in ("infer", "fit"):  # So that noise does not pass for a step.
        reach = np.exp([ratios[place].reach or 0.0 for place in values])
        ends = np.array([*values.values()]) * [1 / reach, reach]
        axes.fill_between(list(values), *ends, step="post", color=_BLUE, alpha=0.12, lw=0)
    low, high = min(values.values(), default=1), max(values.values(), default=1)
    room = max(0.15 * (high - low), 0.01 if name == "error" else 0.05)
    axes.set_ylim(low - room, high + room)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.4g}x")
