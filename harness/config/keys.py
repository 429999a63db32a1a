"""The config's groups and keys by name: for `--help`, and for a key that is mistyped."""

import ast
import dataclasses
import difflib
import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.config.schema import Config, Variant
from harness.errors import InputError

_FREE = re.compile(
    r"(hydra|slurm\.sbatch|variants\.NAME\.env|(variants\.NAME\.)?model\.params)\..+"
)


def config_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    installed = package / "configs"
    return installed if installed.is_dir() else package.parent / "configs"


def groups(config_dirs: Sequence[Path] = ()) -> dict[str, list[str]]:
    """Each config group's options."""
    found: dict[str, list[str]] = {}
    for folder in (config_folder(), *config_dirs):
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder}: there is no such folder.")
        for path in sorted(folder.glob("*/*.yaml")):
            found.setdefault(path.parent.name, []).append(path.stem)
    return found


@functools.cache
def described() -> dict[str, str]:
    """Every key, with the words that stand beside it in schema.py."""
    return dict(itertools.chain(_walk(Config(), ""), _walk(Variant(), "variants.NAME.")))


def bare(override: str) -> str:
    """Its key, without Hydra's marks."""
    return override.partition("=")[0].lstrip("+~").partition("@")[0]


def typed(overrides: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(bare(each) for each in overrides if not each.startswith("~")))


def check(key: str, known_groups: dict[str, list[str]]) -> None:
    """Hydra lets `+key=value` past the schema, and the key would then do nothing."""
    key = bare(key)
    variant = re.match(r"variants\.[^.]+", key)
    general = key.replace(variant[0], "variants.NAME", 1) if variant else key
    names = [*described(), *known_groups, "variants.NAME"]
    names += [f"variants.NAME.{name}" for name in names if name.startswith("model.")]
    parents = {name.rpartition(".")[0] for name in names}
    if re.sub(r"\.\d+$", "", general) in (*names, *parents) or _FREE.fullmatch(general):
        return
    scope = "variants.NAME." if variant else ""
    nested = [n for n in names if n.startswith(scope) and n.endswith(f".{key.rpartition('.')[2]}")]
    close = nested or difflib.get_close_matches(general, names, 1, 0.75)
    hint = ""
    if close:
        meant = close[0].replace("variants.NAME", variant[0]) if variant else close[0]
        hint = f" Did you mean {meant}?"
    raise InputError(f"Unknown key {key!r}.{hint} `harness --help` lists the keys.")


def _walk(node: Any, prefix: str) -> Iterator[tuple[str, str]]:
    body = ast.parse(inspect.getsource(type(node))).body[0].body  # type: ignore[attr-defined]
    words = {
        ast.unparse(field.target): ast.literal_eval(after.value)
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    for name, value in vars(node).items():
        if dataclasses.is_dataclass(value):
            yield from _walk(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", words.get(name, "")
