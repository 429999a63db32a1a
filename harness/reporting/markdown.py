"""report.md, and its first part, on which the terminal ends."""

import re
from collections.abc import Collection, Sequence

from harness.reporting import drift, latency, profile, ranking, tables, wording
from harness.reporting.heading import title
from harness.reporting.kinds import main_table, method
from harness.reporting.tables import Table
from harness.reporting.variant import described
from harness.schema import GraphMode
from harness.scores.summary import Summary
from harness.store.experiment import PoolKind
from harness.store.profiles import Profile
from harness.store.run import Run

_PLOTS = {
    "drift": "How far predictions moved",
    "elo": "Elo against inference time",
    "latency": "Time to answer a request",
    "profile": "Time by stage",
    "ranking": "Error against time",
    "scaling": "Time and memory against size",
    "speedup": "Speedup by dataset",
}
_ROWS_SHOWN = 5
_PROBLEMS_SHOWN = 20
# Besides markup, what GitHub makes into mentions, references, emoji and links.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[/\w])|(?<=www)\.")


def headline(run: Run, summary: Summary) -> str:
    """What the terminal shows: the report without its plots and folds."""
    return joined([*_top(summary), *_findings(summary), *_figures(run, summary), *_method(summary)])


def report(run: Run, summary: Summary, drawn: Collection[str]) -> str:
    """`drawn` names the plots that there are."""

    def pictures(*names: str) -> list[str]:
        paths = {name: f"{'plots/' * (name != 'speedup')}{name}.png" for name in names}
        return [f"![{_PLOTS[name]}]({path})" for name, path in paths.items() if name in drawn]

    # Among quick reference models, Elo matters only where speed is traded against accuracy.
    traded = not all(each.must_match for each in summary.comparisons.values())
    elo = pictures("elo") * (traded or summary.pool.kind is not PoolKind.REFERENCES)
    cached = any(each.graph is not GraphMode.NONE for each in summary.variants.values())
    has_speedups = summary.comparisons and not (summary.ranking or summary.latency)
    by_dataset = table(tables.datasets(run, summary)) if has_speedups else ""
    return joined([
        *_top(summary),
        *pictures("latency", "ranking", "scaling", "speedup")[:1],
        *_findings(summary, pictures("drift")),
        *_folded("More figures", [*_figures(run, summary), *elo, *pictures("profile")]),
        *_folded(f"Speedups{' and graph decisions' * cached} by dataset", [by_dataset]),
        *_folded("How it was measured", [*_method(summary), to_repeat(summary.commands)]),
    ])  # fmt: skip


def _top(summary: Summary) -> list[str]:
    blocks = [f"## {escape(title(summary))}", table(tables.gate_results(summary))]
    if summary.finished.datasets:
        blocks.append(table(main_table(summary)))
    return [*blocks, escape(" ".join([wording.what_ran(summary), *wording.seeded_elo(summary)]))]


def _findings(summary: Summary, plots: Sequence[str] = ()) -> list[str]:
    """What no reader may miss, and so is never folded."""
    blocks, problems = [], wording.problems(summary)
    for header, rows in (drift.table(summary), tables.differences(summary, all_sizes=False)):
        blocks += [table(Table(header, rows[:_ROWS_SHOWN])), _more(len(rows) - _ROWS_SHOWN)]
    for name, keys in drift.tolerances(summary).items():
        blocks.append(f"The smallest tolerance that {escape(name)} passes: `{keys}`")
    blocks += [*plots, bullets(latency.size_dependence(summary))]
    return [*blocks, bullets(problems[:_PROBLEMS_SHOWN]), _more(len(problems) - _PROBLEMS_SHOWN)]


def _figures(run: Run, summary: Summary) -> list[str]:
    if summary.ranking:
        return [table(ranking.by_table(summary)), table(tables.standings(summary))]
    if summary.latency or not summary.finished.datasets:
        return [
            bullets([f"{n}: {described(summary, n)}" for n in summary.variants if summary.latency])
        ]
    blocks = [bullets(wording.verdicts(summary))]
    blocks += [table(each(summary)) for each in (tables.sizes, tables.standings, tables.costs)]
    if not summary.comparisons:
        blocks.append(table(tables.own_errors(run, summary)))
    header, rows = tables.errors(summary)
    return [*blocks, table(Table(header, rows[:_ROWS_SHOWN])), _more(len(rows) - _ROWS_SHOWN)]


def _method(summary: Summary) -> list[str]:
    return [escape(" ".join(method(summary))), escape(" ".join(wording.notes(summary)))]


def _folded(caption: str, blocks: list[str]) -> list[str]:
    return [f"<details><summary>{caption}</summary>", *blocks, "</details>"] * any(blocks)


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
