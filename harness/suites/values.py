"""Gives each column of text its type: numbers, dates, truth values or, as written, labels."""

import functools
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from harness.errors import InputError, tell
from harness.suites import numerals
from harness.suites.dates import as_dates
from harness.suites.delimited import NotPlain, refusal

_MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat"]
# Among labels these may be labels; among numbers or dates they can only be gaps.
_GAPS = ["?", "-", "--", ".", "none", "\u2013", "\u2014", "\\n"]
_TOTALS = re.compile(r"(grand |sub)?totals?:?|summe?:?", re.IGNORECASE)
_SAMPLE_CELLS = 1000


def typed_columns(
    cells: dict[str, pd.Series],
    as_text: set[str],
    target: str | None,
    path: Path,
    delimiter: str,
    decimal: str | None,
    date_order: str | None,
) -> pd.DataFrame:
    """Empties `cells` as it goes, so that text and numbers are never both held whole."""
    first, last = ({name: column.iloc[i] for name, column in cells.items()} for i in (0, -1))
    name = next(name for name, text in last.items() if text)
    lines = cells[name].index
    if _TOTALS.fullmatch(last[name]) and (cells[name] == last[name]).sum() == 1:
        raise InputError(f"line {lines[-1]} looks like a row of totals. Remove it.")
    samples = [column.take(range(min(len(lines), _SAMPLE_CELLS))) for column in cells.values()]
    shown = functools.cache(
        lambda: {*filter(None, (numerals.shown_style(_filled(s)) for s in samples))}
    )
    columns = {}
    for name in list(cells):
        column = cells.pop(name)
        if name in as_text:
            columns[name] = column.astype(object).mask(column == "", None)
            continue
        filled = _filled(column)
        values = numerals.as_numbers(filled, delimiter, decimal, shown)
        if values is None:
            columns[name] = _as_other(column, filled, date_order, name == target, path)
            continue
        # A spreadsheet saves 3.0 as 3, so the type follows the values and not their spelling.
        values = values.reindex(lines)
        whole = (values.abs() < 2**53).all() and (values % 1 == 0).all()
        columns[name] = values.astype(np.int64) if whole else values
    numbers = {name: c for name, c in columns.items() if c.dtype.kind in "if"}
    _refuse_units(numbers, first)
    _refuse_totals(list(numbers.values()))
    return pd.DataFrame(columns, copy=False)


def _filled(column: pd.Series) -> pd.Series:
    empty = column.str.lower().isin([*_MISSING, *_GAPS])
    return column[~empty] if empty.any() else column


def _as_other(
    column: pd.Series, filled: pd.Series, date_order: str | None, is_target: bool, path: Path
) -> pd.Series:
    if (lowered := filled.str.lower()).isin(["true", "false"]).all():
        truth = (lowered == "true").astype(float).reindex(column.index)
        return truth if truth.hasnans else truth.astype(bool)
    try:
        if (dates := as_dates(filled, date_order)) is not None:
            return dates.reindex(column.index)
        numerals.check_not_numbers(filled)
    except NotPlain as reason:
        tell(f"Warning: {path}: {reason}")
    missing = column.str.lower().isin(_MISSING)
    if is_target and (spelt := missing & (column != "")).any():
        why = "which may be a class or an empty target. Rename the class, or remove the row."
        raise refusal(column, spelt, why)
    codes, labels = column.factorize()  # So that equal labels are one object.
    return pd.Series(labels.to_numpy(object)[codes], column.index).mask(missing, None)


def _refuse_units(numbers: dict[str, pd.Series], first: dict[str, str]) -> None:
    if len(numbers) < 2 or not any(first[name].lower() in _GAPS for name in numbers):
        return
    if (empty := functools.reduce(np.logical_and, map(pd.isna, numbers.values()))).sum() == 1:
        raise InputError(f"line {empty.index[0]} has no number, like a row of units. Remove it.")


def _refuse_totals(numbers: list[pd.Series]) -> None:
    """Whatever its label, such a row holds the sum of the other rows in most of its numbers."""
    sums: Counter[int] = Counter()
    for column in numbers:
        for line in (column.index[0], column.index[-1]):
            total, rest = column[line], column.drop(line)
            with np.errstate(all="ignore"):
                adds_up = np.isclose(total, rest.sum(), rtol=1e-4, atol=0)
            sums[line] += bool(adds_up and np.isfinite(total) and (rest.fillna(0) != 0).sum() > 3
                               and abs(total) > rest.abs().max())  # fmt: skip
    for line, count in (+sums).items():
        if 2 * count >= sum(pd.notna(column[line]) for column in numbers):
            raise InputError(f"line {line} adds up the others, like a row of totals. Remove it.")
