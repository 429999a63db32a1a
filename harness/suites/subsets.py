"""TabArena's subsets, by the rules of its `contexts/tabarena/context.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.dataset import FOLDS, Dataset
from harness.errors import InputError
from harness.suites.catalog import CatalogEntry, catalog

LITE = "lite"
"""Every table's first split."""


@dataclass(frozen=True)
class Shape:
    train_rows: float
    features: int
    classes: int
    """0 for regression."""


_RULES: dict[str, Callable[[Shape], bool]] = {
    LITE: lambda _: True,
    "tiny": lambda table: table.train_rows <= 2_000,
    "small": lambda table: table.train_rows <= 10_000,
    "medium": lambda table: 10_000 < table.train_rows <= 100_000,
    "classification": lambda table: table.classes > 0,
    "binary": lambda table: table.classes == 2,
    "multiclass": lambda table: table.classes > 2,
    "regression": lambda table: table.classes == 0,
    "tabpfn": lambda t: t.train_rows <= 10_000 and t.features <= 500 and t.classes <= 10,
    "tabicl": lambda t: t.train_rows <= 100_000 and t.features <= 500 and t.classes > 0,
}


def named(subset: Any) -> list[str]:
    """The key's value as a list."""
    names = [] if subset is None else subset if isinstance(subset, list) else [subset]
    for name in names:
        if not isinstance(name, str) or name not in _RULES:
            raise InputError(f"subset={name}: choose from {', '.join(_RULES)}, or list several.")
    return names


def admit(names: Sequence[str], shape: Shape) -> bool:
    return all(_RULES[name](shape) for name in names)


def nothing_left(names: Sequence[str]) -> InputError:
    return InputError(
        f"No table here is in subset={','.join(names)}. A list takes the tables that are in all "
        "of its subsets. Give another, or leave the key out."
    )


def shape_of_entry(entry: CatalogEntry) -> Shape:
    return Shape(entry.rows * (FOLDS - 1) / FOLDS, entry.features, entry.classes)


def shape_of(dataset: Dataset) -> Shape:
    classes = dataset.classes
    if classes is None:  # From a folder that did not record them.
        listed = {entry.name: entry.classes for entry in catalog()}.get(dataset.name)
        classes = {"regression": 0, "binary": 2}.get(dataset.problem_type, listed or 3)
    return Shape(dataset.train_rows, dataset.features, classes)
