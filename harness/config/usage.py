"""The command line's grammar, and its `--help`."""

import argparse
import importlib.metadata
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from harness.config import keys
from harness.errors import redact

WORKING_TREE = "WORKTREE"
_EXAMPLES = """examples:
  harness benchmark
  harness compare --repo ../my-model main my-branch gates.max_slowdown=0.05
  harness compare --repo ../my-model main..my-branch replicates=auto
  harness profile --repo ../my-model main my-branch 'datasets=[heloc]'
  harness bisect --repo ../my-model v0.2.1 main
  harness history --repo ../my-model v0.2.1..main out=results/nightly subset=lite
  harness run model=tabarena model.method=LightGBM protocol=bagged subset=tiny
  harness run model=sklearn model.regressor=sklearn.linear_model.Ridge model.params.alpha=2
  harness run +variants.bf16.model.precision=bf16 'candidates=[bf16]'
  harness run '+variants.new.requirements=[torch==2.12]' 'candidates=[new]'
  harness run --multirun model.num_estimators=2,4,8 'candidates=[]'
  harness run --cfg job --config-dir my-configs experiment=mine

Exit status: 0 done and every gate holds, 1 a gate failed, 2 bad input, 3 incomplete."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse ends a list of positionals at the first option, and Hydra's users mix the two.
    if rest and (any(word.startswith("-") for word in rest) or "overrides" not in arguments):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    if "repo" in arguments:
        _take_refs(parser, arguments)
    return arguments


def _take_refs(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """argparse cannot tell them from overrides where their number varies."""
    words, arguments.refs, arguments.is_range = arguments.overrides, [], False
    if arguments.repo is None:
        return
    if (
        words
        and ".." in words[0]
        and "=" not in words[0]
        and (arguments.command != "profile" or "..." in words[0])
    ):
        first, dots, last = words[0].partition("..." if "..." in words[0] else "..")
        first, last = first or "HEAD", last or "HEAD"
        # As git reads it: A...B starts where the two parted.
        arguments.refs = [f"{first}...{last}" if dots == "..." else first, last]
        arguments.overrides = words[1:]
        arguments.is_range = arguments.command == "compare"
    elif len(words) >= 2:
        arguments.refs, arguments.overrides = words[:2], words[2:]
    else:
        parser.error(f"{arguments.command} --repo needs two refs, as in: main my-branch")


def _parser() -> argparse.ArgumentParser:
    manual, as_written = _manual(), argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="harness",
        description="Is a change to a tabular model faster, and are its predictions the same?",
        epilog=manual,
        formatter_class=as_written,
    )
    parser.add_argument("--version", action="version", version=f"harness {_version()}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str, purpose: str, refs: str = "", config: bool = False
    ) -> argparse.ArgumentParser:
        epilog = manual if config else None
        made = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, formatter_class=as_written
        )
        if refs:
            needed = not refs.startswith("[")
            repo = f"--repo PATH_OR_URL {refs.strip('[]')}"
            made.usage = f"%(prog)s [options] {repo if needed else f'[{repo}]'} [KEY=VALUE ...]"
            kinds = f"each ref is a branch, tag, commit, refs/pull/N/head or {WORKING_TREE}"
            made.add_argument("--repo", required=needed, metavar="PATH_OR_URL", help=kinds)
        if config:
            _add_hydra_options(made)
        return made

    command("run", "time variants on a suite, or resume a run", config=True)
    command("benchmark", "run, on the demo suite if there is no GPU", config=True)
    command("compare", "time two refs, or each commit of A..B", "BASE HEAD", config=True)
    command("profile", "show where the time goes", "[BASE HEAD]", config=True)
    command("bisect", "find a commit that fails a gate", "GOOD BAD", config=True)
    command("history", "follow time, memory and error over commits", "GOOD..HEAD", config=True)
    command("prefetch", "download and build what a run with these overrides needs", config=True)
    references = command("references", "fit the Elo pool of a run made with references=false")
    references.add_argument("run", type=Path)
    references.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    report = command("report", "rebuild a run's reports from its folder")
    report.add_argument("run", type=Path)
    report.add_argument("overrides", nargs="*", metavar="subset=NAME|pool=FILE")
    report.add_argument("--out", type=Path, help="a folder for the reports; the run is only read")
    _add_export_options(command("export", "write a run as TabArena's raw results"))
    diff = command("diff", "compare two finished runs")
    diff.add_argument("runs", type=Path, nargs=2, metavar="RUN")
    diff.add_argument("--out", type=Path, help="a new folder for full reports")
    merge = command("merge", "join run folders of one experiment")
    merge.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    merge.add_argument("--out", type=Path, required=True, help="a new folder")
    return parser


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--variant", action="append", default=[], help="by default all")
    parser.add_argument("--name", help="of the method; by default the model's")
    parser.add_argument("--allow-seeded", action="store_true", help="take untrained weights")
    parser.add_argument("--allow-synthetic", action="store_true", help="take made-up tables")


def _add_hydra_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    sweep = "sweep over KEY=A,B: model keys make variants of one run, others make runs"
    parser.add_argument("-m", "--multirun", action="store_true", help=sweep)
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the config, and run nothing")
    parser.add_argument("--resolve", action="store_true", help="as --cfg always does")
    more = "a folder with further config groups"
    parser.add_argument("-cd", "--config-dir", type=Path, action="append", default=[], help=more)


def _manual() -> str:
    groups = [f"  {name}={'|'.join(options)}" for name, options in keys.groups().items()]
    described = [
        textwrap.fill(f"  {key:<30} {words.replace('`', '')}", 100, subsequent_indent=" " * 33)
        for key, words in keys.described().items()
    ]
    heading = "keys (--cfg job prints their values):"
    return "\n".join(["config groups:", *groups, "", heading, *described, "", _EXAMPLES])


def _version() -> str:
    try:
        return importlib.metadata.version("tabarena-harness")
    except importlib.metadata.PackageNotFoundError:
        return "(a checkout that is not installed)"
