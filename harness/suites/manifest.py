"""The `files` suite: tables listed in a manifest, or a single one."""

import difflib
import functools
from pathlib import Path

import pandas as pd
from pandas.io.common import infer_compression

from harness.config import PROBLEM_TYPES, Config, Suite
from harness.errors import InputError, tell
from harness.suites.delimited import loosely, read_cells
from harness.suites.folds import folds_from_test_rows
from harness.suites.listing import Listing, Table
from harness.suites.tables import find_column, is_parquet, read_table
from harness.upstream.autogluon import special_type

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
        return [Listing(_name_of(path), load, user_file=True)]
    raise InputError(
        "suite=files needs either suite.manifest=FILE, "
        "or suite.table=FILE with suite.target=COLUMN."
    )


def _from_manifest(path: Path, suite: Suite) -> list[Listing]:
    cells = pd.DataFrame(read_cells(path, suite.encoding, "target")[0], dtype=object)
    cells.columns = [loosely(name) for name in cells.columns]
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
        name = row["name"] or _name_of(file)
        if name in found:
            raise InputError(f"line {line} repeats the name {name!r}. Give each table its own.")
        splits = _beside(path, row.splits) if row.splits else None
        load = functools.partial(_load, file, row.target, problem_type, splits, suite)
        found[name] = Listing(name, load, user_file=True)
    return list(found.values())


def _load(
    path: Path, target: str, problem_type: str | None, splits: Path | None, suite: Suite
) -> Table:
    frame = read_table(path, suite, target)
    values = frame.pop(find_column(frame.columns, target))
    folds = folds_from_test_rows(read_table(splits, suite), len(frame)) if splits else None
    texts = (name for name in frame if pd.api.types.infer_dtype(frame[name]) == "string")
    searched = not is_parquet(path)
    labels = {name for name in texts if _holds_labels(frame[name], searched)}
    return Table(frame, values, problem_type, folds, labels)


def _holds_labels(text: pd.Series, searched: bool) -> bool:
    """Other text goes to AutoGluon as OpenML's does, which makes a level of the empty cells."""
    kind = special_type(text)
    # In a text file the dates are found by now, and AutoGluon would take versions for more.
    return searched if kind == "dates" else kind is None and not text.hasnans


def _name_of(path: Path) -> str:
    return Path(path.stem).stem if infer_compression(path, "infer") else path.stem


def _beside(manifest: Path, written: str) -> Path:
    path = manifest.parent / Path(written).expanduser()
    return path if path.exists() else manifest.parent / written.replace("\\", "/")
