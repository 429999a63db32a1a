"""What a suite provides: its `Settings`, and a function `listings(settings)` that returns these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from harness.assets.openml_cache import OpenMLCache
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
    encoding: str | None = None
    """In which its file was read."""


@dataclass
class Listing:
    name: str
    load: Callable[[], Table]
    splits: int | None = None
    """Where that is known without loading."""
    openml_task: int | None = None
    openml: "OpenMLCache | None" = None
    """Where that task is fetched to."""
    user_file: bool = False
    """Read before anything is downloaded or built, and in a dry run, since it may hold mistakes."""
    published: bool = False
    """TabArena's official results cover it."""
    entry: "CatalogEntry | None" = None
    """For one of TabArena's tables, or its twin."""
    columns: list[str] = field(default_factory=list)
    """How each column of a user's file was read, once it is staged."""
