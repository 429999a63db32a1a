"""scikit-learn's bundled real tables."""

import functools
from collections.abc import Callable
from typing import Any

from sklearn import datasets

from harness.dataset import FOLDS
from harness.schema import SplitSuite as Settings
from harness.suites.listing import Listing, Table

_MAX_ROWS = 240
_MAX_FEATURES = 10
_TABLES = {
    "iris": (datasets.load_iris, "multiclass"),
    "wine": (datasets.load_wine, "multiclass"),
    "breast_cancer": (datasets.load_breast_cancer, "binary"),
    "diabetes": (datasets.load_diabetes, "regression"),
}


def listings(suite: Settings) -> list[Listing]:
    splits = FOLDS * (suite.repeats or 10)
    return [Listing(name, functools.partial(_load, *how), splits) for name, how in _TABLES.items()]


def _load(loader: Callable[..., Any], problem_type: str) -> Table:
    features, target = loader(return_X_y=True, as_frame=True)
    rows = features.sample(min(len(features), _MAX_ROWS), random_state=0).index
    return Table(features.loc[rows].iloc[:, :_MAX_FEATURES], target[rows], problem_type)
