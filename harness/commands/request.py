"""From a command's words to its configs."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from harness import disk
from harness.commands.run import default_out
from harness.config import checks, keys, sweep
from harness.config.compose import compose, literal
from harness.errors import InputError, tell
from harness.running.devices import visible_gpus
from harness.schema import Config, Protocol, Variant

WORKING_TREE = "WORKTREE"


@dataclasses.dataclass
class Request:
    command: str
    overrides: list[str]
    repo: str | None = None
    refs: Sequence[str] = ()
    is_range: bool = False
    config_dirs: Sequence[Path] = ()

    def take_refs(self) -> None:
        """From the start of its overrides: two refs, or a range as git reads it."""
        first = self.overrides[0] if self.overrides else ""
        dots = "..." if "..." in first else ".."
        if dots in first and "=" not in first:
            start, end = (ref or "HEAD" for ref in first.split(dots, 1))
            self.refs = f"{start}...{end}" if dots == "..." else start, end
            self.is_range, self.overrides = self.command == "compare", self.overrides[1:]
        elif len(self.overrides) >= 2:
            self.refs, self.overrides = self.overrides[:2], self.overrides[2:]
        else:
            raise InputError(f"{self.command} needs two refs after the repository: main my-branch.")

    def take_tables(self, tables: Mapping[str, tuple[Any, ...]]) -> None:
        """They become files in the cache, so that a run of them resumes as any other does."""
        cache, lines = self._config(["suite=files", *self.overrides]).cache(), []
        for name, given in tables.items():
            if not (isinstance(given, tuple) and len(given) in (2, 3)):
                raise InputError(f"tables[{name!r}] must be a DataFrame and its target's name.")
            try:
                content = pd.DataFrame(given[0]).rename(columns=str).to_parquet(index=False)
            except (pa.ArrowException, ValueError) as error:
                raise InputError(f"tables[{name!r}]: {error}. Give each column one type.") from None
            lines.append([name, _keep(content, cache, "parquet").name, *given[1:], ""][:4])
        manifest = pd.DataFrame(lines, columns=["name", "file", "target", "problem_type"])
        path = _keep(manifest.to_csv(index=False).encode("utf-8-sig"), cache, "csv")
        self.overrides = ["suite=files", f"suite.manifest={path}", *self.overrides]

    def configs(self, multirun: bool) -> list[Config]:
        if not multirun:
            config = self._config(self.overrides)
            for notice in checks.idle_keys(config, [keys.bare(each) for each in self.overrides]):
                tell(notice)
            return [config]
        configs = sweep.expand(self.overrides, self._config)
        out = default_out(configs[0])
        for number, config in enumerate(configs if len(configs) > 1 else ()):
            config.out = f"{config.out or out}/{number}"
        return configs

    def _config(self, overrides: list[str]) -> Config:
        variants = {}
        if self.refs:
            no_elo = ["references=false"] if self.command in ("bisect", "history") else []
            overrides = [
                "baseline=base",
                "candidates=[head]",
                "check_ways=true",
                *no_elo,
                *overrides,
            ]
            variants = dict(zip(("base", "head"), map(self._variant, self.refs), strict=True))
        if self.command == "latency":
            overrides = [f"protocol={Protocol.REQUESTS}", *overrides]
        if "suite" not in map(keys.bare, overrides) and self.command not in ("run", "prefetch"):
            # Without the suite's own keys, which may apply to one suite and not to the other.
            rest = [each for each in overrides if not keys.bare(each).startswith("suite.")]
            config = compose(rest, variants, self.config_dirs)
            is_open = config.suite.name == Config().suite.name and config.launcher == "local"
            if is_open and (config.gpus == [] or (config.gpus is None and not visible_gpus())):
                overrides = ["suite=demo", *overrides]
        return compose(overrides, variants, self.config_dirs)

    def _variant(self, ref: str) -> Variant:
        repo = literal(str(self.repo))
        return Variant(tree=repo) if ref == WORKING_TREE else Variant(repo=repo, ref=literal(ref))


def _keep(content: bytes, cache: Path, suffix: str) -> Path:
    path = cache / "frames" / f"{hashlib.sha256(content).hexdigest()}.{suffix}"
    disk.write_bytes(path, content)
    return path
