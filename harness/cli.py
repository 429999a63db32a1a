"""The command line. Commands import what they need late, so that each starts quickly."""

import argparse
import errno
import io
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from harness.config import Config, Variant
from harness.errors import InputError, Status, tell

WORKING_TREE = "WORKTREE"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name must not crash a plain terminal.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(arguments)
    except InputError as error:
        tell(f"error: {error}")
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        tell("Interrupted. Finished datasets are kept.")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            tell(f"error: {error}. Check that path and its permissions.")
            return Status.BAD_INPUT
        tell(
            f"error: {error}. Finished datasets are kept: make room, and rerun with the same out=."
        )
    except Exception:  # Python's own status for this is 1, which here says that a gate failed.
        traceback.print_exc()
    finally:
        signal.signal(signal.SIGTERM, previous)
    return Status.INCOMPLETE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="harness",
        description="Is a change to KumoTabular faster, and are its predictions the same?",
        epilog="Exit status: 0 done and identical, 1 a gate failed, 2 bad input, 3 incomplete.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    run = command("run", "time variants on a suite, or resume a run")
    benchmark = command("benchmark", "run, on the demo suite if there is no GPU")
    compare = command("compare", "time two refs of structured-data-models against each other")
    compare.add_argument("--repo", required=True, metavar="PATH_OR_URL")
    for ref in ("base", "head"):
        compare.add_argument(ref, help=f"a branch, tag, commit, refs/pull/N/head or {WORKING_TREE}")
    prefetch = command("prefetch", "download and build what a run with these overrides needs")
    references = command("references", "fit the Elo pool of a run made with references=false")
    references.add_argument("run", type=Path)
    for takes_config in (run, benchmark, compare, prefetch, references):
        takes_config.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    command("report", "rebuild a run's reports from its folder").add_argument("run", type=Path)
    diff = command("diff", "compare two finished runs")
    diff.add_argument("runs", type=Path, nargs=2, metavar="RUN")
    diff.add_argument("--out", type=Path, help="a new folder for full reports")
    merge = command("merge", "join run folders of one experiment")
    merge.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    merge.add_argument("--out", type=Path, required=True, help="a new folder")
    return parser


def _dispatch(arguments: argparse.Namespace) -> Status:
    if arguments.command in ("report", "diff", "merge"):
        from harness.commands import report

        if arguments.command == "report":
            return report.report(arguments.run)
        if arguments.command == "merge":
            return report.merge(arguments.runs, arguments.out)
        return report.diff(arguments.runs[0], arguments.runs[1], arguments.out)
    if arguments.command == "references":
        from harness.commands.references import references

        return references(arguments.run, arguments.overrides)
    config = _config(arguments)
    if config.dry_run or arguments.command == "prefetch":
        from harness.commands.prefetch import dry_run, prefetch

        return dry_run(config) if config.dry_run else prefetch(config)
    from harness.commands.run import run

    return run(config)


def _config(arguments: argparse.Namespace) -> Config:
    from harness.compose import compose
    from harness.running.devices import visible_gpus

    overrides, variants = list(arguments.overrides), {}
    if arguments.command == "compare":
        overrides = ["baseline=base", "candidates=[head]", *overrides]
        variants = {
            name: _variant(arguments.repo, getattr(arguments, name)) for name in ("base", "head")
        }
    config = compose(overrides, variants)
    suite_is_open = not any(override.startswith("suite=") for override in overrides)
    fits_machine = arguments.command in ("benchmark", "compare") and config.launcher == "local"
    if fits_machine and suite_is_open and (config.gpus == [] or not visible_gpus()):
        return compose(["suite=demo", *overrides], variants)
    return config


def _variant(repo: str, ref: str) -> Variant:
    # OmegaConf would take "${" in a path or a branch name for a reference to another key.
    repo, ref = repo.replace("${", r"\${"), ref.replace("${", r"\${")
    return Variant(tree=repo) if ref == WORKING_TREE else Variant(repo=repo, ref=ref)
