"""`models=[...]`: a variant for each model."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.config import keys
from harness.errors import InputError
from harness.schema import MAX_VARIANTS, Variant
from harness.spec import resolve

_NAME_LENGTH = 36


def variants_of(entries: list[str], config_dirs: Sequence[Path]) -> dict[str, Variant]:
    if not 2 <= len(set(entries)) == len(entries) <= MAX_VARIANTS:
        raise InputError(f"models= takes 2 to {MAX_VARIANTS} different models, as in [a,b].")
    folders = keys.config_folder(), *config_dirs
    options = {path.stem: path for folder in folders for path in folder.glob("model/*.yaml")}
    found: dict[str, Variant] = {}
    for entry in entries:
        last = entry.rpartition(".")[2] if _is_dotted(entry) else entry
        name = re.sub(r"[^A-Za-z0-9_]+", "-", last).strip("-_")[:_NAME_LENGTH] or "model"
        name += f"-{len(found) + 1}" * (name in found)
        is_option = entry in options
        model = yaml.safe_load(options[entry].read_bytes()) if is_option else _settings(entry)
        if "name" not in model or "defaults" in model:
            raise InputError(f"models=: {options[entry]} must give a name, and no defaults.")
        found[name] = Variant(model=model)
    return found


def with_sides(overrides: Sequence[str], names: list[str]) -> list[str]:
    """The first is the baseline, unless another is named."""
    baseline = keys.values_of(overrides).get("baseline", names[0])
    if baseline not in names:
        raise InputError(f"baseline={baseline} is none of the models: {', '.join(names)}.")
    others = ",".join(name for name in names if name != baseline)
    return [f"baseline={baseline}", f"candidates=[{others}]", *overrides]


def _is_dotted(entry: str) -> bool:
    return "." in entry and all(map(str.isidentifier, entry.split(".")))


def _settings(entry: str) -> dict[str, Any]:
    if not _is_dotted(entry):
        return {"name": "tabarena", "method": entry}
    try:
        named = resolve("models", entry)
    except ImportError as error:
        raise InputError(f"models={entry} does not import ({error}). Install it.") from error
    if inspect.ismodule(named):
        return {"name": entry}
    if any(kind.__module__.startswith("autogluon.") for kind in getattr(named, "__mro__", ())):
        return {"name": "tabarena", "method": entry}
    try:
        estimator = named if hasattr(named, "fit") else named()
    except TypeError as error:
        raise InputError(f"models={entry} is no estimator, and builds none ({error}).") from error
    key = "classifier" if hasattr(estimator, "predict_proba") else "regressor"
    return {"name": "sklearn", key: entry}
