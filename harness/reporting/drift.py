"""How far predictions moved: a table, a plot, and the keys with which they would pass."""

from matplotlib.figure import Figure

from harness.reporting import style, wording
from harness.reporting.tables import Table
from harness.scores.summary import Summary

METHOD = (
    "A row's difference is its largest over the classes, or for regression in standard deviations "
    "(SD). Typical is the median of the rows that moved. harness locate, with this run's "
    "overrides, finds the first torch module whose output differs."
)
_MAX_NAMES = 60


def table(summary: Summary) -> Table:
    """The largest first."""
    found = [
        (x, d, own) for x, each in summary.comparisons.items() for d, own in each.drift.items()
    ]
    rows = [
        [
            name,
            dataset,
            f"{own.moved:,} of {own.rows:,}",
            wording.number(own.flipped, ","),
            f"{own.largest:.2g}",
            f"{own.typical:.2g}",
            own.scale,
        ]
        for name, dataset, own in sorted(found, key=lambda each: -each[2].largest)
    ]
    header = ["candidate", "dataset", "rows that moved", "labels that flip", "largest", "typical"]
    return Table([*header, "in units of"], rows)


def tolerances(summary: Summary) -> dict[str, str]:
    """By candidate, the overrides that would let it pass."""
    return {
        name: " ".join(f"gates.{key}={value!r}" for key, value in vars(least).items() if value)
        for name, each in summary.comparisons.items()
        if (least := each.least_tolerance)
    }


def figure(summary: Summary) -> Figure:
    moved = {name: each.drift for name, each in summary.comparisons.items() if each.drift}
    found = sorted(((x.largest, d, x.scale) for own in moved.values() for d, x in own.items()))
    scales = {dataset: scale for _, dataset, scale in reversed(found)}
    names = list(scales)[:_MAX_NAMES]
    title = "How far rows moved: the middle half, the median, and a line to the largest"
    height = 2.2 + len(names) * (0.14 + 0.08 * len(moved))
    made = style.new_figure(wording.conditions(summary), title, 9, height)
    axes = made.subplots()
    for index, (candidate, own) in enumerate(moved.items()):
        shown, look = [name for name in names if name in own], style.look(summary, candidate)
        shift = (index - (len(moved) - 1) / 2) * 0.7 / len(moved)
        rows = [names.index(name) + shift for name in shown]
        low, middle, high = ([own[name].percentiles[n] for name in shown] for n in range(3))
        axes.hlines(rows, low, high, color=look["color"], linewidth=4, alpha=0.5)
        axes.hlines(rows, high, [own[x].largest for x in shown], color=look["color"], linewidth=1)
        axes.plot(middle, rows, ls="", ms=5, label=candidate, **look)
    axes.set(
        xscale="log", ylim=(len(names) - 0.4, -0.6), xlabel=f"difference from {summary.baseline}"
    )
    axes.set_yticks(range(len(names)), [f"{style.short(x, 30)} ({scales[x]})" for x in names])
    style.plain_log_ticks(axes.xaxis)
    axes.grid()
    made.legend(loc="outside lower center", ncols=6)
    return made
