"""report.md, and its first part, on which the terminal ends."""

import re
from collections.abc import Collection

from harness.reporting import profile, tables, wording
from harness.reporting.heading import title
from harness.reporting.tables import Table
from harness.schema import GraphMode
from harness.scores.summary import Summary
from harness.store.experiment import PoolKind
from harness.store.profiles import Profile
from harness.store.run import Run

_ROWS_SHOWN = 5
_PROBLEMS_SHOWN = 20
# Besides markup, what GitHub makes into mentions, references, emoji and links.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[/\w])|(?<=www)\.")


def headline(run: Run, summary: Summary) -> str:
    problems = wording.problems(summary)
    blocks = [f"## {escape(title(summary))}", table(tables.gate_results(summary))]
    blocks.append(bullets(wording.verdicts(summary)))
    if summary.finished.datasets:
        shown = tables.variants, tables.sizes, tables.standings, tables.costs
        blocks += [table(each(summary)) for each in shown]
    if not summary.comparisons:
        blocks.append(table(tables.own_errors(run, summary)))
    for header, rows in (tables.errors(summary), tables.differences(summary)):
        blocks += [table(Table(header, rows[:_ROWS_SHOWN])), _more(len(rows) - _ROWS_SHOWN)]
    blocks += [bullets(problems[:_PROBLEMS_SHOWN]), _more(len(problems) - _PROBLEMS_SHOWN)]
    evidence = [wording.evidence(summary)] if summary.comparisons else []
    blocks.append(escape(" ".join([*wording.clocks(summary), *evidence])))
    blocks.append(escape(" ".join([*wording.notes(summary), wording.what_ran(summary)])))
    return joined(blocks)


def report(run: Run, summary: Summary, drawn: Collection[str]) -> str:
    """`drawn` names the plots that there are."""
    # Among quick reference models, Elo matters only where speed is traded against accuracy.
    traded = not all(each.must_match for each in summary.comparisons.values())
    pictures = {
        "scaling": "![Time and memory against size](plots/scaling.png)",
        "speedup": "![Speedup by dataset](speedup.png)" * ("scaling" not in drawn),
        "elo": "![Elo against inference time](plots/elo.png)"
        * (traded or summary.pool.kind is not PoolKind.REFERENCES),
        "profile": "![Time by stage](plots/profile.png)",
    }
    blocks = [
        headline(run, summary).rstrip(),
        *(text for n, text in pictures.items() if n in drawn),
    ]
    if summary.comparisons:
        cached = any(each.graph is not GraphMode.NONE for each in summary.variants.values())
        blocks.append(
            f"<details><summary>Speedups{' and graph decisions' * cached} by dataset</summary>"
        )
        blocks += [table(tables.datasets(run, summary)), "</details>"]
    return joined([*blocks, to_repeat(summary.commands)])


def to_repeat(commands: list[list[str]]) -> str:
    if not commands:
        return ""
    lines = "\n".join(map(wording.command_line, commands))
    fence = "`" * max(3, *(1 + len(run) for run in re.findall("`*", lines)))
    return f"To repeat this run:\n\n{fence}sh\n{lines}\n{fence}"


def joined(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def of_profile(found: Profile) -> str:
    blocks = ["## Profile", escape(f"{profile.conditions(found)}. {profile.METHOD}")]
    for dataset, variants in found.datasets.items():
        blocks.append(f"### {escape(dataset)}")
        for caption, data in profile.tables(variants):
            blocks += [f"{escape(caption)}:", table(data)]
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    escaped = _ACTIVE.sub(lambda match: "\\" + match[0], wording.printable(text))
    return escaped.replace("@", "@\u2060")  # A backslash does not stop a mention.


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _more(count: int) -> str:
    return f"{count} more are in report.html and summary.json." if count > 0 else ""


def table(data: Table) -> str:
    """Padded, so that it also reads as a table in a terminal."""
    if not data.rows:
        return ""
    header, *rows = ([escape(cell) for cell in row] for row in (data.header, *data.rows))
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
