"""Reads a user's Parquet, CSV or TSV file into typed columns."""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.config import Suite
from harness.errors import InputError
from harness.suites.delimited import check_file, check_names, loosely, read_cells
from harness.suites.limits import check_size
from harness.suites.values import typed_columns


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def read_table(
    path: Path, suite: Suite, target: str | None = None, as_text: Collection[str] = ()
) -> pd.DataFrame:
    """Without a target, this is a file of splits. Columns named in `as_text` stay as written."""
    try:
        check_file(path)
        if is_parquet(path):
            return _read_parquet(path, limited=target is not None)
        cells, delimiter = read_cells(path, suite.encoding, target or "rowid", target is not None)
        texts = {n: cells.pop(n).astype(object) for n in list(cells) if loosely(n) in as_text}
        typed = typed_columns(cells, delimiter, suite, target and find_column(cells, target), path)
        return typed.assign(**{name: text.mask(text == "") for name, text in texts.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def find_column(columns: Iterable[str], target: str) -> str:
    names = list(columns)
    matches = [target] if target in names else [n for n in names if loosely(n) == loosely(target)]
    if len(matches) != 1:
        shown = ", ".join(map(repr, matches or names[:30]))
        raise InputError(f"there is no column {target!r} to be the target. Choose from {shown}.")
    return matches[0]


def _read_parquet(path: Path, limited: bool) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            rows, fields = file.metadata.num_rows, file.schema_arrow.names
            check_size(rows if limited else 1, len(fields), rows * len(fields))
            check_names([name.strip() for name in fields])
            saved = file.schema_arrow.pandas_metadata or {}
            # By Arrow's types: pandas cannot restore some of the Arrow-backed ones that it saves.
            columns = {
                name: file.read([name]).to_pandas(ignore_metadata=True)[name] for name in fields
            }
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"it is not a whole Parquet file ({error}). Save it again.") from None
    levels = _index_levels(saved, columns, rows)
    return pd.DataFrame(levels | {name.strip(): c for name, c in columns.items()}, copy=False)


def _index_levels(saved: dict, columns: dict[str, pd.Series], rows: int) -> dict[str, pd.Series]:
    """Takes the index out of `columns`. A named level was a column before pandas set it aside."""
    names = {each.get("field_name"): each["name"] for each in saved.get("columns", ())}
    levels = {}
    for level in saved.get("index_columns", ()):
        if isinstance(level, dict):
            name = level["name"]
            values = pd.Series(range(level["start"], level["stop"], level["step"]))
        else:
            name, values = names.get(level), columns.pop(level, None)
        if name is None or values is None or len(values) != rows:
            continue
        if (name := str(name).strip()) not in columns:
            levels[name] = values
        elif not values.equals(columns[name]):
            levels[f"{name} (index)"] = values
    return levels
