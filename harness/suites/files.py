"""The `files` suite: tables listed in a manifest, or a single one."""

import difflib
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pandas as pd
from pandas.io.common import infer_compression

from harness.errors import InputError, tell
from harness.schema import PROBLEM_TYPES, TEXT, TEXTS, OneOf, SplitSuite
from harness.suites import text
from harness.suites.delimited import loosely, read_cells
from harness.suites.folds import folds_from_test_rows
from harness.suites.listing import Listing, Table
from harness.suites.tables import Spelling, find_column, read_table

_COLUMNS = ("name", "file", "target", "problem_type", "splits")
_REQUIRED = ("file", "target")


@dataclass(kw_only=True)
class Settings(Spelling, SplitSuite):
    manifest: str | None = field(default=None, metadata=TEXT)
    """A CSV file that lists tables."""
    table: str | None = field(default=None, metadata=TEXT)
    """A single table, in place of a manifest."""
    target: str | None = field(default=None, metadata=TEXT)
    """The single table's column to predict."""
    problem_type: Annotated[str | None, OneOf(*PROBLEM_TYPES)] = None
    """For a single table. Inferred where that is unambiguous."""
    drop: list[str] = field(default_factory=list, metadata=TEXTS)
    """Columns to leave out, such as an id."""
    types: dict[str, Annotated[str, OneOf(*text.TYPES)]] = field(default_factory=dict)
    """By column: `numbers`, `labels`, `text` or `dates`, as in `suite.types.zip=labels`."""


def listings(suite: Settings) -> list[Listing]:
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


def _from_manifest(path: Path, suite: Settings) -> list[Listing]:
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
    path: Path, target: str, problem_type: str | None, splits: Path | None, suite: Settings
) -> Table:
    spelt = [name for name, kind in suite.types.items() if kind in ("labels", "text")]
    frame = read_table(path, suite, target, [*suite.drop, *spelt])
    encoding, target = frame.attrs.pop("encoding", None), find_column(frame.columns, target)
    stated: dict[str, str | None] = {}
    for name, kind in (suite.types | dict.fromkeys(suite.drop)).items():
        if suite.manifest and loosely(name) not in map(loosely, frame.columns):
            tell(f"{path} has no column {name!r} to drop, or to give a type.")
        else:
            stated[find_column(frame.columns, name)] = kind
    if stated.get(target, "") is None:
        raise InputError(f"suite.drop names the target, {target!r}. Leave it out.")
    columns = {}
    for name, column in frame.items():
        if kind := stated.get(name):
            columns[name] = text.as_stated(column, kind, suite.date_order)
        elif name not in stated:
            columns[name] = text.as_inferred(column, suite.date_order)
    values = columns.pop(target)
    folds = folds_from_test_rows(read_table(splits, suite), len(frame)) if splits else None
    return Table(
        pd.DataFrame(columns, frame.index, copy=False), values, problem_type, folds, encoding
    )


def _name_of(path: Path) -> str:
    return Path(path.stem).stem if infer_compression(path, "infer") else path.stem


def _beside(manifest: Path, written: str) -> Path:
    path = manifest.parent / Path(written).expanduser()
    return path if path.exists() else manifest.parent / written.replace("\\", "/")
