"""Turns columns of text into numbers, dates, truth values or labels, and never guesses."""

import re

import numpy as np
import pandas as pd

from harness.config import Suite
from harness.errors import InputError
from harness.suites.dates import as_dates
from harness.suites.delimited import place_of

_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat"}
# Among labels these may be labels; among numbers or dates they can only be gaps.
_GAPS = {"?", "-", "--", ".", "none", "\u2013", "\u2014", "\\n"}
_NO_VALUE = _MISSING | _GAPS
_TRUTH = {"true": True, "false": False}
_DRESSING = re.compile(r"[$€£¥]|(?<=\d)[ '\u2019\u202f](?=\d{3}(?!\d))")
_MOSTLY = 0.8


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return re.compile(rf"[-+]?(({whole}({decimal}\d*)?|{decimal}\d+)(e[-+]?\d+)?|inf(inity)?)%?")


_NUMBERS = {"point": _number_pattern(r"\.", ","), "comma": _number_pattern(",", r"\.")}


def typed_columns(
    cells: pd.DataFrame, delimiter: str, suite: Suite, target: str | None
) -> pd.DataFrame:
    spellings = {
        name: {text: _bare(text) for text in column.unique() if text.lower() not in _NO_VALUE}
        for name, column in cells.items()
    }
    styles = {name: _styles_that_fit(list(bare.values())) for name, bare in spellings.items()}
    proven = {fitting[0] for fitting in styles.values() if len(fitting) == 1}
    columns = {}
    for name, column in cells.items():
        if fitting := styles[name]:
            style = _choose_style(column, spellings[name], fitting, proven, delimiter, suite)
            columns[name] = _as_numbers(column, spellings[name], style)
        else:
            columns[name] = _as_other(column, spellings[name], suite, name == target)
    table = pd.DataFrame(columns)
    numbers = table.select_dtypes("number")
    only_row_without = numbers.isna().all(axis=1).tolist() == [True] + [False] * (len(table) - 1)
    if only_row_without and numbers.shape[1] > 1:
        raise InputError(f"line {table.index[0]} has no number, like a row of units. Remove it.")
    return table


def _bare(text: str) -> str:
    text = _DRESSING.sub("", text.lower().replace("\u2212", "-")).replace(" %", "%").strip()
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):  # Accountants' negatives.
        return "-" + text.strip("()-")
    return text.removeprefix("'")


def _styles_that_fit(texts: list[str]) -> list[str]:
    return [style for style, number in _NUMBERS.items() if all(map(number.fullmatch, texts))]


def _choose_style(
    column: pd.Series,
    spellings: dict[str, str],
    fitting: list[str],
    proven: set[str],
    delimiter: str,
    suite: Suite,
) -> str:
    doubtful = [text for text, bare in spellings.items() if "," in bare or "." in bare]
    if len(fitting) == 1 or not doubtful:
        return fitting[0]
    if suite.decimal:
        return suite.decimal
    if len(proven) == 1:
        return next(iter(proven))
    if delimiter == "," and not any("," in text for text in doubtful):
        return "point"
    raise InputError(
        f"{place_of(column, doubtful[0])}, where the mark may be a decimal or a thousands "
        "separator. Say which mark is the decimal one with suite.decimal=point or comma."
    )


def _as_numbers(column: pd.Series, spellings: dict[str, str], style: str) -> pd.Series:
    def number(bare: str) -> float:
        plain = (
            bare.replace(",", "") if style == "point" else bare.replace(".", "").replace(",", ".")
        )
        return float(
            f"{plain[:-1]}e-2" if plain.endswith("%") and "e" not in plain else plain.rstrip("%")
        )

    numbers = column.map({text: number(bare) for text, bare in spellings.items()}).astype(float)
    # A spreadsheet saves 3.0 as 3, so the type follows the values and not their spelling.
    whole = (numbers.abs() < 2**53).all() and (numbers % 1 == 0).all()
    return numbers.astype(np.int64) if whole else numbers


def _as_other(
    column: pd.Series, spellings: dict[str, str], suite: Suite, is_target: bool
) -> pd.Series:
    if all(bare in _TRUTH for bare in spellings.values()):
        truth = column.map({text: float(_TRUTH[bare]) for text, bare in spellings.items()})
        return truth if truth.hasnans else truth.astype(bool)
    dates = as_dates(column, list(spellings), suite.date_order)
    if dates is not None:
        return dates
    _refuse_spoilt_numbers(column, spellings)
    missing = column.str.lower().isin(_MISSING)
    if is_target and missing.any() and column[missing].iloc[0]:
        raise InputError(
            f"{place_of(column, column[missing].iloc[0])}, which may be a class or an empty "
            "target. Rename the class, or remove the row."
        )
    return column.mask(missing, None)


def _refuse_spoilt_numbers(column: pd.Series, spellings: dict[str, str]) -> None:
    """One typing error must not turn a column of amounts into a column of labels."""
    fits = {
        style: {text for text, bare in spellings.items() if number.fullmatch(bare)}
        for style, number in _NUMBERS.items()
    }
    numbers = set().union(*fits.values())
    if len(numbers) == len(spellings) or len(numbers) > max(_MOSTLY * len(spellings), 5):
        usual = max(fits.values(), key=len)
        odd = next(text for text in spellings if text not in usual)
        raise InputError(
            f"{place_of(column, odd)}, unlike the numbers around it. Correct or empty the cell, "
            "or use Parquet if the column holds labels."
        )
