"""From Hydra overrides to a checked `Config`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import keys, lineup
from harness.config.checks import validate
from harness.config.models import model_of, with_defaults
from harness.errors import InputError, redact
from harness.schema import TEXT, TEXTS, Config, Protocol, Variant
from harness.spec import spec_of

# What follows is a column's name, which no key of Hydra's could hold.
_BY_COLUMN = "suite.types."


def compose(
    overrides: Sequence[str],
    variants: dict[str, Variant] | None = None,
    config_dirs: Sequence[Path] = (),
) -> Config:
    """`variants` join the model's own, and overrides may refer to them."""
    groups = keys.groups(config_dirs)
    if "models" in (given := keys.values_of(overrides)):
        if variants or "candidates" in given:
            raise InputError(
                "models= says what runs. Give it without refs and without candidates=."
            )
        variants = lineup.variants_of(_items(given["models"]), config_dirs)
        overrides = lineup.with_sides(overrides, list(variants))
    folders = ",".join(_quoted(f"file://{folder.absolute()}") for folder in config_dirs)
    path = [f"hydra.searchpath=[{folders}]"] if folders else []
    naming = (*groups, "model.name", "suite.name")
    try:
        # The model and the suite come first, since each has a schema of its own.
        choices = [each for each in overrides if keys.bare(each) in naming]
        chosen = _compose({"suite": {}, "model": {}}, [*choices, *path])
        schema = _schema(chosen.model.name, chosen.suite.name, overrides, variants or {})
        by_column = [each for each in overrides if keys.bare(each).startswith(_BY_COLUMN)]
        words = (_for_hydra(each, schema, groups) for each in overrides if each not in by_column)
        config = OmegaConf.to_object(_compose(schema, [*words, *path]))
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(_explain(error)) from None
    assert isinstance(config, Config)
    for key, _, value in (each.lstrip("+").rpartition("=") for each in by_column):
        keys.field_of(key, schema)
        vars(config.suite)["types"][key.removeprefix(_BY_COLUMN)] = value
    config.model = with_defaults(config.model, config.suite)
    config.threads = _exported_threads() if config.threads is None else config.threads
    check(config)
    return config


def check(config: Config) -> None:
    validate(config)
    for name, variant in config.variants.items():
        if variant.model or name in (config.baseline, *config.candidates):
            model_of(config, variant, name)


def _compose(schema: Any, overrides: list[str]) -> Any:
    ConfigStore.instance().store(name="schema", node=schema)
    with hydra.initialize_config_dir(str(keys.config_folder()), version_base="1.3"):
        return hydra.compose("config", overrides)


def _schema(model: str, suite: str, overrides: Sequence[str], given: dict[str, Variant]) -> Config:
    """Hydra cannot add a typed entry, so a new variant is put in the schema and then overridden."""
    spec = spec_of(model)
    own = {name: Variant(**fields) for name, fields in spec.variants.items()}
    values = keys.values_of(overrides)
    named = _items(values.get("baseline", "")) + _items(values.get("candidates", ""))
    added = {}
    for override in overrides:
        group, name, *_ = *keys.bare(override).split("."), ""
        if group == "variants" and (override.startswith("+") or name in named):
            added[name] = Variant()
    baseline, *candidates = own
    own |= {n: Variant(**fields) for n, fields in spec.other_variants.items() if n in named}
    # A model with nothing of its own to compare is set against what the command defines.
    candidates = candidates or [name for name in added if name != values.get("baseline", baseline)]
    settings = spec.settings(name=model)
    if values.get("protocol") == Protocol.REQUESTS:
        settings.inference = spec.serving_way or settings.inference
    return Config(
        suite=keys.suite_schema(suite)(name=suite),
        model=settings,
        baseline=baseline,
        candidates=candidates,
        variants=added | own | given,
    )


def _for_hydra(override: str, schema: Config, groups: dict[str, list[str]]) -> str:
    """Paths and names hold commas, brackets and accents, which Hydra's grammar would read."""
    key, (_, equals, value) = keys.bare(override), override.partition("=")
    if not equals or override.startswith("~") or key.partition(".")[0] == "hydra" or key in groups:
        return override
    field, of_variant = keys.field_of(key, schema), key.startswith("variants.")
    is_item = field.default_factory is dict and field.name != "variants"
    if field.metadata == TEXTS and value != "null" and not {*value[:2]} & {*"'\"$"}:
        value = f"[{','.join(map(_quoted, _items(value)))}]"
    elif field.metadata == TEXT and of_variant:  # These may refer to other keys, or be null.
        value = value if value == "null" else _quoted(unquoted(value))
    elif field.metadata == TEXT:
        if not unquoted(value):
            raise InputError(f"{key}= is empty: give it a value, or leave it out.")
        value = _quoted(literal(unquoted(value)))
    return f"{'++' if is_item or '.model.' in key else ''}{key}={value}"


def _items(listed: str) -> list[str]:
    """A requirement has commas of its own: between extras, and between two bounds."""
    items: list[str] = []
    inside = listed[1:-1] if listed.startswith("[") and listed.endswith("]") else listed
    for part in filter(None, map(str.strip, inside.split(","))):
        if items and (part[0] in "<>=!~" or items[-1].count("[") > items[-1].count("]")):
            items[-1] += f",{part}"
        else:
            items.append(part)
    return [unquoted(item) for item in items]


def literal(text: str) -> str:
    """So that OmegaConf takes no "${" in it for a reference to another key."""
    *parts, last = text.split("${")
    doubled = (part + "\\" * (len(part) - len(part.rstrip("\\"))) for part in parts)
    return "\\${".join([*doubled, last])


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted else value


def _explain(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        key = keys.bare(error.override)
        return (
            f"Bad config: cannot read {error.override}. Write KEY=VALUE, with quotes around text "
            f"that holds more than letters and digits, as in \"{key}='a, b'\"."
        )
    lines = f"{error}\n{error.__cause__ or ''}".split("Config search path")[0].splitlines()
    noise = ("To append", "See https", "full_key", "object_type", "reference_type")
    kept = [line.strip() for line in lines if line.strip() and not line.strip().startswith(noise)]
    return f"Bad config: {' '.join(dict.fromkeys(kept))} (`harness --help` lists the keys)"


def _exported_threads() -> int | None:
    exported = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if exported and not (exported.isdecimal() and int(exported)):
        raise InputError(f"OMP_NUM_THREADS={exported} is no count. Unset it, or give threads=.")
    return int(exported) if exported else None


def read_saved(path: Path) -> Config:
    """Where a run's data came from: its suite, `subset`, `max_splits` and `cache_dir`."""
    try:
        saved = yaml.safe_load(path.read_text(encoding="utf-8"))
        kind = keys.suite_schema(saved["suite"]["name"])
        suite = kind(**{key: value for key, value in saved["suite"].items() if key in vars(kind())})
        return Config(
            suite=suite, **{k: saved.get(k) for k in ("max_splits", "cache_dir", "subset")}
        )
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Resume the run to rewrite it."
        ) from None


def compose_saved(path: Path, overrides: Sequence[str]) -> Config:
    """A run's own suite, with overrides for what has moved since."""
    saved = read_saved(path)
    config = compose([f"suite={saved.suite.name}", *overrides])
    for group, name, *_ in ([*keys.bare(override).split("."), ""] for override in overrides):
        if group == "suite" and name:
            setattr(saved.suite, name, getattr(config.suite, name))
    return dataclasses.replace(
        config, suite=saved.suite, max_splits=saved.max_splits, subset=saved.subset
    )


def to_yaml(config: Config) -> str:
    """Without credentials."""
    return yaml.safe_dump(redact(dataclasses.asdict(config)), sort_keys=False, allow_unicode=True)
