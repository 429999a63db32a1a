"""report.html: one page that needs no other file."""

import base64
from pathlib import Path

import jinja2

from harness.report import wording
from harness.report.wording import Table, number
from harness.scores.summary import Summary
from harness.store.records import Run


def render(run: Run, summary: Summary, drawings: dict[str, bytes]) -> str:
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        summary=summary,
        wording=wording,
        drawings={name: base64.b64encode(svg).decode() for name, svg in drawings.items()},
        speedups={name: _speedup_table(summary, name) for name in summary["comparisons"]},
        layouts={d.name: table for d in run.finished if (table := _layout_table(run, d.name)).rows},
        provenance=_provenance_table(run, summary),
    )


def _speedup_table(summary: Summary, candidate: str) -> Table:
    rows = []
    for dataset in wording.by_speedup(summary):
        figures = summary["comparisons"][candidate]["datasets"][dataset]
        repaid = figures["break_even_split"] or ("never" if figures["captured"] else "no capture")
        rows.append([
            dataset,
            str(figures["splits"]),
            f"{1000 * figures['baseline_mean_s']:.0f}",
            f"{1000 * figures['mean_s']:.0f}",
            wording.interval(figures),
            figures["verdict"],
            number(figures["first_call"], ".2f", "x"),
            number(figures["steady_state"], ".2f", "x"),
            str(repaid),
        ])  # fmt: skip
    header = [
        "dataset",
        "splits",
        f"{summary['baseline']}, ms",
        f"{candidate}, ms",
        "speedup (95%)",
    ]
    return Table([*header, "verdict", "first call", "steady state", "breaks even at split"], rows)


def _layout_table(run: Run, dataset: str) -> Table:
    rows = [
        [
            variant,
            layout["part"],
            layout["layout"],
            layout["state"],
            layout["reason"],
            f"{layout['calls']} / {layout['replays']} / {layout['guard_failures']}",
            number(layout["eager_ms"], ".1f"),
            number(layout["replay_ms"], ".1f"),
            f"{layout['capture_ms']:.0f}",
            wording.mebibytes(layout["pool_bytes"]),
        ]
        for variant, graphs in run.results[dataset].graphs.items()
        for layout in graphs["layouts"]
    ]
    header = ["variant", "part", "layout", "state", "reason", "calls / replays / failed guards"]
    return Table([*header, "eager, ms", "replay, ms", "capture, ms", "MiB"], rows)


def _provenance_table(run: Run, summary: Summary) -> Table:
    rows = [["hardware", _fields(kind)] for kind in summary["hardware"]]
    rows += [["model", _fields(summary["model"])], ["gates", _fields(summary["gates"])]]
    rows.append(["weights", _fields(summary["weights"])])
    for name, variant in run.experiment.variants.items():
        rows.append([f"variant {name}", _fields(variant)])
        if result := next(iter(run.results.values()), None):
            rows.append([f"worker of {name}", _fields(result.workers[name])])
    rows += [["launch", _fields(launch)] for launch in run.launches]
    if time := summary["time"]:
        outside = f"{time['overhead_share']:.0%} outside fit and predict"
        spent = f"{time['total_s']:.0f} device-seconds, {outside}"
        parts = f"{time['startup_s']:.0f} s starting workers"
        if time["runner_overhead_s"] is not None:
            parts += f", {time['runner_overhead_s']:.0f} s in tabarena's runner"
        rows.append(["time", f"{spent} ({parts})"])
    return Table(["what", "record"], rows)


def _fields(fields: Summary) -> str:
    return "; ".join(
        f"{key}: ({_fields(value)})" if isinstance(value, dict) else f"{key}: {value}"
        for key, value in fields.items()
        if value is not None and value != {}
    )
