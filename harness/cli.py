"""The command line: a table of `api`'s functions. It only parses and prints."""

import argparse
import errno
import importlib.metadata
import inspect
import io
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from harness import api
from harness.errors import InputError, Status, redact, tell

Arguments = dict[str, dict[str, Any]]
"""argparse's options, by the argument's names. Each is named as the function's parameter is."""

_WORDS: Arguments = {"words": {"nargs": "*", "metavar": "KEY=VALUE"}}
_CONFIG: Arguments = _WORDS | {
    "-m --multirun": {"action": "store_true", "help": "sweep over KEY=A,B"},
    "-c --cfg": {"choices": ["job"], "help": "print the config, and run nothing"},
    "--resolve": {"action": "store_true", "default": argparse.SUPPRESS, "help": "as --cfg does"},
    "-cd --config-dir": {"action": "append", "default": [], "help": "further config groups"},
}
_RUN: Arguments = {"folder": {"metavar": "RUN"}}
_NEW: Arguments = {"--out": {"required": True, "help": "a new folder"}}


def _refs(refs: str, required: bool = True) -> Arguments:
    kinds = f"then {refs}: each a branch, tag, commit, refs/pull/N/head or WORKTREE"
    return {"--repo": {"required": required, "metavar": "PATH_OR_URL", "help": kinds}} | _CONFIG


COMMANDS: dict[Callable[..., Any], Arguments] = {
    api.run: _CONFIG,
    api.benchmark: _CONFIG,
    api.compare: _refs("BASE HEAD"),
    api.latency: _refs("BASE HEAD", required=False),
    api.locate: _refs("BASE HEAD", required=False),
    api.profile: _refs("BASE HEAD", required=False),
    api.bisect: _refs("GOOD BAD"),
    api.history: _refs("GOOD..HEAD"),
    api.prefetch: _CONFIG,
    api.references: _RUN | _WORDS,
    api.report: _RUN | _WORDS | {"--out": {"help": "for the reports; the run is only read"}},
    api.export: _RUN | _NEW | {
        "--variant": {"action": "append", "default": [], "help": "by default all"},
        "--name": {"help": "of the method; by default the model's"},
        "--allow-seeded": {"action": "store_true", "help": "take untrained weights"},
        "--allow-synthetic": {"action": "store_true", "help": "take made-up tables"},
    },
    api.diff: {"first": {}, "second": {}, "--out": {"help": "a new folder for full reports"}},
    api.merge: {"folders": {"nargs": "+", "metavar": "RUN"}} | _NEW,
}  # fmt: skip
_EXAMPLES = """examples:
  harness benchmark
  harness compare --repo ../my-model main my-branch gates.max_slowdown=0.05
  harness compare --repo ../my-model main..my-branch replicates=auto
  harness history --repo ../my-model v0.2.1..main out=results/nightly subset=lite
  harness run model=sklearn model.regressor=sklearn.linear_model.Ridge model.params.alpha=2
  harness latency model=tabicl 'datasets=[churn]' 'latency.rows=[1,64]'
  harness run 'models=[tabicl,LightGBM,RandomForest]'
  harness run +variants.bf16.model.precision=bf16 'candidates=[bf16]'
  harness run --multirun model.num_estimators=2,4,8 'candidates=[]'

Exit status: 0 done and every gate holds, 1 a gate failed, 2 bad input, 3 incomplete."""


def main(argv: Sequence[str] | None = None) -> int:
    function, args, options = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name must not crash a plain terminal.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = function(*args, **options)
        print(result.text, end="")
        return int(result.status)
    except InputError as error:
        tell(f"error: {error}")
        return Status.BAD_INPUT
    except KeyboardInterrupt as interruption:
        tell("Interrupted. Finished datasets are kept.")
        print(getattr(interruption, "result", ""), end="")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            tell(f"error: {error}. Check that path and its permissions.")
            return Status.BAD_INPUT
        tell(
            f"error: {error}. Finished datasets are kept: make room, and rerun with the same out=."
        )
    except Exception:  # Python's own status for this is 1, which here says that a gate failed.
        tell(traceback.format_exc())
    finally:
        signal.signal(signal.SIGTERM, previous)
    return Status.INCOMPLETE


def _parse(argv: Sequence[str] | None) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    parser = _Parser(
        prog="harness",
        description="Is a change to a tabular model faster, and are its predictions the same?",
    )
    parser.add_argument("--version", action="version", version=f"harness {_version()}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for function, arguments in COMMANDS.items():
        purpose = inspect.getdoc(function)
        command = commands.add_parser(function.__name__, help=purpose, description=purpose)
        command.set_defaults(function=function)
        for names, settings in arguments.items():
            command.add_argument(*names.split(), **settings)
    parsed, rest = parser.parse_known_args(argv)
    options, args = vars(parsed), []
    # argparse ends a list of positionals at the first option, and Hydra's users mix the two.
    if rest and ("words" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.pop("resolve", None)
    function = options.pop("function")
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            args.append(options.pop(name))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args += [*options.pop(name), *rest]
    return function, args, options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))

    def format_help(self) -> str:
        """With the keys, which take seconds to gather."""
        from harness.config import keys

        if not _CONFIG.keys() <= COMMANDS.get(self.get_default("function"), _CONFIG).keys():
            return super().format_help()
        lines = [f"  {name}={'|'.join(options)}" for name, options in keys.groups().items()]
        for option, own in keys.described().items():
            lines += (
                [f"\nkeys of {option or 'every run (--cfg job prints their values)'}:"]
                if own
                else []
            )
            texts = (f"  {key:<30} {words.replace('`', '')}" for key, words in own.items())
            lines += (textwrap.fill(text, 100, subsequent_indent=" " * 33) for text in texts)
        return "\n".join([super().format_help(), "config groups:", *lines, "", _EXAMPLES, ""])


def _version() -> str:
    try:
        return importlib.metadata.version("tabarena-harness")
    except importlib.metadata.PackageNotFoundError:
        return "(a checkout that is not installed)"
