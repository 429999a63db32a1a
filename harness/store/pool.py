"""Reads a stored pool: the other methods' results by split."""

import math
from pathlib import Path

import pandas as pd

from harness.dataset import FOLDS
from harness.store.records import MAX_SECONDS
from harness.store.schema import DAMAGE

_POOL_TYPES = {"dataset": str, "fold": int, "metric_error": float, "time_infer_s": float}
_ROUNDING = 1e-15
"""How far below zero bencheval takes an error for zero."""


def read_pool(path: Path) -> pd.DataFrame | None:
    """None for a file that is missing or damaged."""
    try:
        pool = pd.read_csv(path, dtype=_POOL_TYPES, keep_default_na=False, na_values=[""])
        keys = pool[["method", "dataset", "fold"]]
        errors, times = pool["metric_error"], pool["time_infer_s"]
        is_cut = not path.read_bytes().endswith(b"\n")
    except (OSError, *DAMAGE):
        return None
    if is_cut or keys.isna().any(axis=None) or keys.duplicated().any():
        return None
    if ((errors < -_ROUNDING) | (errors == math.inf) | (times < 0) | (times >= MAX_SECONDS)).any():
        return None
    return by_repeat(pool.assign(metric_error=errors.clip(lower=0)))


def by_repeat(pool: pd.DataFrame) -> pd.DataFrame:
    """TabArena numbers a dataset's splits through, three to a repeat."""
    return pool.assign(repeat=pool["fold"] // FOLDS, fold=pool["fold"] % FOLDS)
