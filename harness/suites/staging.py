"""Checks a table and its splits, and stores them in the cache under their content."""

import contextlib
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from harness import disk
from harness.dataset import ROWS_FILE, TABLE_FILE, TARGET, Dataset, Split
from harness.errors import InputError
from harness.schema import Config, Protocol, SplitSuite
from harness.store.schema import from_json, to_json
from harness.suites.catalog import catalog
from harness.suites.columns import as_feature, as_target, check_features, described, finite
from harness.suites.folds import check_folds, make_folds
from harness.suites.limits import MIN_ROWS, check_size
from harness.suites.listing import Folds, Listing, Table


def stage(listing: Listing, config: Config) -> Dataset:
    if not (listing.openml and listing.openml_task):
        return _stage_afresh(listing, config)
    content = listing.openml.sha256(listing.openml_task)  # Parsing it again would take seconds.
    key = content, listing.name, config.max_splits, disk.code_sha256(Path(__file__).parent)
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
        made = config.suite if isinstance(config.suite, SplitSuite) else SplitSuite()
        folds = table.folds or make_folds(target, classification, made.repeats, made.seed)
        folds = dict(sorted(folds.items())[: config.max_splits])
        check_folds(folds, target, classification, config.protocol == Protocol.BAGGED)
        check_features(table, frame, folds)
    except MemoryError:
        raise InputError(
            f"Dataset {listing.name!r} does not fit in memory. Use a sample."
        ) from None
    except InputError as error:
        raise InputError(f"Dataset {listing.name!r}: {error}") from None
    listing.columns = described(table, frame) if listing.user_file else []
    splits = tuple(Split(*key, len(train), len(test)) for key, (train, test) in folds.items())
    fingerprint = _fingerprint(frame, folds)
    known = listing.name, problem_type, len(frame)
    task = next((e.task_id for e in catalog() if (e.name, e.problem_type, e.rows) == known), None)
    classes = len(target.cat.categories) if classification else 0
    names = tuple(map(str, (*table.features, table.target.name or TARGET)))
    task, own = listing.openml_task or task, () if names == (*frame,) else names
    dataset = Dataset(*known, frame.shape[1] - 1, splits, fingerprint, classes, task, own)
    if not _is_staged(dataset, config):
        _store(dataset, frame, folds, config)
    return dataset


def _canonical(table: Table) -> tuple[pd.DataFrame, str]:
    """The table with its target last, and its problem type."""
    rows, columns = table.features.shape
    check_size(rows, columns + 1, rows * (columns + 1))
    if rows < MIN_ROWS or columns == 0:
        raise InputError(f"it has {rows} rows and {columns} features; {MIN_ROWS} and 1 are needed.")
    features = {
        f"x{position}": finite(as_feature(_numbered(column), labels=False))
        for position, (_, column) in enumerate(table.features.items())
    }
    if all(column.nunique(dropna=False) < 2 for column in features.values()):
        raise InputError("every feature is constant, so there is nothing to predict from.")
    target, problem_type = as_target(_numbered(table.target), table.problem_type)
    return pd.DataFrame({**features, TARGET: target}, copy=False), problem_type


def _numbered(column: pd.Series) -> pd.Series:
    return column.set_axis(pd.RangeIndex(len(column)), copy=False)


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
