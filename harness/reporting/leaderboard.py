"""TabArena's plot of Elo against inference time, with the Pareto front."""

from typing import Any

from matplotlib.figure import Figure

from harness.reporting import style, wording
from harness.scores.summary import Summary

Place = tuple[float, float]
"""Median inference seconds per 1,000 rows, and Elo."""

_ALL_NAMED = 8
_GREY = "#a8a8a8"


def pareto_front(places: dict[str, Place]) -> list[str]:
    """Those that no other beats in both, quickest first."""
    front: list[str] = []
    for name in sorted(places, key=lambda each: (places[each][0], -places[each][1])):
        if not front or places[name][1] > places[front[-1]][1]:
            front.append(name)
    return front


def figure(summary: Summary) -> Figure:
    pool = summary.pool
    caption = (
        f"{wording.conditions(summary)}; {summary.protocol} protocol. The pool ({pool.protocol}) "
        f"was not timed beside the variants. {' '.join(wording.on_leaderboard(summary))}"
    )
    title = f"{style.short(wording.model_name(summary.model))} within {style.short(pool.name)}"
    made = style.new_figure(caption, title, 9, 5.4)
    axes = made.subplots()
    rivals = {n: (t, m.elo) for n, m in pool.methods.items() if (t := m.median_infer_s_per_1k)}
    standings = {name: each.standing for name, each in summary.variants.items() if each.standing}
    own = {name: (each.median_infer_s_per_1k, each.elo) for name, each in standings.items()}
    places = rivals | {f"\0{name}": place for name, place in own.items()}
    front = pareto_front(places)
    if rivals:
        axes.plot(*zip(*rivals.values(), strict=True), ls="", marker=".", color=_GREY, label="pool")
    for name, place in own.items():
        axes.plot(
            *place, ls="", ms=11, mec="black", zorder=3, label=name, **style.look(summary, name)
        )
    axes.set(xscale="log", xlabel="median inference seconds per 1,000 rows", ylabel="Elo")
    axes.margins(0.06)
    axes.set_xlim(left=axes.get_xlim()[0] ** 1.18 / axes.get_xlim()[1] ** 0.18)  # Room for names.
    (_, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    times, ratings = zip(*(places[name] for name in front), strict=True)
    edge = [times[0], *times, right], [bottom, *ratings, ratings[-1]]
    axes.step(*edge, where="post", ls="--", lw=1, color="black", label="Pareto front")
    axes.set(xlim=(None, right), ylim=(bottom, top))
    lowest = bottom
    for name in sorted(rivals, key=lambda each: rivals[each][1]):
        if name in front or len(rivals) <= _ALL_NAMED:
            # Above and left of the front there are no points, so names stack up there.
            lowest = max(rivals[name][1], lowest + (top - bottom) / 32)
            look: dict[str, Any] = {
                "fontsize": 7.5,
                "ha": "right",
                "va": "bottom",
                "textcoords": ("offset points", "data"),
            }
            label = style.short(name, 34) + " (imputed)" * bool(pool.methods[name].imputed)
            axes.annotate(label, rivals[name], (-4, lowest), **look)
    style.plain_log_ticks(axes.xaxis)
    axes.grid()
    made.legend(loc="outside lower center", ncols=6)
    return made
