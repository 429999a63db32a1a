"""Settles what a column of a user's table holds, in one way for every file format."""

import contextlib

import pandas as pd
import pyarrow as pa

from harness.errors import InputError
from harness.suites.dates import as_dates
from harness.suites.delimited import NotPlain
from harness.upstream.autogluon import special_type

_TEXT = pd.ArrowDtype(pa.string())
TYPES = ("numbers", "labels", "text", "dates")
# Values that repeat so often are labels, however many words each has.
_FEW_LABELS, _LABELS_SHARE = 20, 0.05


def as_inferred(column: pd.Series, date_order: str | None) -> pd.Series:
    """Text becomes dates or labels. Prose stays text, in which AutoGluon counts the words."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    with contextlib.suppress(NotPlain):
        if (dates := as_dates(column.dropna().astype(_TEXT), date_order)) is not None:
            return dates.reindex(column.index)
    is_few = column.nunique() <= max(_FEW_LABELS, _LABELS_SHARE * len(column))
    return column.astype("category") if is_few or special_type(column) != "free text" else column


def as_stated(column: pd.Series, kind: str, date_order: str | None) -> pd.Series:
    """`kind` is one of `TYPES`."""
    values = column.dropna().astype(object).convert_dtypes()
    text = values.astype(str)
    try:
        if kind == "numbers":
            values = pd.to_numeric(values.astype(object))
        elif kind == "dates":
            order = {"dayfirst": date_order == "dmy", "yearfirst": date_order == "ymd"}
            dates = as_dates(text.astype(_TEXT), date_order)
            values = pd.to_datetime(text, **order) if dates is None else dates
        elif kind == "text":
            values = text
        else:  # Codes are in the order of their numbers, as they are in Parquet.
            are_whole = text.str.fullmatch("0|-?[1-9][0-9]{0,17}").all()
            values = (text.astype(int) if are_whole else text).astype("category")
    except (ValueError, TypeError, NotPlain) as error:
        raise InputError(f"suite.types.{column.name}={kind} does not fit it: {error}") from None
    return values.reindex(column.index)
