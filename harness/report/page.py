"""report.html: one page that needs no other file."""

import base64
from pathlib import Path

import jinja2

from harness.report import profile, tables, wording
from harness.scores.summary import Summary
from harness.store.run import Run


def render(run: Run, summary: Summary, drawings: dict[str, bytes]) -> str:
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        summary=summary,
        wording=wording,
        tables=tables,
        profile=profile,
        profiled=run.profile.datasets if run.profile else {},
        drawings={name: base64.b64encode(svg).decode() for name, svg in drawings.items()},
        speedups={name: tables.speedups(summary, name) for name in summary.comparisons},
        layouts={
            d.name: table for d in run.finished if (table := tables.layouts(run, d.name)).rows
        },
        provenance=tables.provenance(run, summary),
    )
