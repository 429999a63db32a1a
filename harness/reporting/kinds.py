"""What differs between a report on variants, one on models, and one on requests."""

from harness.reporting import drift, latency, ranking, tables, wording
from harness.reporting.tables import Table
from harness.scores.summary import Summary


def main_table(summary: Summary) -> Table:
    if summary.latency:
        return latency.table(summary)
    return ranking.overview(summary) if summary.ranking else tables.variants(summary)


def method(summary: Summary) -> list[str]:
    if summary.ranking:
        return [*wording.clocks(summary), ranking.METHOD]
    lines = [*wording.clocks(summary), *[latency.METHOD] * bool(summary.latency)]
    lines += [wording.evidence(summary)] if summary.comparisons else []
    return lines + [drift.METHOD] * any(each.drift for each in summary.comparisons.values())
