"""Carries out the commands that take a config."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import disk
from harness.commands import bisect, history, locate, prefetch, profile, run
from harness.commands.commits import over_range
from harness.commands.request import Request
from harness.commands.results import Result, Results
from harness.config.compose import to_yaml, unquoted
from harness.errors import InputError
from harness.reporting.markdown import escape
from harness.schema import Config, Protocol
from harness.store.folder import REFUSED, RunFolder

_COMMANDS: dict[str, Callable[[Config, list[str]], Result]] = {
    "run": run.run,
    "benchmark": run.run,
    "compare": run.run,
    "latency": run.run,
    "locate": lambda config, _: locate.locate(config),
    "profile": lambda config, _: profile.profile(config),
    "bisect": lambda config, _: bisect.bisect(config),
    "history": history.history,
    "prefetch": lambda config, _: prefetch.prefetch(config),
}


def carry_out(
    name: str,
    repo: str | None,
    words: list[str],
    *,
    tables: Mapping[str, tuple[Any, ...]] | None = None,
    multirun: bool = False,
    config_dir: Sequence[str | Path] = (),
    cfg: str | None = None,
) -> Result:
    folders = [config_dir] if isinstance(config_dir, str | Path) else config_dir
    request = Request(name, words, repo, config_dirs=[*map(Path, folders)])
    typed = [name, *(["--repo", repo] if repo else []), *(["--multirun"] if multirun else [])]
    typed += [*(word for each in folders for word in ("--config-dir", str(each))), *words]
    try:
        if repo is not None:
            request.take_refs()
        if tables is not None:
            request.take_tables(tables)
        configs = request.configs(multirun)
        found = [
            Result(to_yaml(config)) if cfg else _one(request, config, [] if tables else typed)
            for config in configs
        ]
    except InputError as error:
        outs = [unquoted(word.removeprefix("out=")) for word in words if word.startswith("out=")]
        if (
            outs
            and outs[-1]
            and not (cfg or name in ("locate", "prefetch") or "dry_run=true" in words)
        ):
            _leave_refusal(outs[-1], str(error))
        raise
    return found[0] if len(found) == 1 else Results(found)


def _one(request: Request, config: Config, typed: list[str]) -> Result:
    if config.steps and request.command != "history":
        raise InputError("steps= applies to `harness history` alone. Leave it out.")
    if config.protocol == Protocol.REQUESTS and request.command in ("locate", "profile"):
        raise InputError(f"`harness {request.command}` takes no requests. Leave protocol= out.")
    config = over_range(config) if request.is_range else config
    return prefetch.dry_run(config) if config.dry_run else _COMMANDS[request.command](config, typed)


def _leave_refusal(out: str, cause: str) -> None:
    """Where CI looks for the report. A folder with results, or other files, stays as it is."""
    with contextlib.suppress(InputError, OSError, RuntimeError):
        folder = RunFolder(Path(out).expanduser())
        folder.check_usable()
        with folder.writing() if folder.has_experiment() else contextlib.nullcontext():
            if not folder.has_results():
                paragraphs = "\n\n".join(map(escape, cause.splitlines()))
                disk.write_text(folder.path / "report.md", f"{REFUSED}\n\n{paragraphs}\n")
