"""Every command as a function. Each returns a `Result`, and raises `InputError` on bad input.

They import what they need late, so that the command line starts quickly.
"""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from harness.errors import InputError

if TYPE_CHECKING:
    from harness.commands.results import Result, Results, Run

Where = str | Path


class Options(TypedDict, total=False):
    tables: Mapping[str, tuple[Any, ...]]
    """By name, a DataFrame with its target's name, and with its problem type if need be."""
    multirun: bool
    config_dir: Sequence[Where]
    cfg: str | None


def run(*words: str, **options: Unpack[Options]) -> Any:
    """Time variants on a suite, or resume a run."""
    return _configured("run", None, words, **options)


def benchmark(*words: str, **options: Unpack[Options]) -> Any:
    """Run, on the demo suite if there is no GPU."""
    return _configured("benchmark", None, words, **options)


def compare(repo: Where, *words: str, **options: Unpack[Options]) -> Any:
    """Time two refs, or each commit of A..B."""
    return _configured("compare", repo, words, **options)


def latency(*words: str, repo: Where | None = None, **options: Unpack[Options]) -> Any:
    """Fit once, and time streams of requests."""
    return _configured("latency", repo, words, **options)


def locate(*words: str, repo: Where | None = None, **options: Unpack[Options]) -> "Result":
    """Find the first torch module whose output differs between variants."""
    return _configured("locate", repo, words, **options)


def profile(*words: str, repo: Where | None = None, **options: Unpack[Options]) -> "Result":
    """Show where the time goes."""
    return _configured("profile", repo, words, **options)


def bisect(repo: Where, *words: str, **options: Unpack[Options]) -> "Result":
    """Find a commit that fails a gate."""
    return _configured("bisect", repo, words, **options)


def history(repo: Where, *words: str, **options: Unpack[Options]) -> "Result":
    """Follow time, memory and error over commits."""
    return _configured("history", repo, words, **options)


def prefetch(*words: str, **options: Unpack[Options]) -> "Result":
    """Download and build what a run with these overrides needs."""
    return _configured("prefetch", None, words, **options)


def load(folder: Where) -> "Run":
    """Open a run's folder, and change nothing in it."""
    return _command("report").load(_path(folder))


def report(folder: Where, *words: str, out: Where | None = None) -> "Run":
    """Rebuild a run's reports from its folder."""
    return _command("report").report(_path(folder), words, out and _path(out))


def references(folder: Where, *words: str) -> "Run":
    """Fit the Elo pool of a run made with references=false."""
    return _command("run").references(_path(folder), words)


def diff(first: Where, second: Where, *, out: Where | None = None) -> "Results":
    """Compare two finished runs."""
    return _command("report").diff(_path(first), _path(second), out and _path(out))


def merge(*folders: Where, out: Where) -> "Run":
    """Join run folders of one experiment."""
    return _command("report").merge([*map(_path, folders)], _path(out))


def export(
    folder: Where,
    *,
    out: Where,
    variant: Sequence[str] = (),
    name: str | None = None,
    allow_seeded: bool = False,
    allow_synthetic: bool = False,
) -> "Result":
    """Write a run as TabArena's raw results."""
    variants = [variant] if isinstance(variant, str) else list(variant)
    allowed = allow_seeded, allow_synthetic
    return _command("export").export(_path(folder), _path(out), variants, name, *allowed)


def _command(module: str) -> Any:
    return importlib.import_module(f"harness.commands.{module}")


def _path(where: Where) -> Path:
    return Path(where).expanduser()


def _configured(name: str, repo: Where | None, words: Sequence[str], **options: Any) -> Any:
    for word in words:
        if not isinstance(word, str):
            raise InputError(
                f"{word!r} is no text. Give each override apart, as in 'max_splits=3'."
            )
    return _command("dispatch").carry_out(name, repo and str(repo), list(words), **options)
