"""report.html: one page that needs no other file."""

import base64
import functools
from pathlib import Path

import jinja2

from harness.reporting import drift, kinds, latency, profile, ranking, tables, wording
from harness.reporting.heading import title
from harness.scores.summary import Summary
from harness.store.run import Run


@functools.cache
def template_of(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(name)


def embedded(drawings: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(svg).decode() for name, svg in drawings.items()}


def render(run: Run, summary: Summary, drawings: dict[str, bytes]) -> str:
    template, is_usual = template_of("page.html"), not (summary.ranking or summary.latency)
    return template.render(
        summary=summary,
        title=title(summary),
        own_errors=tables.own_errors(run, summary),
        wording=wording,
        tables=tables,
        profile=profile,
        drift=drift,
        kinds=kinds,
        latency=latency,
        ranking=ranking,
        is_usual=is_usual,
        profiled=run.profile.datasets if run.profile else {},
        drawings=embedded(drawings),
        speedups={name: tables.speedups(summary, name) for name in summary.comparisons if is_usual},
        layouts={
            d.name: table for d in run.finished if (table := tables.layouts(run, d.name)).rows
        },
        provenance=tables.provenance(run, summary),
    )
