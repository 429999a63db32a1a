"""report.md, and its first part, on which the terminal ends."""

import re

from harness.report import profile, tables, wording
from harness.report.tables import Table
from harness.scores.summary import Summary
from harness.store.profiles import Profile
from harness.store.run import Run

_ROWS_SHOWN = 5
_PROBLEMS_SHOWN = 20
# Besides markup, what GitHub makes into mentions, references, emoji and links.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[/\w])|(?<=www)\.")


def headline(summary: Summary) -> str:
    problems = wording.problems(summary)
    blocks = [f"## {escape(wording.title(summary))}", _list(wording.verdicts(summary))]
    if summary.finished.datasets:
        blocks += [_table(tables.variants(summary)), _table(tables.costs(summary))]
    for table in (tables.errors(summary), tables.differences(summary)):
        if table.rows:
            blocks.append(_table(Table(table.header, table.rows[:_ROWS_SHOWN])))
            blocks.append(_more(len(table.rows) - _ROWS_SHOWN))
    blocks += [_list(problems[:_PROBLEMS_SHOWN]), _more(len(problems) - _PROBLEMS_SHOWN)]
    evidence = [wording.evidence(summary)] if summary.comparisons else []
    blocks.append(escape(" ".join([*wording.clocks(summary), *evidence])))
    blocks.append(escape(" ".join([*wording.notes(summary), wording.what_ran(summary)])))
    return "\n\n".join(filter(None, blocks)) + "\n"


def report(run: Run, summary: Summary) -> str:
    stages = "![Time by stage](plots/profile.png)\n\n" if run.profile else ""
    if not summary.comparisons:
        return f"{headline(summary)}\n{stages}".rstrip() + "\n"
    # Where settings differ, speed is traded against accuracy.
    traded = wording.ranks(summary) and not all(c.must_match for c in summary.comparisons.values())
    elo = "![Elo against inference time](plots/elo.png)\n\n" if traded else ""
    return (
        f"{headline(summary)}\n![Speedup by dataset](speedup.png)\n\n{elo}{stages}"
        "<details><summary>Speedups and graph decisions by dataset</summary>\n\n"
        f"{_table(tables.datasets(run, summary))}\n\n</details>\n"
    )


def of_profile(found: Profile) -> str:
    blocks = ["## Profile", escape(f"{profile.conditions(found)}. {profile.METHOD}")]
    for dataset, variants in found.datasets.items():
        blocks.append(f"### {escape(dataset)}")
        for caption, table in profile.tables(variants):
            blocks += [f"{escape(caption)}:", _table(table)]
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    escaped = _ACTIVE.sub(lambda match: "\\" + match[0], wording.printable(text))
    return escaped.replace("@", "@\u2060")  # A backslash does not stop a mention.


def _list(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _more(count: int) -> str:
    return f"{count} more are in report.html and summary.json." if count > 0 else ""


def _table(table: Table) -> str:
    """Padded, so that it also reads as a table in a terminal."""
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
