"""What a worker is told at its start, and what an engine must do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from harness.dataset import Dataset
from harness.profiling.labels import Labels
from harness.schema import Model

ARTIFACTS = "artifacts"


@dataclass(frozen=True)
class Source:
    """One variant's copy of the model's package."""

    label: str
    package: Path
    """The folder, or the single file, that a worker must import."""
    built: bool
    commit: str | None
    code_sha256: str
    module: str = ""
    distribution: str | None = None
    rest_sha256: str | None = None
    """Of what its distribution holds beside the package, if anything."""
    unreachable: bool = False
    """Whether its remote did not answer, so that its ref is as it was last fetched."""

    @property
    def root(self) -> Path:
        """What must be on the path to import it."""
        return self.package.parents[self.module.count(".")]


@dataclass(frozen=True)
class Weights:
    kind: str
    """`pretrained`, `seeded`, `folder` or `own`."""
    seed: int | None = None
    files: dict[str, Path] = field(default_factory=dict)
    """By task. Empty for seeded weights."""

    @property
    def tasks(self) -> list[str]:
        return list(self.files or ("classification", "regression"))


@dataclass(frozen=True)
class Setup:
    name: str
    engine: str
    """The dotted name of a class that takes this setup and a device, `cuda` or `cpu`."""
    cache: Path
    model: Model
    graph: str = "none"
    source: Source | None = None
    weights: Weights | None = None
    env: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    fused: bool = False
    protocol: str = "outer"
    python: str | None = None
    """The worker's interpreter, where it is not the harness's own."""


class Engine(Protocol):
    def __init__(self, setup: Setup, device: str) -> None:
        """Loads and warms up. An `InputError` here stops the whole run."""

    def describe(self) -> dict[str, Any]:
        """At least `device`: the card's name, or `CPU`.

        It may add `weights_sha256` by task and `packages` with their versions, which a resume
        checks. An engine that follows `Setup.protocol` says so by repeating it as `protocol`.
        """

    def open(self, dataset: Dataset) -> None: ...

    def run_split(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        """The split's measurements, and its predictions.

        The former hold at least `metric`, `metric_error`, `time_train_s` and `time_infer_s`.
        Under `ARTIFACTS` they may hold named arrays for `harness export`.
        """

    def close(self) -> dict[str, Any]:
        """Frees the dataset's graphs. Returns their `layouts` and the `held_bytes` before that.

        An engine that can fuse adds `fusion`: what ran fused, and what was left out and why.
        One that has no graphs returns an empty dict.
        """


class ChecksWays(Engine, Protocol):
    """An engine that says so, by `checks_ways` in its description, is asked once in `compare`."""

    def check_ways(self) -> list[dict[str, Any]]:
        """Predicts small tables in the ways that are not timed.

        Each entry has `inference`, `table`, and either the flat `predictions` or an `error`.
        """


class NamesStages(Engine, Protocol):
    """Without this, `harness profile` shows a split as one stage."""

    def labels(self) -> Labels: ...
