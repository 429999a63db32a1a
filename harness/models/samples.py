"""Made-up tables for warm-ups and untimed checks, in shapes that no TabArena table has."""

import numpy as np
import pandas as pd

from harness.dataset import TARGET

CHECKED = {
    "binary": (2, False),
    "binary, untidy": (2, True),
    "multiclass": (3, False),
    "multiclass of 12, untidy": (12, True),  # Above 10, the models split the classes up.
    "regression": (None, False),
    "regression, untidy": (None, True),
}
"""By name, the arguments of `sample_table`."""


def sample_table(rows: int, classes: int | None, untidy: bool = True) -> pd.DataFrame:
    """`classes` is None for regression. An untidy table has gaps, counts and categories."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    if untidy:
        table.loc[::7, "c"] = np.nan
        table["count"] = random.integers(0, 4, rows)
        table["level"] = pd.Categorical(random.integers(0, 3, rows))
    table[TARGET] = table["a"] if classes is None else np.arange(rows) % classes
    return table
