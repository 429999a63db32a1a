"""Gives a table's columns one canonical form, and finds what a model would reject."""

import numpy as np
import pandas as pd
from pandas.api import types

from harness.dataset import TARGET
from harness.errors import InputError
from harness.suites.listing import Folds, Table
from harness.upstream import autogluon

# Between 3 and this many whole numbers could as well be classes as amounts.
_FEW_VALUES = 20
_KINDS = {"b": "truth values", "i": "whole numbers", "u": "whole numbers", "f": "numbers"}
# The models compute in float32, and square the target.
_MAX_TARGET = 1e18


def check_features(table: Table, frame: pd.DataFrame, folds: Folds) -> None:
    """AutoGluon drops what is constant, and labels that never repeat. No model runs on nothing."""
    features = [column for name, column in frame.items() if name != TARGET]
    for (repeat, fold), (train, _) in folds.items():
        if any(_surely_kept(column.iloc[train]) for column in features):
            continue
        if autogluon.generate_features(frame.iloc[train, :-1]).columns.empty:
            names = ", ".join(map(repr, table.features.columns[:10]))
            raise InputError(
                f"in repeat {repeat}, fold {fold}, AutoGluon drops every feature ({names}): each "
                "is constant, or text that hardly repeats. Add numbers, dates or labels."
            )


def described(table: Table, frame: pd.DataFrame) -> list[str]:
    """A line for each column, by which a user can check how it was read."""
    lines = []
    for name, (place, column) in zip(
        [*table.features, table.target.name], frame.items(), strict=True
    ):
        if column.dtype == object:
            kind = f"text, read as {autogluon.special_type(column) or 'labels'}"
        elif isinstance(column.dtype, pd.CategoricalDtype):
            kind = f"{len(column.cat.categories):,} labels"
        else:
            kind = _KINDS.get(column.dtype.kind, "dates")
        first, gaps = column.first_valid_index(), int(column.isna().sum())
        example = "" if first is None else f", such as {str(column[first])!r:.40}"
        role = " (the target)" if place == TARGET else ""
        lines.append(f"{name!r}{role}: {kind}{example}" + (f"; {gaps:,} missing" if gaps else ""))
    return [*lines, f"The file was read as {table.encoding}."] if table.encoding else lines


def _surely_kept(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return bool((column.value_counts() > 1).sum() > 1)
    return bool(column.dtype.kind in "biufM" and column.nunique() > 1)


def as_feature(column: pd.Series, labels: bool) -> pd.Series:
    """Text stays text unless it is known to hold `labels`: AutoGluon finds dates in no other."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if types.infer_dtype(column.cat.categories) in ("string", "integer", "floating", "boolean"):
            return column
        return column.cat.rename_categories(str)
    if isinstance(column.dtype, pd.PeriodDtype):
        return as_feature(column.dt.to_timestamp(), labels)
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        if isinstance(column.dtype, np.dtype):
            return column.astype(np.float32) if column.dtype == np.float16 else column
        return column.astype(float) if column.hasnans else pd.Series(column.to_numpy())
    match types.infer_dtype(column, skipna=True):
        case "string":
            text = column.astype(object).where(column.notna(), None)
            return text.astype("category") if labels else text
        case "date" | "datetime" | "datetime64":
            try:
                return pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("ns")
            except pd.errors.OutOfBoundsDatetime:  # Such as 9999-12-31, which stands for never.
                return as_feature(column.astype(str).where(column.notna()), True)
        case "time" | "interval":
            return as_feature(column.astype(str).where(column.notna()), True)
        case "boolean" | "decimal" | "empty" | "floating" | "integer" | "mixed-integer-float":
            return column.astype(float)
        case other:
            raise InputError(
                f"column {column.name!r} holds {other} values. Use numbers, text or dates."
            )


def finite(feature: pd.Series) -> pd.Series:
    """An infinity, as a division by zero leaves it, is a missing value. Most models refuse one."""
    if feature.dtype.kind != "f":
        return feature
    feature = feature.mask(np.isinf(feature))
    if (largest := feature.abs().max()) > np.finfo(np.float32).max:
        raise InputError(
            f"column {feature.name!r} holds {largest:g}, which no model's float32 can. Rescale it."
        )
    return feature


def as_target(target: pd.Series, stated: str | None) -> tuple[pd.Series, str]:
    name = f"the target {target.name!r}"
    if (empty := target.isna()).any():
        raise InputError(
            f"{name} is empty in {empty.sum()} row(s), first in data row {empty.argmax() + 1}. "
            "Fill or remove those rows."
        )
    target = as_feature(target, labels=True)
    values = target.nunique()
    if values < 2:
        raise InputError(f"{name} has one class or value only; it needs at least two.")
    problem_type = stated or _infer_problem_type(target, values)
    if problem_type == "regression":
        numbers = pd.to_numeric(target.astype(object), errors="coerce").astype(float)
        if (bad := ~(numbers.abs() < _MAX_TARGET)).any():
            raise InputError(
                f"{name} holds {target[bad].iloc[0]!r} in data row {bad.argmax() + 1}, "
                f"but regression needs finite numbers under {_MAX_TARGET:g}. Correct or rescale it."
            )
        return numbers, problem_type
    if (problem_type == "binary") != (values == 2):
        right = "binary" if values == 2 else "multiclass or regression"
        raise InputError(f"{name} has {values} classes, so problem_type must be {right}.")
    return target.astype("category").cat.remove_unused_categories(), problem_type


def _infer_problem_type(target: pd.Series, values: int) -> str:
    if values == 2:
        return "binary"
    if not types.is_numeric_dtype(target):
        return "multiclass"
    if values <= _FEW_VALUES and (target % 1 == 0).all():
        raise InputError(
            f"the target {target.name!r} has {values} whole numbers, which may be classes or "
            "amounts. Give suite.problem_type=multiclass or regression (in a manifest, the "
            "problem_type column)."
        )
    return "regression"
