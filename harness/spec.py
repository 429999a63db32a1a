"""What a model must say of itself. A spec imports no torch: the parent process reads it."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.schema import Model

_MODELS = "harness.models"
ACCELERATED: dict[str, dict[str, Any]] = {
    "eager": {},
    "graph_full": {"graph": "full"},
    "graph_fused": {"graph": "full", "fused": True},
}
"""The variants of any model that holds a torch module."""


@dataclass(frozen=True)
class Checkpoints:
    """Pretrained weights on the Hugging Face hub."""

    repository: str
    revision: str
    files: dict[str, str]
    """By task, `classification` or `regression`. `{size}` stands for the model's size."""


@dataclass(frozen=True)
class Package:
    """The code whose branches and releases can be compared. Either name gives the other."""

    distribution: str | None = None
    """As pip knows it."""
    module: str | None = None
    """As Python imports it."""
    tested: str | None = None
    """The releases that the engine is tested with, as in `>=1.0,<=1.4`."""

    def __str__(self) -> str:
        return str(self.distribution or self.module)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    title: str
    """As reports name it."""
    engine: str
    """The dotted name of a class that fits `harness.engine.Engine`."""
    package: Package | None = None
    modules: tuple[str, ...] = ()
    """Further modules that hold the model's code. A resume checks that they are unchanged."""
    tasks: tuple[str, ...] = ("classification", "regression")
    """Tables of another kind are skipped."""
    settings: type[Model] = Model
    """Its config schema. A dataclass that extends `Model` gives it keys of its own."""
    sizes: tuple[str, ...] = ()
    """The default comes first."""
    checkpoints: Checkpoints | None = None
    """None leaves the weights to the engine."""
    ways: Mapping[str, str] = field(default_factory=dict)
    """Its ways to predict, the default first, each with what falls into its two times."""
    has_graphs: bool = False
    """Whether its engine acts on a variant's `graph` and `fused`."""
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {"default": {}})
    """What runs unless the user names others. The baseline comes first."""
    other_variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Those that run only where `baseline` or `candidates` names them."""
    serving_way: str | None = None
    """The way to predict that `harness latency` takes by default."""
    on_leaderboard: str | None = None
    """A sentence for reports that set its Elo beside published ones."""
    refine: Callable[[Any], "ModelSpec"] | None = None
    """For a spec of many models: gives the spec of the one that the settings name."""
    check: Callable[[Any], object] | None = None
    """A dry run calls this with the settings. It raises `InputError` if they cannot be run."""


def resolve(key: str, dotted: str) -> Any:
    """What a model key names."""
    try:
        return pkgutil.resolve_name(dotted)
    except (AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{key}={dotted} names nothing ({error}). Check its spelling.") from error


@functools.cache
def built_in() -> list[str]:
    folder = Path(__file__).with_name("models")
    names = (module.name for module in pkgutil.iter_modules([str(folder)]) if module.ispkg)
    return [name for name in names if hasattr(importlib.import_module(f"{_MODELS}.{name}"), "SPEC")]


def spec_of(name: str) -> ModelSpec:
    known = built_in()
    try:
        spec = importlib.import_module(f"{_MODELS}.{name}" if name in known else name).SPEC
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"model.name={name}: choose from {', '.join(known)}, or give the dotted name of a "
            f"module that holds a SPEC ({error})."
        ) from None
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{name}.SPEC must be a {__name__}.ModelSpec.")
    if not (isinstance(spec.settings, type) and issubclass(spec.settings, Model)):
        raise InputError(
            f"{name}.SPEC.settings must be a dataclass that extends harness.schema.Model."
        )
    return spec
