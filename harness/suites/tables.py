"""Reads a user's Parquet, CSV or TSV file into typed columns."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.config import Suite
from harness.errors import InputError
from harness.suites.delimited import check_names, open_checked, read_cells
from harness.suites.limits import MAX_CELLS, check_size
from harness.suites.values import typed_columns


def read_table(
    path: Path, suite: Suite, target: Callable[[pd.Index], str] | None = None
) -> pd.DataFrame:
    """`target` picks the target among the columns. Without it, this is a file of splits."""
    try:
        with open_checked(path) as file:
            is_parquet = file.read(4) == b"PAR1"
        if is_parquet or path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path, limited=target is not None)
        cells, delimiter = read_cells(path, suite.encoding, limited=target is not None)
        return typed_columns(cells, delimiter, suite, target(cells.columns) if target else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_parquet(path: Path, limited: bool) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            rows, names = file.metadata.num_rows, file.schema_arrow.names
            if limited or rows * len(names) > MAX_CELLS:
                check_size(rows, len(names))
            check_names([name.strip() for name in names])
            frame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a whole Parquet file ({error}). Save it again.") from None
    # A named index was a column before pandas set it aside.
    frame = frame.reset_index(drop=not all(frame.index.names))
    return frame.rename(columns=lambda name: str(name).strip())
