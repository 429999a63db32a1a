"""A small table with a column of each kind, and its way into a suite."""

import numpy as np
import pandas as pd

from harness import suites
from harness.config.compose import compose

TABLE = pd.DataFrame(
    {
        "Size": [1250.5, 2.25, -3.0, np.nan, 5.5, 6.125, 7.0, 8.75],
        "Count": range(8),
        "Town": ["Köln", "Zürich", "a, b", "None"] * 2,
        "Day": pd.date_range("2024-01-09", periods=8),
        "Flag": [True, False] * 4,
        "Label": ["yes", "yes", "no", "no"] * 2,
    }
)
CLEAN = TABLE.to_csv(index=False)


def prepare(*overrides):
    config = compose(["suite=files", "suite.repeats=1", *overrides])
    return suites.prepare(config, suites.select(config))
