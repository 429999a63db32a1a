"""One seeded table whose rows, features and test rows are varied, one at a time."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from harness.dataset import FOLDS
from harness.errors import InputError
from harness.schema import PROBLEM_TYPES, Count, OneOf, SplitSuite
from harness.suites.limits import MIN_ROWS, check_size
from harness.suites.listing import Listing, Table

_AXES = ("rows", "features", "test_rows")
_CLASSES = {"binary": 2, "multiclass": 3}


@dataclass(kw_only=True)
class Settings(SplitSuite):
    problem_type: Annotated[str, OneOf(*PROBLEM_TYPES)] = "binary"
    rows: list[Count] | None = None
    """The numbers of training rows to try. The middle one is the base for the other two lists."""
    features: list[Count] | None = None
    test_rows: list[Count] | None = None


def listings(suite: Settings) -> list[Listing]:
    tried = {axis: sorted(set(getattr(suite, axis) or ())) for axis in _AXES}
    for axis, values in tried.items():
        if not values or (axis != "features" and values[0] < MIN_ROWS):
            least = 1 if axis == "features" else MIN_ROWS
            raise InputError(f"suite.{axis}={values}: list numbers of at least {least}.")
    base = {axis: values[(len(values) - 1) // 2] for axis, values in tried.items()}
    points = {tuple((base | {axis: value}).values()) for axis in _AXES for value in tried[axis]}
    return [_listing(suite, *point) for point in sorted(points)]


def _listing(suite: Settings, rows: int, features: int, test_rows: int) -> Listing:
    name = f"{rows} rows, {features} features, {test_rows} test rows"
    try:
        check_size(rows + test_rows, features + 1, (rows + test_rows) * (features + 1))
    except InputError as error:
        raise InputError(f"The table of {name}: {error}") from None
    splits = FOLDS * (suite.repeats or 1)
    return Listing(
        name, functools.partial(_table, suite, rows, features, test_rows, splits), splits
    )


def _table(suite: Settings, rows: int, features: int, test_rows: int, splits: int) -> Table:
    total, problem_type = rows + test_rows, suite.problem_type
    # Column by column, so that a larger table holds a smaller one.
    noise, *columns = (
        np.random.default_rng([suite.seed, column]).normal(size=total).round(4)
        for column in range(features + 1)
    )
    score = pd.Series(sum(columns[:4]) + noise / 2).round(4)
    classes = _CLASSES.get(problem_type)
    target = pd.qcut(score.rank(method="first"), classes, labels=False) if classes else score
    folds = {}
    for split in range(splits):
        order = np.random.default_rng([suite.seed, split, 1]).permutation(total)
        # Classes in turn, so that even a few test rows hold them all.
        turn = target.iloc[order].groupby(target).cumcount().to_numpy() if classes else 0 * order
        order = order[np.argsort(turn, kind="stable")]
        folds[divmod(split, FOLDS)] = np.sort(order[test_rows:]), np.sort(order[:test_rows])
    return Table(
        pd.DataFrame(np.column_stack(columns)).add_prefix("x"),
        target.rename("target"),
        problem_type,
        folds,
    )
