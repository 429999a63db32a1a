"""The tables and the plot of different models against each other."""

from matplotlib.figure import Figure

from harness.reporting import style, tables, wording
from harness.reporting.leaderboard import pareto_front
from harness.reporting.tables import Table
from harness.scores.ranking import Contender, OnTable
from harness.scores.summary import Summary

METHOD = (
    "Intervals are of 95%, and allow for the rows that folds share. A model is clearly worse if "
    "its error, split by split, is higher than the most accurate one's with that confidence. The "
    "quickest is by fit plus predict, in geometric mean over the tables. Improvability is the "
    "share of a model's error by which each table's best model beats it, in the mean."
)


def overview(summary: Summary) -> Table:
    """With one table, that table's own figures."""
    rows = []
    for name, model in _models(summary).items():
        first, *others = model.tables.values()
        overall = [wording.number(model.improvability, ".1%"), _ms(model.seconds)]
        own = overall if others else _cells(first, model)
        elo = tables.elo(summary, name) if summary.variants[name].standing else ""
        rows.append([_label(summary, name), *own, _standing(summary, name), elo])
    if len(summary.metrics) > 1:
        header = ["improvability", "fit plus predict, ms"]
    else:
        header = _header(wording.error_name(*summary.metrics.values()))
    return tables.filled(["model", *header, "accuracy", "Elo (95%)"], rows)


def by_table(summary: Summary) -> Table:
    rows = [
        [
            dataset,
            _label(summary, name),
            wording.error_name(metric),
            *_cells(own.tables[dataset], own),
        ]
        for dataset, metric in (summary.metrics.items() if len(summary.metrics) > 1 else ())
        for name, own in _models(summary).items()
    ]
    return Table(["table", "model", "metric", *_header("error")], rows)


def figure(summary: Summary) -> Figure:
    models, is_single = _models(summary), len(summary.metrics) == 1
    made = style.new_figure(wording.conditions(summary), "Error against time", 9, 4.8)
    axes, places = made.subplots(), {}
    for name, model in models.items():
        own, look, time = (
            next(iter(model.tables.values())),
            style.look(summary, name),
            model.seconds,
        )
        if model.seeded:
            axes.axvline(time, color=look["color"], ls=":", label=f"{name} (seeded: time alone)")
            continue
        error = own.error if is_single else 100 * (model.improvability or 0)
        places[name] = time, -error
        axes.plot(time, error, ls="", ms=9, zorder=3, label=name, **look)
        if is_single and own.low is not None and own.high is not None:
            axes.vlines(time, own.low, own.high, color=look["color"], linewidth=1)
    label = wording.error_name(*summary.metrics.values()) if is_single else "improvability, %"
    axes.set(xscale="log", xlabel="seconds to fit and predict", ylabel=f"{label} (lower is better)")
    axes.margins(0.08)
    if front := [places[name] for name in pareto_front(places)]:
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        times, errors = [time for time, _ in front], [-error for _, error in front]
        edge = [times[0], *times, right], [top, *errors, errors[-1]]
        axes.step(*edge, where="post", ls="--", lw=1, color="black", label="Pareto front")
        axes.set(xlim=(left, right), ylim=(bottom, top))
    style.plain_log_ticks(axes.xaxis)
    axes.grid()
    made.legend(loc="outside lower center", ncols=4)
    return made


def _models(summary: Summary) -> dict[str, Contender]:
    return summary.ranking.models if summary.ranking else {}


def _label(summary: Summary, name: str) -> str:
    title = wording.model_name(summary.model_of(name))
    notes = [title] * (title != name and not summary.model_of(name).custom_engine) + [
        "seeded weights"
    ] * _models(summary)[name].seeded
    return f"{name} ({', '.join(notes)})" if notes else name


def _standing(summary: Summary, name: str) -> str:
    assert summary.ranking is not None
    model = summary.ranking.models[name]
    if model.seeded or name == summary.ranking.most_accurate:
        return "untrained" if model.seeded else "lowest error"
    words = {True: "clearly worse", False: "not clearly worse", None: "too few splits"}
    return words[model.clearly_worse]


def _header(error: str) -> list[str]:
    return [f"{error} (95%)", "fit, ms", "predict, ms", "peak memory, MiB"]


def _cells(own: OnTable, model: Contender) -> list[str]:
    reach = "" if own.low is None else f" ({own.low:.4g} to {own.high:.4g})"
    error = "n/a" if model.seeded else f"{own.error:.4g}{reach}"
    return [error, _ms(own.fit_s), _ms(own.predict_s), wording.mebibytes(own.peak_memory_bytes)]


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.1f}"
