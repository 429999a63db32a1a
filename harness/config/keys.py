"""The config's groups and keys by name: for `--help`, and for a key that is mistyped."""

import ast
import dataclasses
import difflib
import importlib
import inspect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.schema import Config, Model, Suite, Variant
from harness.spec import built_in, spec_of

_ANY_VARIANT = "variants.NAME"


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


def suite_schema(name: str) -> type[Suite]:
    if name not in groups()["suite"]:
        raise InputError(f"suite.name={name}: choose from {', '.join(groups()['suite'])}.")
    return importlib.import_module(f"harness.suites.{name}").Settings


def bare(override: str) -> str:
    """Its key, without Hydra's marks."""
    return override.partition("=")[0].lstrip("+~").partition("@")[0]


def values_of(overrides: Sequence[str]) -> dict[str, str]:
    """By key, the last one given, as it was typed."""
    return {bare(each): each.partition("=")[2] for each in overrides}


def field_of(key: str, schema: Config) -> dataclasses.Field[Any]:
    """The field that a key sets, or sets an item of. Hydra would let `+key` past the schema."""
    parts = key.split(".")
    if parts[0] == "variants" and len(parts) > 2:
        parts[1] = "NAME"
    fields = _fields(schema) | _fields(Variant(), f"{_ANY_VARIANT}.")
    fields |= _fields(Model(), f"{_ANY_VARIANT}.model.")
    length = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in fields), 0)
    found, inside = fields.get(".".join(parts[:length])), parts[length:]
    takes_items = found and found.default_factory is dict and parts[:length] != ["variants"]
    is_whole = not inside or inside[0].isdecimal() or parts[:-1] == ["variants"]
    if found and (is_whole or takes_items):
        return found
    raise unknown(key, schema.suite if parts[0] == "suite" else schema.model)


def unknown(key: str, chosen: Suite | Model) -> InputError:
    """`chosen` is the suite or the model whose key it would be."""
    scope = ".".join(key.split(".")[:2]) + "." if key.startswith("variants.") else ""
    own, by_option = key.removeprefix(scope), described()
    if owners := [option for option, names in by_option.items() if option and own in names]:
        group = own.partition(".")[0]
        return InputError(
            f"{key} does not apply to {group}={chosen.name}. It needs {' or '.join(owners)}."
        )
    names = [name for each in by_option.values() for name in each]
    names = [name.removeprefix(f"{_ANY_VARIANT}.") if scope else name for name in names]
    nested = [name for name in names if name.endswith(f".{own.rpartition('.')[2]}")]
    close = nested or difflib.get_close_matches(own, [*names, *groups()], 1, 0.75)
    hint = f" Did you mean {scope}{close[0]}?" if close else ""
    return InputError(f"Unknown key {key!r}.{hint} `harness --help` lists the keys.")


def described() -> dict[str, dict[str, str]]:
    """The words that stand beside each key: first those of every run, then each option's own."""
    shared = dict([*_words(Config(), ""), *_words(Variant(), f"{_ANY_VARIANT}.")])
    options: dict[str, Any] = {f"suite={name}": suite_schema(name) for name in groups()["suite"]}
    options |= {f"model={name}": spec_of(name).settings for name in built_in()}
    found = {"": shared}
    for option, kind in options.items():
        own = _words(kind(), f"{option.partition('=')[0]}.")
        found[option] = {key: words for key, words in own if key not in shared}
    return found


def _fields(node: Any, prefix: str = "") -> dict[str, dataclasses.Field[Any]]:
    found = {}
    for field in dataclasses.fields(node):
        found[prefix + field.name] = field
        if dataclasses.is_dataclass(value := getattr(node, field.name)):
            found |= _fields(value, f"{prefix}{field.name}.")
    return found


def _words(node: Any, prefix: str) -> Iterator[tuple[str, str]]:
    """Python keeps no docstring of a field, so these come from the source."""
    words = {}
    for kind in filter(dataclasses.is_dataclass, type(node).__mro__):
        body = ast.parse(inspect.getsource(kind)).body[0].body  # type: ignore[attr-defined]
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                words[ast.unparse(field.target)] = ast.literal_eval(after.value)
    for name, value in vars(node).items():
        if dataclasses.is_dataclass(value):
            yield from _words(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", words.get(name, "")
