"""What the tabarena package says of its 51 tables."""

import functools
import importlib.metadata
from dataclasses import dataclass

import pandas as pd

from harness.dataset import FOLDS

# Read by path: importing tabarena for it would take longer than the whole dry run.
_METADATA = "tabarena/benchmark/task/metadata/data/curated_tabarena_dataset_metadata.csv"


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    task_id: int
    problem_type: str
    rows: int
    features: int
    categorical_features: int
    classes: int
    """0 for regression."""
    repeats: int

    @property
    def splits(self) -> int:
        return FOLDS * self.repeats


@functools.cache
def catalog() -> list[CatalogEntry]:
    path = importlib.metadata.distribution("tabarena").locate_file(_METADATA)
    entries = []
    for row in pd.read_csv(str(path)).to_dict("records"):
        # Both the column count and the categorical share count the target in.
        classes = int(row["num_classes"]) if row["is_classification"] else 0
        categorical = round(row["num_features"] * row["percentage_cat_features"] / 100)
        entries.append(
            CatalogEntry(
                name=row["dataset_name"],
                task_id=row["task_id"],
                problem_type=row["problem_type"],
                rows=int(row["num_instances"]),
                features=int(row["num_features"]) - 1,
                categorical_features=categorical - bool(classes),
                classes=classes,
                repeats=row["tabarena_num_repeats"],
            )
        )
    return entries
