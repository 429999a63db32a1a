"""From Hydra overrides to a checked `Config`."""

import dataclasses
import functools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import keys
from harness.config.checks import validate
from harness.config.models import OWN_WEIGHTS, has_custom_engine, model_of, with_defaults
from harness.config.schema import Config, Suite, Variant
from harness.errors import InputError, redact
from harness.spec import spec_of

# Paths and names hold commas, brackets, accents and "${", which Hydra's grammar would read.
_TEXT_KEYS = (
    "out", "cache_dir", "pool", "model.weights", "suite.manifest", "suite.table", "suite.target",
    "suite.label",
)  # fmt: skip
# These are quoted, so that they may still refer to other keys.
_VARIANT_TEXT = re.compile(
    r"variants\.[^.]+\.(repo|ref|tree|release|python|model\.weights|env\..+)"
)
_REQUIREMENTS = re.compile(r"variants\.[^.]+\.requirements")
# Not the comma between two extras, nor that between two bounds of one version.
_NEXT_REQUIREMENT = re.compile(r",(?![^\[]*\])(?!\s*[<>=!~])")
_VARIANT = re.compile(r"(\+*)variants\.([^.=]+)")
_OPEN_KEY = re.compile(r"variants\.[^.]+\.(model|env)(\..+)?|model\.params\..+")


def compose(
    overrides: Sequence[str],
    variants: dict[str, Variant] | None = None,
    config_dirs: Sequence[Path] = (),
) -> Config:
    """`variants` join the model's own, and overrides may refer to them."""
    pairs = [override.partition("=") for override in overrides]
    texts = {key: unquoted(value) for key, equals, value in pairs if equals and key in _TEXT_KEYS}
    groups, typed = keys.groups(config_dirs), keys.typed(overrides)
    for key, equals, _ in pairs:
        if equals:
            keys.check(key, groups)
    rest = [_for_hydra(*pair) for pair in pairs if pair[0] not in texts]
    if config_dirs:
        folders = ",".join(_quoted(f"file://{folder.absolute()}") for folder in config_dirs)
        rest.append(f"hydra.searchpath=[{folders}]")
    # The model comes first, since its spec has the variants that other overrides refer to.
    naming = (*groups, "model.name", "hydra.searchpath")
    chosen = [each for each in rest if keys.bare(each) in naming and keys.bare(each) != "suite"]
    try:
        name = _compose(Config(), chosen).model.name
        composed = _compose(_schema(name, overrides, variants or {}), rest)
        config = OmegaConf.to_object(composed)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(_explain(error)) from None
    assert isinstance(config, Config)
    for key, text in texts.items():
        if not text:
            raise InputError(f"{key}= is empty: give it a value, or leave it out.")
        *parents, name = key.split(".")
        setattr(functools.reduce(getattr, parents, config), name, text)
    model = config.model
    left_open = "model.weights" not in texts and OmegaConf.is_interpolation(
        composed.model, "weights"
    )
    if left_open and (has_custom_engine(model) or spec_of(model.name).checkpoints is None):
        model.weights = OWN_WEIGHTS
    config.model = with_defaults(model, typed=typed)
    config.threads = _exported_threads() if config.threads is None else config.threads
    check(config, typed)
    return config


def check(config: Config, typed: Collection[str] = ()) -> None:
    validate(config, typed)
    for name in (config.baseline, *config.candidates):
        model_of(config, config.variants[name], name)


def _compose(schema: Config, overrides: list[str]) -> Any:
    ConfigStore.instance().store(name="schema", node=schema)
    with hydra.initialize_config_dir(str(keys.config_folder()), version_base="1.3"):
        return hydra.compose("config", overrides)


def _schema(model: str, overrides: Sequence[str], given: dict[str, Variant]) -> Config:
    """Hydra cannot add a typed entry, so a new variant is put in the schema and then overridden."""
    own = {name: Variant(**fields) for name, fields in spec_of(model).variants.items()}
    values = {keys.bare(each): each.partition("=")[2] for each in overrides}
    named = re.findall(r"[\w-]+", f"{values.get('baseline', '')} {values.get('candidates', '')}")
    found = filter(None, map(_VARIANT.match, overrides))
    added = {match[2]: Variant() for match in found if match[1] or match[2] in named}
    baseline, *candidates = own
    # A model with nothing of its own to compare is set against what the command defines.
    candidates = candidates or [name for name in added if name != values.get("baseline", baseline)]
    return Config(baseline=baseline, candidates=candidates, variants=added | own | given)


def _exported_threads() -> int | None:
    exported = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if exported and not (exported.isdecimal() and int(exported)):
        raise InputError(f"OMP_NUM_THREADS={exported} is no count. Unset it, or give threads=.")
    return int(exported) if exported else None


def read_saved(path: Path) -> Config:
    """Where a run's data came from: its suite, `subset`, `max_splits` and `cache_dir`."""
    try:
        saved = yaml.safe_load(path.read_text(encoding="utf-8"))
        kept = {key: saved[key] for key in ("max_splits", "cache_dir")} | {
            "subset": saved.get("subset")
        }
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
    return dataclasses.replace(
        config, suite=saved.suite, max_splits=saved.max_splits, subset=saved.subset
    )


def to_yaml(config: Config) -> str:
    """Without credentials."""
    fields = redact(dataclasses.asdict(config))
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def _for_hydra(key: str, equals: str, value: str) -> str:
    bare = key.lstrip("+")
    if _VARIANT_TEXT.fullmatch(bare) and value == unquoted(value) and value != "null":
        value = _quoted(value)
    if _REQUIREMENTS.fullmatch(bare) and not re.match(r"\[\s*['\"]|\$", value):
        listed = value[1:-1] if value[:1] + value[-1:] == "[]" else unquoted(value)
        parts = filter(None, map(str.strip, _NEXT_REQUIREMENT.split(listed)))
        value = f"[{','.join(map(_quoted, parts))}]"
    if _OPEN_KEY.fullmatch(bare):
        key = f"++{bare}"
    elif _VARIANT.match(key):
        key = bare
    return f"{key}{equals}{value}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted else value


def _explain(error: Exception) -> str:
    lines = f"{error}\n{error.__cause__ or ''}".split("Config search path")[0].splitlines()
    noise = ("To append", "See https", "full_key", "object_type", "reference_type")
    kept = [line.strip() for line in lines if line.strip() and not line.strip().startswith(noise)]
    return f"Bad config: {' '.join(dict.fromkeys(kept))} (`harness --help` lists the keys)"
