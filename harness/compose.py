"""From Hydra overrides to a checked `Config`."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness import keys
from harness.config import Config, Suite, Variant, validate
from harness.errors import InputError
from harness.models.base import spec_of
from harness.models.settings import has_custom_engine, model_of, with_defaults

# Paths and names hold commas, brackets, accents and "${", which Hydra's grammar would read.
_TEXT_KEYS = (
    "out", "cache_dir", "model.weights", "suite.manifest", "suite.table", "suite.target",
    "suite.label",
)  # fmt: skip
# These are quoted, so that they may still refer to other keys.
_VARIANT_TEXT = re.compile(r"variants\.[^.]+\.(repo|ref|tree|release|model\.weights|env\..+)")
_NEW_VARIANT = re.compile(r"\++variants\.([^.=]+)")
_OPEN_KEY = re.compile(r"variants\.[^.]+\.(model|env)(\..+)?")


def compose(
    overrides: Sequence[str],
    variants: dict[str, Variant] | None = None,
    config_dirs: Sequence[Path] = (),
) -> Config:
    """`variants` join the configured ones, and overrides may refer to them."""
    pairs = [override.partition("=") for override in overrides]
    texts = {key: _unquoted(value) for key, equals, value in pairs if equals and key in _TEXT_KEYS}
    groups = keys.groups(config_dirs)
    for key, equals, _ in pairs:
        if equals:
            keys.check(key, groups)
    rest = [_for_hydra(*pair) for pair in pairs if pair[0] not in texts]
    if config_dirs:
        folders = ",".join(_quoted(f"file://{folder.absolute()}") for folder in config_dirs)
        rest.append(f"hydra.searchpath=[{folders}]")
    # Hydra cannot add a typed entry, so a new variant is put in the schema and then overridden.
    added = {found[1]: Variant() for text in overrides if (found := _NEW_VARIANT.match(text))}
    ConfigStore.instance().store(name="schema", node=Config(variants=added | (variants or {})))
    try:
        with hydra.initialize_config_dir(str(keys.config_folder()), version_base="1.3"):
            composed = hydra.compose("config", rest)
        config = OmegaConf.to_object(composed)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(_explain(error)) from None
    assert isinstance(config, Config)
    for key, text in texts.items():
        if not text:
            raise InputError(f"{key}= is empty: give it a value, or leave it out.")
        *parents, name = key.split(".")
        setattr(functools.reduce(getattr, parents, config), name, text)
    config.model = model = with_defaults(config.model)
    left_open = "model.weights" not in texts and OmegaConf.is_interpolation(
        composed.model, "weights"
    )
    if left_open and (has_custom_engine(model) or spec_of(model.name).checkpoints is None):
        model.weights = "own"
    check(config)
    return config


def check(config: Config) -> None:
    validate(config)
    for name in (config.baseline, *config.candidates):
        model_of(config, config.variants[name], name)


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


def _for_hydra(key: str, equals: str, value: str) -> str:
    bare = key.lstrip("+")
    if _VARIANT_TEXT.fullmatch(bare) and value == _unquoted(value) and value != "null":
        value = _quoted(value)
    if _OPEN_KEY.fullmatch(bare):
        key = f"++{bare}"
    elif _NEW_VARIANT.match(key):
        key = bare
    return f"{key}{equals}{value}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted else value


def _explain(error: Exception) -> str:
    lines = f"{error}\n{error.__cause__ or ''}".split("Config search path")[0].splitlines()
    noise = ("To append", "See https", "full_key", "object_type", "reference_type")
    kept = [line.strip() for line in lines if line.strip() and not line.strip().startswith(noise)]
    return f"Bad config: {' '.join(dict.fromkeys(kept))} (`harness --help` lists the keys)"
