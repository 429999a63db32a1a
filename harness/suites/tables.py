"""Reads a user's Parquet, CSV or TSV table into typed columns."""

import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated

import pandas as pd

from harness.errors import InputError
from harness.schema import OneOf
from harness.suites.delimited import check_file, loosely, read_cells
from harness.suites.parquet import is_parquet, read_parquet
from harness.suites.values import typed_columns


@dataclasses.dataclass(kw_only=True)
class Spelling:
    """What a text file may leave open."""

    decimal: Annotated[str | None, OneOf("point", "comma")] = None
    """`point` or `comma`, for a text file whose numbers read both ways."""
    date_order: Annotated[str | None, OneOf("dmy", "mdy", "ymd")] = None
    """`dmy`, `mdy` or `ymd`, for dates that read in several ways."""
    encoding: str | None = None
    """Of text files. By default it is detected."""


def read_table(
    path: Path, spelling: Spelling, target: str | None = None, as_text: Collection[str] = ()
) -> pd.DataFrame:
    """Without a target, this is a file of splits. Columns named in `as_text` stay as written.

    The frame's `attrs` hold a text file's encoding.
    """
    try:
        check_file(path)
        if is_parquet(path):
            return read_parquet(path, limited=target is not None)
        key, limited = target or "rowid", target is not None
        cells, delimiter, encoding = read_cells(path, spelling.encoding, key, limited)
        name = target and find_column(cells, target, encoding)
        kept = {each for each in cells if loosely(each) in map(loosely, as_text)}
        marks = delimiter, spelling.decimal, spelling.date_order
        frame = typed_columns(cells, kept, name, path, *marks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    frame.attrs["encoding"] = encoding
    return frame


def find_column(columns: Iterable[str], wanted: str, encoding: str | None = None) -> str:
    names = list(columns)
    matches = [wanted] if wanted in names else [n for n in names if loosely(n) == loosely(wanted)]
    if len(matches) != 1:
        shown = ", ".join(map(repr, matches or names[:30]))
        hint = (
            f" It was read as {encoding}; if that is wrong, give suite.encoding=."
            if encoding
            else ""
        )
        raise InputError(f"there is no column {wanted!r}. Choose from {shown}.{hint}")
    return matches[0]
