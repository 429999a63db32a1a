"""Checks a table, gives it one canonical form, and stores it in the cache under its content."""

import contextlib
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from harness import disk
from harness.config import Config
from harness.dataset import ROWS_FILE, TABLE_FILE, TARGET, Dataset, Split
from harness.errors import InputError
from harness.store.schema import from_json, to_json
from harness.suites.folds import check_folds, make_folds
from harness.suites.limits import MIN_ROWS, check_size
from harness.suites.listing import Folds, Listing, Table

# Between 3 and this many whole numbers could as well be classes as amounts.
_FEW_VALUES = 20


def stage(listing: Listing, config: Config) -> Dataset:
    if listing.stamp is None:
        return _stage_afresh(listing, config)
    key = listing.stamp(), listing.name, config.max_splits, disk.code_sha256(Path(__file__).parent)
    note = config.cache() / "tables" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
    with contextlib.suppress(ValueError):
        if _is_staged(known := from_json(Dataset, disk.read_json(note)), config):
            return known
    dataset = _stage_afresh(listing, config)
    disk.write_json(note, to_json(dataset))
    return dataset


def _is_staged(dataset: Dataset, config: Config) -> bool:
    try:
        dataset.load(config.cache())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, pa.ArrowException):
        return False
    return True


def _stage_afresh(listing: Listing, config: Config) -> Dataset:
    try:
        table = listing.load()
        frame, problem_type = _canonical(table)
        target, classification = frame[TARGET], problem_type != "regression"
        folds = table.folds or make_folds(
            target, classification, config.suite.repeats, config.suite.seed
        )
        folds = dict(sorted(folds.items())[: config.max_splits])
        check_folds(folds, target, classification)
    except InputError as error:
        raise InputError(f"Dataset {listing.name!r}: {error}") from None
    splits = tuple(Split(*key, len(train), len(test)) for key, (train, test) in folds.items())
    fingerprint = _fingerprint(frame, folds)
    dataset = Dataset(
        listing.name, problem_type, len(frame), frame.shape[1] - 1, splits, fingerprint
    )
    if not _is_staged(dataset, config):
        _store(dataset, frame, folds, config)
    return dataset


def _canonical(table: Table) -> tuple[pd.DataFrame, str]:
    rows, columns = table.features.shape
    check_size(rows, columns + 1)
    if rows < MIN_ROWS or columns == 0:
        raise InputError(f"it has {rows} rows and {columns} features; {MIN_ROWS} and 1 are needed.")
    # Names are positions, so that how a header is spelt cannot reach the predictions.
    features = {
        f"x{position}": _feature(column.reset_index(drop=True))
        for position, (_, column) in enumerate(table.features.items())
    }
    if all(column.nunique(dropna=False) < 2 for column in features.values()):
        raise InputError("every feature is constant, so there is nothing to predict from.")
    target, problem_type = _target(table.target.reset_index(drop=True), table.problem_type)
    return pd.DataFrame({**features, TARGET: target}), problem_type


def _feature(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[ns]")
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        if isinstance(column.dtype, np.dtype):
            return column
        return column.astype(float if column.hasnans else column.dtype.numpy_dtype)
    match types.infer_dtype(column, skipna=True):
        case "string":
            return column.astype(object).where(column.notna(), None).astype("category")
        case "date" | "datetime":
            return _feature(pd.to_datetime(column, utc=True))
        case "boolean" | "decimal" | "empty" | "floating" | "integer" | "mixed-integer-float":
            return column.astype(float)
        case other:
            raise InputError(
                f"column {column.name!r} holds {other} values. Use numbers, text or dates."
            )


def _target(target: pd.Series, stated: str | None) -> tuple[pd.Series, str]:
    name = f"the target {target.name!r}"
    if (empty := target.isna()).any():
        raise InputError(
            f"{name} is empty in {empty.sum()} row(s), first in data row {empty.argmax() + 1}. "
            "Fill or remove those rows."
        )
    target = _feature(target)
    values = target.nunique()
    if values < 2:
        raise InputError(f"{name} has one class or value only; it needs at least two.")
    problem_type = stated or _infer_problem_type(target, values)
    if problem_type == "regression":
        numbers = pd.to_numeric(target.astype(object), errors="coerce").astype(float)
        if (bad := ~np.isfinite(numbers)).any():
            raise InputError(
                f"{name} holds {target[bad].iloc[0]!r} in data row {bad.argmax() + 1}, "
                "but regression needs finite numbers."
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


def _fingerprint(frame: pd.DataFrame, folds: Folds) -> str:
    digest = hashlib.sha256(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    for _, column in frame.items():
        levels = column.cat.categories.tolist() if column.dtype == "category" else None
        digest.update(repr((str(column.dtype), levels)).encode())
    for key, pair in folds.items():
        digest.update(repr((key, len(pair[0]))).encode())
        digest.update(np.concatenate(pair).astype(np.int64).tobytes())
    return digest.hexdigest()


def _store(dataset: Dataset, frame: pd.DataFrame, folds: Folds, config: Config) -> None:
    table, rows = io.BytesIO(), io.BytesIO()
    frame.to_feather(table)
    arrays = {
        f"{split.name}_{part}": indices.astype(np.int32)
        for split, pair in zip(dataset.splits, folds.values(), strict=True)
        for part, indices in zip(("train", "test"), pair, strict=True)
    }
    np.savez(rows, allow_pickle=False, **arrays)
    folder = dataset.staged_in(config.cache())
    disk.write_bytes(folder / TABLE_FILE, table.getvalue())
    disk.write_bytes(folder / ROWS_FILE, rows.getvalue())
