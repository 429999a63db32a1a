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
from harness.errors import InputError, Status, tell
from harness.usage import WORKING_TREE, parse


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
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
    return max(_carry_out(arguments, config) for config in _configs(arguments))


def _carry_out(arguments: argparse.Namespace, config: Config) -> Status:
    if arguments.cfg:
        from harness.compose import to_yaml

        print(to_yaml(config), end="")
        return Status.PASSED
    if getattr(arguments, "is_range", False) and not config.dry_run:
        from harness.commands.history import over_range

        config = over_range(config)
    if config.dry_run or arguments.command == "prefetch":
        from harness.commands.prefetch import dry_run, prefetch

        return dry_run(config) if config.dry_run else prefetch(config)
    if arguments.command == "profile":
        from harness.commands.profile import profile

        return profile(config)
    from harness.commands import history
    from harness.commands.run import run

    return history.bisect(config) if arguments.command == "bisect" else run(config)


def _configs(arguments: argparse.Namespace) -> list[Config]:
    if not arguments.multirun:
        return [_config(arguments, arguments.overrides)]
    from harness.commands.run import default_out
    from harness.sweep import expand

    configs = expand(arguments.overrides, functools.partial(_config, arguments))
    if len(configs) > 1:
        out = default_out(configs[0])
        for number, config in enumerate(configs):
            config.out = f"{config.out or out}/{number}"
    return configs


def _config(arguments: argparse.Namespace, overrides: list[str]) -> Config:
    from harness.compose import compose
    from harness.running.devices import visible_gpus

    variants = {}
    if refs := getattr(arguments, "refs", None):
        no_elo = ["references=false"] if arguments.command == "bisect" else []
        overrides = ["baseline=base", "candidates=[head]", "check_ways=true", *no_elo, *overrides]
        variants = {"base": _variant(arguments.repo, refs[0])}
        variants["head"] = _variant(arguments.repo, refs[1])
    config = compose(overrides, variants, arguments.config_dir)
    named = any(override.startswith("suite=") for override in overrides)
    suite_is_open = not named and config.suite.name == Config().suite.name
    fits_machine = arguments.command not in ("run", "prefetch") and config.launcher == "local"
    if fits_machine and suite_is_open and (config.gpus == [] or not visible_gpus()):
        return compose(["suite=demo", *overrides], variants, arguments.config_dir)
    return config


def _variant(repo: str, ref: str) -> Variant:
    # OmegaConf would take "${" in a path or a branch name for a reference to another key.
    repo, ref = repo.replace("${", r"\${"), ref.replace("${", r"\${")
    return Variant(tree=repo) if ref == WORKING_TREE else Variant(repo=repo, ref=ref)
