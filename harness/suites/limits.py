"""The largest table taken. TabArena's largest have 150,000 rows and 1,776 features."""

from harness.errors import InputError

MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_FILE_BYTES = 2**30
MIN_ROWS = 6


def check_size(rows: int, columns: int, cells: int) -> None:
    sizes = {"rows": (rows, MAX_ROWS), "columns": (columns, MAX_COLUMNS)}
    for unit, (size, limit) in {**sizes, "cells": (cells, MAX_CELLS)}.items():
        if size > limit:
            raise InputError(f"it has {size:,} {unit}, over the limit of {limit:,}. Use a sample.")
