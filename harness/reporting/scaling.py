"""The plot of the `scaling` suite: time and memory against each of a table's three sizes."""

import statistics
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.dataset import Dataset
from harness.reporting import style, wording
from harness.scores.comparison import peak_memory
from harness.scores.summary import Summary
from harness.store.records import DatasetResult, SplitRecord
from harness.store.run import Run

_AXES = ("training rows", "features", "test rows")
_MEASURES: dict[str, Callable[[list[SplitRecord]], float | None]] = {
    "inference, ms": lambda rows: 1000 * statistics.mean(row.time_infer_s for row in rows),
    "fit, ms": lambda rows: 1000 * statistics.mean(row.time_train_s for row in rows),
    "peak memory, MiB": lambda rows: (peak_memory(rows) or 0) / 2**20,
}
_SPEEDUP = "speedup of inference"
_OUT_OF_MEMORY: dict[str, Any] = {"marker": "x", "ls": "", "ms": 8, "mew": 2}


def figure(run: Run, summary: Summary) -> Figure:
    done = run.results | run.out_of_memory
    points = {_sizes(d): done[d.name] for d in run.experiment.datasets if d.name in done}
    planned = [_sizes(dataset) for dataset in run.experiment.datasets]
    base = [statistics.mode(values) for values in zip(*planned, strict=True)]
    measures = [*_MEASURES, *[_SPEEDUP] * (len(summary.variants) > 1)]
    title = "One size varied at a time, around {:,} training rows, {:,} features and {:,} test rows"
    caption = f"{wording.model_name(summary.model)}; {wording.conditions(summary)}"
    made = style.new_figure(caption, title.format(*base), 9, 1.2 + 1.9 * len(measures))
    grid = made.subplots(len(measures), len(_AXES), sharex="col", sharey="row", squeeze=False)
    for row, measure in zip(grid, measures, strict=True):
        for axis, axes in enumerate(row):
            others = [index for index in range(len(_AXES)) if index != axis]
            line = {
                p[axis]: r
                for p, r in sorted(points.items())
                if all(p[i] == base[i] for i in others)
            }
            _draw(axes, line, measure, summary)
            axes.set_xscale("log")
            axes.set_xticks(list(line), [f"{size:,}" for size in line], fontsize=7.5)
            axes.set_xticks([], minor=True)
            axes.set_xlabel(_AXES[axis] if measure == measures[-1] else "")
            axes.grid()
        row[0].set_ylabel(measure)
        if any(value > 0 for axes in row for each in axes.lines for value in each.get_ydata()):
            row[0].set_yscale("log")
            style.plain_log_ticks(row[0].yaxis, "x" * (measure == _SPEEDUP))
    handles = [Line2D([], [], label=name, **style.look(summary, name)) for name in summary.variants]
    if run.out_of_memory:
        handles.append(Line2D([], [], color="black", label="out of memory", **_OUT_OF_MEMORY))
    made.legend(handles=handles, loc="outside lower center", ncols=6)
    return made


def _sizes(dataset: Dataset) -> tuple[int, int, int]:
    return dataset.splits[0].n_train, dataset.features, dataset.splits[0].n_test


def _draw(axes: Any, line: dict[int, DatasetResult], measure: str, summary: Summary) -> None:
    for index, name in enumerate(summary.variants):
        look = style.look(summary, name)
        values = {
            size: _value(result, measure, name, summary.baseline) for size, result in line.items()
        }
        known = {size: value for size, value in values.items() if value}
        axes.plot(list(known), list(known.values()), ms=4, lw=1.2, **look)
        short = [size for size, result in line.items() if name in (result.out_of_memory or ())]
        if short and measure != _SPEEDUP:  # Along the top edge, since it has no value.
            along_top = {"transform": axes.get_xaxis_transform(), "color": look["color"]}
            axes.plot(short, [0.95 - 0.08 * index] * len(short), **_OUT_OF_MEMORY, **along_top)


def _value(result: DatasetResult, measure: str, name: str, baseline: str) -> float | None:
    if measure != _SPEEDUP:
        return _MEASURES[measure](rows) if (rows := result.rows_of(name)) else None
    theirs, own = (_value(result, "inference, ms", each, baseline) for each in (baseline, name))
    return theirs / own if theirs and own else None
