"""What a suite provides: a `listings(config)` function that returns these."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from harness.suites.catalog import CatalogEntry

Folds = dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]
"""Training and test rows by repeat and fold."""


@dataclass
class Table:
    features: pd.DataFrame
    target: pd.Series
    problem_type: str | None
    """None has it inferred."""
    folds: Folds | None = None
    """None has seeded repeated 3-fold splits made."""
    labels: Collection[str] = ()
    """Columns of text that hold labels. AutoGluon searches any other for dates and words."""


@dataclass
class Listing:
    name: str
    load: Callable[[], Table]
    splits: int | None = None
    """Where that is known without loading."""
    openml_task: int | None = None
    stamp: Callable[[], str] | None = None
    """Changes whenever `load` would, so that a slow load need not be repeated."""
    user_file: bool = False
    """Read before anything is downloaded or built, and in a dry run, since it may hold mistakes."""
    published: bool = False
    """TabArena's official results cover it."""
    entry: "CatalogEntry | None" = None
    """For one of TabArena's tables, or its twin."""
    columns: list[str] = field(default_factory=list)
    """How each column of a user's file was read, once it is staged."""
