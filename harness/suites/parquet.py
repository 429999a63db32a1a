"""Reads a Parquet file, or a folder of them as Spark writes it."""

import uuid
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from harness.errors import InputError
from harness.suites.delimited import check_names
from harness.suites.limits import check_size

# Spark's timestamps overflow in nanoseconds after the year 2262.
_FORMAT = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def read_parquet(path: Path, limited: bool) -> pd.DataFrame:
    if any(any(path.glob(log)) for log in _LOGS if path.is_dir()):
        raise InputError("it has a transaction log, and so old rows too. Export it as Parquet.")
    try:
        parts = ds.dataset(path, format=_FORMAT, partitioning="hive")
        names, rows = parts.schema.names, parts.count_rows()
        check_size(rows if limited else 1, len(names), rows * len(names))
        check_names([name.strip() for name in names])
        # A dataset has the columns of its first part, and a later one may have more.
        schemas = [parts.schema, *(each.physical_schema for each in parts.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        table = ds.dataset(path, schema, _FORMAT, partitioning="hive").to_table()
        saved = schema.pandas_metadata or {}
        about = {each.get("field_name"): each for each in saved.get("columns", ())}
        columns = {name: _column(table, name, about.get(name, {})) for name in schema.names}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"it is not a whole Parquet file ({error}). Save it again.") from None
    # A named level of the index was a column before pandas set it aside.
    levels = {}
    for level in saved.get("index_columns", ()):
        if isinstance(level, dict):
            name = level["name"]
            values = pd.Series(range(level["start"], level["stop"], level["step"]))
        else:
            name, values = about[level]["name"], columns.pop(level, None)
        is_named = name is not None and values is not None and len(values) == rows
        if is_named and not values.equals(columns.get(name)):
            levels[f"{name} (index)" if name in columns else str(name)] = values
    return pd.DataFrame({name.strip(): x for name, x in (levels | columns).items()}, copy=False)


def _column(table: pa.Table, name: str, saved: dict[str, Any]) -> pd.Series:
    """By Arrow's types: pandas cannot restore some of the Arrow-backed ones that it saves."""
    values = table[name]
    if values.type in (pa.uuid(), pa.binary(16)):
        keys = values.cast(pa.binary(16)).to_pylist()
        return pd.Series([key and str(uuid.UUID(bytes=key)) for key in keys])
    if values.type in (pa.binary(), pa.large_binary()):  # Impala does not mark its text.
        try:
            values = values.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise InputError(f"column {name!r} holds bytes that are no text. Remove it.") from None
    # Parquet itself keeps the categories of text alone.
    is_labels = saved.get("pandas_type") == "categorical"
    return values.to_pandas().astype("category") if is_labels else values.to_pandas()
