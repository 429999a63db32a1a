"""What a run folder records. docs/run-folder.md describes the files."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.config import Gates
from harness.dataset import Dataset

FORMAT_VERSION = 1
REFERENCE_ANCHOR = "Random forest"
OFFICIAL_ANCHOR = "RF (default)"

Predictions = dict[str, np.ndarray]
"""By `prediction_key`."""


def prediction_key(variant: str, split_name: str) -> str:
    return f"{variant}.{split_name}"


def prediction_sha256(predictions: np.ndarray) -> str:
    return hashlib.sha256(predictions.tobytes()).hexdigest()


@dataclass
class Experiment:
    """What was asked for. Everything but `datasets` and `gates` is fixed once a result exists."""

    suite: str
    data: str
    pool: str
    """`official` or `references`."""
    model: dict[str, Any]
    weights: dict[str, Any]
    variants: dict[str, dict[str, Any]]
    """The baseline comes first."""
    datasets: list[Dataset]
    gates: Gates

    @property
    def baseline(self) -> str:
        return next(iter(self.variants))

    @property
    def candidates(self) -> list[str]:
        return list(self.variants)[1:]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Experiment":
        fields = {name: value for name, value in fields.items() if name != "format_version"}
        fields["datasets"] = [Dataset.from_json(dataset) for dataset in fields["datasets"]]
        return cls(**{**fields, "gates": Gates(**fields["gates"])})


@dataclass
class DatasetResult:
    """All variants on all splits of one dataset, from one attempt on one device."""

    name: str
    fingerprint: str
    rows: list[dict[str, Any]]
    """Its lines of splits.csv."""
    workers: dict[str, dict[str, Any]]
    graphs: dict[str, dict[str, Any]]
    machine: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    wall_s: float = 0.0
    startup_s: float = 0.0
    """Spent starting workers for it."""


@dataclass
class Failure:
    dataset: str
    variant: str
    message: str
    log: str
    """Relative to the run folder."""


@dataclass
class Run:
    """Everything that scores and reports are made from."""

    experiment: Experiment
    results: dict[str, DatasetResult]
    """The finished datasets."""
    predictions: Callable[[str], Predictions | None]
    """None for a copy of a run that was shared without them."""
    pool: pd.DataFrame | None = None
    failures: list[Failure] = field(default_factory=list)
    launches: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def finished(self) -> list[Dataset]:
        return [dataset for dataset in self.experiment.datasets if dataset.name in self.results]

    @property
    def missing(self) -> list[str]:
        return [d.name for d in self.experiment.datasets if d.name not in self.results]

    def splits(self) -> pd.DataFrame:
        return pd.DataFrame([row for d in self.finished for row in self.results[d.name].rows])
