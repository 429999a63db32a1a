"""What a model must say of itself. A spec imports no torch: the parent process reads it."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError


@dataclass(frozen=True)
class Checkpoints:
    """Pretrained weights on the Hugging Face hub."""

    repository: str
    revision: str
    files: dict[str, str]
    """By task, `classification` or `regression`. `{size}` stands for the model's size."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    title: str
    """As reports name it."""
    engine: str
    """The dotted name of a class that fits `harness.engines.protocol.Engine`."""
    engine_aliases: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    """The default comes first."""
    checkpoints: Checkpoints | None = None
    """None leaves the weights to the engine."""
    needs_sdm: bool = False


def built_in() -> list[str]:
    folders = (m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.ispkg)
    return [
        name
        for name in folders
        if hasattr(importlib.import_module(f"{__package__}.{name}"), "SPEC")
    ]


def spec_of(name: str) -> ModelSpec:
    known = built_in()
    try:
        spec = importlib.import_module(f"{__package__}.{name}" if name in known else name).SPEC
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"model.name={name}: choose from {', '.join(known)}, or give the dotted name of a "
            f"module that holds a SPEC ({error})."
        ) from None
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{name}.SPEC must be a {__name__}.ModelSpec.")
    return spec
