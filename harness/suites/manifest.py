"""The `files` suite: tables listed in a manifest, or a single one."""

import difflib
import functools
import re
from pathlib import Path

import pandas as pd

from harness.config import PROBLEM_TYPES, Config, Suite
from harness.errors import InputError, tell
from harness.suites.delimited import read_cells
from harness.suites.folds import folds_from_test_rows
from harness.suites.listing import Listing, Table
from harness.suites.tables import read_table

_COLUMNS = ("name", "file", "target", "problem_type", "splits")
_REQUIRED = ("file", "target")


def listings(config: Config) -> list[Listing]:
    suite = config.suite
    if suite.manifest and not (suite.table or suite.target or suite.problem_type):
        try:
            return _from_manifest(Path(suite.manifest).expanduser(), suite)
        except InputError as error:
            raise InputError(f"Manifest {suite.manifest}: {error}") from None
    if suite.table and suite.target and not suite.manifest:
        path = Path(suite.table).expanduser()
        load = functools.partial(_load, path, suite.target, suite.problem_type, None, suite)
        return [Listing(path.stem, load, user_file=True)]
    raise InputError(
        "suite=files needs either suite.manifest=FILE, "
        "or suite.table=FILE with suite.target=COLUMN."
    )


def _from_manifest(path: Path, suite: Suite) -> list[Listing]:
    cells, _ = read_cells(path, suite.encoding)
    cells.columns = [_loosely(name) for name in cells.columns]
    absent = set(_COLUMNS) - set(cells.columns)
    # A column of remarks does no harm, but a misspelt `splits` would swap the splits silently.
    misspelt = any(difflib.get_close_matches(name, absent) for name in set(cells) - set(_COLUMNS))
    if misspelt or not set(_REQUIRED) <= set(cells.columns) or cells.columns.has_duplicates:
        raise InputError(
            f"its columns are {', '.join(cells.columns)}. It needs file and target, "
            "and may have name, problem_type and splits, each once."
        )
    if unused := [name for name in cells.columns if name not in _COLUMNS]:
        tell(f"{path}: not using the column(s) {', '.join(unused)}.")
    found: dict[str, Listing] = {}
    for line, row in cells.reindex(columns=_COLUMNS, fill_value="").iterrows():
        if not row.file or not row.target:
            raise InputError(f"line {line} lacks a file or a target. Fill it in.")
        problem_type = row.problem_type.lower() or None
        if problem_type not in (None, *PROBLEM_TYPES):
            raise InputError(
                f"line {line} has problem_type {row.problem_type!r}: "
                f"choose from {', '.join(PROBLEM_TYPES)}."
            )
        file = _beside(path, row.file)
        name = row["name"] or file.stem
        if name in found:
            raise InputError(f"line {line} repeats the name {name!r}. Give each table its own.")
        splits = _beside(path, row.splits) if row.splits else None
        load = functools.partial(_load, file, row.target, problem_type, splits, suite)
        found[name] = Listing(name, load, user_file=True)
    return list(found.values())


def _load(
    path: Path, target: str, problem_type: str | None, splits: Path | None, suite: Suite
) -> Table:
    frame = read_table(path, suite, target=lambda columns: _find_column(columns, target))
    column = _find_column(frame.columns, target)
    folds = folds_from_test_rows(read_table(splits, suite), len(frame)) if splits else None
    return Table(frame.drop(columns=column), frame[column], problem_type, folds)


def _find_column(columns: pd.Index, target: str) -> str:
    if target in columns:
        return target
    matches = [name for name in columns if _loosely(name) == _loosely(target)]
    if len(matches) != 1:
        shown = ", ".join(map(repr, matches or columns[:30]))
        raise InputError(f"there is no column {target!r} to be the target. Choose from {shown}.")
    return str(matches[0])


def _beside(manifest: Path, written: str) -> Path:
    path = manifest.parent / Path(written).expanduser()
    return path if path.exists() else manifest.parent / written.replace("\\", "/")


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
