"""A released import path of `harness.spec`, with the defaults that its specs were written for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness import spec
from harness.models import sdm
from harness.spec import Checkpoints, Package, built_in, spec_of

__all__ = ["Checkpoints", "ModelSpec", "built_in", "spec_of"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(spec.ModelSpec):
    """Its engine is handed every model key and every graph mode."""

    needs_sdm: bool = False
    package: Package | None = sdm.PACKAGE
    settings: tuple[str, ...] = (*sdm.SETTINGS, "size", "weights", "revision", "seed")
    ways: Mapping[str, str] = field(default_factory=lambda: sdm.WAYS)
    has_graphs: bool = True
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: sdm.VARIANTS)

    def __post_init__(self) -> None:
        object.__setattr__(self, "imports_package", self.needs_sdm)
