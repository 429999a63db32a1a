"""From Hydra overrides to a checked `Config`."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import Config, Suite, Variant, validate
from harness.errors import InputError

# Paths and names hold commas, brackets, accents and "${", which Hydra's grammar would read.
_TEXT_KEYS = (
    "out", "cache_dir", "model.weights", "suite.manifest", "suite.table", "suite.target",
    "suite.label",
)  # fmt: skip

_NEW_VARIANT = re.compile(r"\++variants\.([^.=]+)")


def compose(overrides: Sequence[str], variants: dict[str, Variant] | None = None) -> Config:
    """`variants` join the configured ones, and overrides may refer to them."""
    pairs = [override.partition("=") for override in overrides]
    texts = {key: _unquoted(value) for key, equals, value in pairs if equals and key in _TEXT_KEYS}
    rest = [text for text, pair in zip(overrides, pairs, strict=True) if pair[0] not in texts]
    # Hydra cannot add a typed entry, so a new variant is put in the schema and then overridden.
    added = {found[1]: Variant() for text in rest if (found := _NEW_VARIANT.match(text))}
    rest = [text.lstrip("+") if _NEW_VARIANT.match(text) else text for text in rest]
    ConfigStore.instance().store(name="schema", node=Config(variants=added | (variants or {})))
    try:
        with hydra.initialize_config_dir(str(_config_folder()), version_base="1.3"):
            config = OmegaConf.to_object(hydra.compose("config", rest))
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(_explain(error)) from None
    assert isinstance(config, Config)
    _refuse_added_keys(pairs, config)
    for key, text in texts.items():
        if not text:
            raise InputError(f"{key}= is empty: give it a value, or leave it out.")
        *groups, name = key.split(".")
        setattr(functools.reduce(getattr, groups, config), name, text)
    validate(config)
    return config


def read_saved(path: Path) -> Config:
    """Where a run's data came from: its suite, `max_splits` and `cache_dir`."""
    try:
        saved = yaml.safe_load(path.read_text(encoding="utf-8"))
        kept = {key: saved[key] for key in ("max_splits", "cache_dir")}
        return Config(suite=Suite(**saved["suite"]), **kept)
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Resume the run to rewrite it."
        ) from None


def compose_saved(path: Path, overrides: Sequence[str]) -> Config:
    """A run's own suite, with overrides for what has moved since."""
    saved = read_saved(path)
    config = compose([f"suite={saved.suite.name}", *overrides])
    for group, _, name in (override.partition("=")[0].partition(".") for override in overrides):
        if group == "suite" and name:
            setattr(saved.suite, name, getattr(config.suite, name))
    return dataclasses.replace(config, suite=saved.suite, max_splits=saved.max_splits)


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, allow_unicode=True)


def _config_folder() -> Path:
    package = Path(__file__).resolve().parent
    installed = package / "configs"
    return installed if installed.is_dir() else package.parent / "configs"


def _refuse_added_keys(pairs: list[tuple[str, str, str]], config: Config) -> None:
    """Hydra lets `+key=value` past the schema, and the key would then do nothing."""
    for key, _, _ in pairs:
        if key.startswith("+") and key.lstrip("+") != "experiment":
            node: Any = dataclasses.asdict(config)
            for part in key.lstrip("+").split("."):
                if not isinstance(node, dict) or part not in node:
                    raise InputError(f"Unknown key {key!r}. docs/running.md lists the keys.")
                node = node[part]


def _unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted else value


def _explain(error: Exception) -> str:
    lines = f"{error}\n{error.__cause__ or ''}".split("Config search path")[0].splitlines()
    noise = ("To append", "See https", "full_key", "object_type", "reference_type")
    kept = [line.strip() for line in lines if line.strip() and not line.strip().startswith(noise)]
    return f"Bad config: {' '.join(dict.fromkeys(kept))} (docs/running.md lists the keys)"
