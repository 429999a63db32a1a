"""What all plots share: colours, markers, axes and captions."""

import textwrap
from typing import Any

from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from harness.reporting import wording
from harness.scores.summary import Summary

BASELINE_COLOUR = "#555555"
# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD^vPh"  # One more than the colours, so that a sweep's 42 variants all differ.
_NAME_LENGTH = 44

SETTINGS = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 9,
    "grid.color": "#e4e4e4",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "svg.hashsalt": "harness",
    "text.parse_math": False,  # A "$" in a dataset's name is a dollar sign.
    "text.usetex": False,
}


def look(summary: Summary, variant: str) -> dict[str, Any]:
    index = list(summary.variants).index(variant) - 1
    if index < 0:
        return {"color": BASELINE_COLOUR, "marker": "X"}
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def new_figure(conditions: str, title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    caption = textwrap.fill(wording.printable(conditions), int(12 * width))
    figure.suptitle(f"{title}\n{caption}", fontsize=10)
    return figure


def short(name: str, length: int = _NAME_LENGTH) -> str:
    name, half = wording.printable(name), length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def plain_log_ticks(axis: Axis, unit: str = "") -> None:
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 12 else (1, 1.5, 2, 3, 4, 6, 8)
    narrow = high / low < 2.5
    axis.set_major_locator(
        ticker.MaxNLocator(7, steps=[1, 2, 5, 10]) if narrow else ticker.LogLocator(subs=steps)
    )
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,.10g}{unit}"))
    axis.set_minor_locator(ticker.NullLocator())
