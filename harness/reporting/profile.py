"""A profile's tables and its plot."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.figure import Figure

from harness.reporting import style, wording
from harness.reporting.tables import Table
from harness.store.profiles import CallProfile, Cost, Profile, StageCost, VariantProfile

METHOD = (
    "One split each under torch.profiler, which slows the host: compare these times with each "
    "other, not with a timed run's. Host time leaves out waits for the device."
)
_ROWS = 10
_MAX_PANELS = 12
_STAGE_COLOURS = {
    "feature transform": "#E69F00",
    "recipe": "#009E73",
    "network": "#0072B2",
    "output": "#CC79A7",
    "graph replay": "#56B4E9",
    "other": "#999999",
}

Times = dict[tuple[str, str], float]
"""Milliseconds by side, host or device, and by what took them."""


def conditions(profile: Profile) -> str:
    experiment = profile.experiment
    weights = map(experiment.weights_of, experiment.variants)
    return wording.conditions_of([profile.device], experiment.data, weights)


def tables(variants: dict[str, VariantProfile]) -> Iterator[tuple[str, Table]]:
    """One dataset's, with their captions. The differences come first."""
    (baseline, theirs), *candidates = variants.items()
    for name, own in candidates:
        for what, times in (("stage", _by_stage), ("kernel and operator", _by_cost)):
            table = _largest_gaps({baseline: times(theirs.warm), name: times(own.warm)})
            yield f"{name} against {baseline}, warm: the largest differences by {what}", table
    for name, own in variants.items():
        table = _largest_gaps({"warm": _by_cost(own.warm), "first call": _by_cost(own.first)})
        yield f"{name}, first call against warm: the largest differences", table
    yield "By stage, as first call / warm", _stages(variants)
    for name, own in variants.items():
        kind = "kernels" if own.warm.kernels else "operators"
        costs = (own.warm.kernels or own.warm.on_host)[:_ROWS]
        rows = [[_described(cost), str(cost.calls), f"{cost.ms:.1f}"] for cost in costs]
        yield f"{name}, warm: the top {kind}", Table(["what", "calls", "ms"], rows)


def figure(profile: Profile) -> Figure:
    datasets = dict(list(profile.datasets.items())[:_MAX_PANELS])
    cut = f": {len(datasets)} of {len(profile.datasets)} datasets"
    title = "Fit plus predict by stage, in ms" + cut * (len(datasets) < len(profile.datasets))
    height = 1.3 + len(datasets) * (0.7 + 0.45 * len(profile.experiment.variants))
    made = style.new_figure(conditions(profile), title, 9, height)
    sides = ("host", "device") if profile.experiment.on_gpu else ("host",)
    grid = made.subplots(len(datasets), len(sides), sharex="row", sharey=True, squeeze=False)
    bars = {}
    for row, (dataset, variants) in zip(grid, datasets.items(), strict=True):
        calls = {f"{n}, {when}": c for n, v in variants.items() for when, c in vars(v).items()}
        for axes, side in zip(row, sides, strict=True):
            left = [0.0] * len(calls)
            for stage, colour in _STAGE_COLOURS.items():
                widths = [_stage_ms(call, stage, side) for call in calls.values()]
                if any(widths):
                    bars[stage] = axes.barh(range(len(calls)), widths, left=left, color=colour)
                    left = [start + width for start, width in zip(left, widths, strict=True)]
            axes.set_yticks(range(len(calls)), calls)
            axes.set(title=f"{style.short(dataset)}: {side}", ylim=(len(calls) - 0.5, -0.5))
            axes.use_sticky_edges = False
            axes.autoscale(axis="x")
            axes.set_xlim(left=0, auto=None)
    made.legend(bars.values(), bars.keys(), loc="outside lower center", ncols=6)
    return made


def _stage_ms(call: CallProfile, stage: str, side: str) -> float:
    return sum(getattr(each, f"{side}_ms") for each in call.stages if each.stage == stage)


def _by_stage(call: CallProfile) -> Times:
    host = {("host", f"{each.phase}: {each.stage}"): each.host_ms for each in call.stages}
    return host | {("device", f"{s.phase}: {s.stage}"): s.device_ms for s in call.stages}


def _by_cost(call: CallProfile) -> Times:
    found: Times = defaultdict(float)
    for side, costs in (("host", call.on_host), ("device", call.kernels)):
        for cost in costs:
            found[side, _described(cost)] += cost.ms
    return found


def _described(cost: Cost) -> str:
    inside = f" in {cost.operator}()" if cost.operator not in ("", cost.name) else ""
    return f"{cost.name}{inside}, from {cost.module}"


def _largest_gaps(sides: dict[str, Times]) -> Table:
    before, after = sides.values()
    gaps = {key: after.get(key, 0) - before.get(key, 0) for key in before | after}
    rows = [
        [*key, f"{before.get(key, 0):.1f}", f"{after.get(key, 0):.1f}", f"{gaps[key]:+.1f}"]
        for key in sorted(filter(gaps.get, gaps), key=lambda key: -abs(gaps[key]))[:_ROWS]
    ]
    return Table(["on", "what", *(f"{name}, ms" for name in sides), "difference"], rows)


def _stages(variants: dict[str, VariantProfile]) -> Table:
    rows, order = [], [*_STAGE_COLOURS]
    for name, own in variants.items():
        first, warm = ({(s.phase, s.stage): s for s in c.stages} for c in (own.first, own.warm))
        for key in sorted(first | warm, key=lambda k: (k[0], [*order, k[1]].index(k[1]))):
            a, b = (call.get(key, StageCost(*key)) for call in (first, warm))
            rows.append([
                name,
                ": ".join(key),
                f"{a.host_ms:.1f} / {b.host_ms:.1f}",
                f"{a.device_ms:.1f} / {b.device_ms:.1f}",
                f"{a.waiting_ms:.1f} / {b.waiting_ms:.1f}",
                f"{a.launches} / {b.launches}",
                f"{a.synchronisations} / {b.synchronisations}",
            ])  # fmt: skip
    header = ["variant", "stage", "host, ms", "device, ms", "waiting, ms"]
    return Table([*header, "launches", "synchronisations"], rows)
