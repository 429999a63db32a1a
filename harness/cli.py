"""The command line. Commands import what they need late, so that each starts quickly."""

import argparse
import errno
import functools
import io
import signal
import sys
import traceback
from collections.abc import Sequence

from harness.config import Config, Variant
from harness.config.usage import WORKING_TREE, parse
from harness.errors import InputError, Status, redact, tell

_TIMING = ("run", "benchmark", "compare", "profile", "bisect", "history")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    arguments.typed = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name must not crash a plain terminal.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(arguments)
    except InputError as error:
        return _refuse(arguments, str(error))
    except KeyboardInterrupt:
        tell("Interrupted. Finished datasets are kept.")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _refuse(arguments, f"{error}. Check that path and its permissions.")
        tell(
            f"error: {error}. Finished datasets are kept: make room, and rerun with the same out=."
        )
    except Exception:  # Python's own status for this is 1, which here says that a gate failed.
        tell(traceback.format_exc())
    finally:
        signal.signal(signal.SIGTERM, previous)
    return Status.INCOMPLETE


def _refuse(arguments: argparse.Namespace, cause: str) -> Status:
    tell(f"error: {cause}")
    given = getattr(arguments, "overrides", [])
    outs = [word.removeprefix("out=") for word in given if word.startswith("out=")]
    writes = arguments.command in _TIMING and not arguments.cfg and "dry_run=true" not in given
    if writes and outs and outs[-1]:
        from harness.commands.refusal import leave_refusal
        from harness.config.compose import unquoted

        leave_refusal(unquoted(outs[-1]), redact(cause))
    return Status.BAD_INPUT


def _dispatch(arguments: argparse.Namespace) -> Status:
    if arguments.command in ("report", "diff", "merge"):
        from harness.commands import report

        if arguments.command == "report":
            return report.report(arguments.run, arguments.overrides, arguments.out)
        if arguments.command == "merge":
            return report.merge(arguments.runs, arguments.out)
        return report.diff(arguments.runs[0], arguments.runs[1], arguments.out)
    if arguments.command == "export":
        from harness.commands.export import export

        allowed = arguments.allow_seeded, arguments.allow_synthetic
        return export(arguments.run, arguments.out, arguments.variant, arguments.name, *allowed)
    if arguments.command == "references":
        from harness.commands.references import references

        return references(arguments.run, arguments.overrides)
    return max(_carry_out(arguments, config) for config in _configs(arguments))


def _carry_out(arguments: argparse.Namespace, config: Config) -> Status:
    if arguments.cfg:
        from harness.config.compose import to_yaml

        print(to_yaml(config), end="")
        return Status.PASSED
    if config.steps and arguments.command != "history":
        raise InputError("steps= applies to `harness history` alone. Leave it out.")
    if getattr(arguments, "is_range", False):
        from harness.commands.commits import over_range

        config = over_range(config)
    if config.dry_run or arguments.command == "prefetch":
        from harness.commands.prefetch import dry_run, prefetch

        return dry_run(config) if config.dry_run else prefetch(config)
    if arguments.command == "profile":
        from harness.commands.profile import profile

        return profile(config)
    if arguments.command == "bisect":
        from harness.commands.bisect import bisect

        return bisect(config)
    if arguments.command == "history":
        from harness.commands.history import history

        return history(config, arguments.typed)
    from harness.commands.run import run

    return run(config, arguments.typed)


def _configs(arguments: argparse.Namespace) -> list[Config]:
    if not arguments.multirun:
        from harness.config import checks, keys

        config = _config(arguments, arguments.overrides)
        for notice in checks.idle_keys(config, keys.typed(arguments.overrides)):
            tell(notice)
        return [config]
    from harness.commands.run import default_out
    from harness.config.sweep import expand

    configs = expand(arguments.overrides, functools.partial(_config, arguments))
    if len(configs) > 1:
        out = default_out(configs[0])
        for number, config in enumerate(configs):
            config.out = f"{config.out or out}/{number}"
    return configs


def _config(arguments: argparse.Namespace, overrides: list[str]) -> Config:
    from harness.config.compose import compose
    from harness.running.devices import visible_gpus

    variants = {}
    if refs := getattr(arguments, "refs", None):
        no_elo = ["references=false"] if arguments.command in ("bisect", "history") else []
        overrides = ["baseline=base", "candidates=[head]", "check_ways=true", *no_elo, *overrides]
        variants = {"base": _variant(arguments.repo, refs[0])}
        variants["head"] = _variant(arguments.repo, refs[1])
    named = any(override.startswith("suite=") for override in overrides)
    if not named and arguments.command not in ("run", "prefetch"):
        # Without the suite's own keys, which may apply to one suite and not to the other.
        rest = [each for each in overrides if not each.startswith("suite.")]
        config = compose(rest, variants, arguments.config_dir)
        is_open = config.suite.name == Config().suite.name and config.launcher == "local"
        if is_open and (config.gpus == [] or (config.gpus is None and not visible_gpus())):
            overrides = ["suite=demo", *overrides]
    return compose(overrides, variants, arguments.config_dir)


def _variant(repo: str, ref: str) -> Variant:
    # OmegaConf would take "${" in a path or a branch name for a reference to another key.
    repo, ref = repo.replace("${", r"\${"), ref.replace("${", r"\${")
    return Variant(tree=repo) if ref == WORKING_TREE else Variant(repo=repo, ref=ref)
