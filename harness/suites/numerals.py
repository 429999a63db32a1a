"""Reads a column of text as numbers, if all of it has one reading and nothing is lost."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from harness.suites.delimited import MOSTLY, NotPlain, refusal

_MARKS = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark, and the one between thousands."""
_PLAIN = r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?"
_CURRENCIES = "$€£¥"
_SPACED = "[ '\u2019\u00a0\u202f]"
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF05, 0xFF1A)}
"""Full-width digits and signs, as East Asian keyboards type them."""
_FEW = 5


def _pattern(decimal: str, group: str) -> str:
    groups = (
        rf"[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+|[1-9][0-9]?({mark}[0-9]{{2}})+{mark}[0-9]{{3}}"
        for mark in (f"[{group}]", _SPACED)
    )
    digits = rf"([0-9]+|{'|'.join(groups)})([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"(?:[-+]?(({digits})(%|e[-+]?[0-9]+)?|inf|infinity))"


def _bare(texts: pd.Series) -> pd.Series:
    """Without a currency sign, if there is just one, and with an accountant's minus spelt out."""
    if texts.str.fullmatch(_PLAIN).all():
        return texts.str.lower()
    signs = [sign for sign in _CURRENCIES if texts.str.contains(sign, regex=False).any()]
    if texts.str.contains("[\uff05-\uff19]").any():  # pandas translates value by value.
        texts = texts.str.translate(_NARROW)
    texts = texts.str.lower().str.replace("\u2212", "-").str.removeprefix("'")
    if len(signs) == 1 and not texts.str.contains(f"[0-9] ?[{signs[0]}] ?[0-9]").any():
        texts = texts.str.replace(f"{_SPACED}?[{signs[0]}]{_SPACED}?", "", regex=True)
    texts = texts.str.replace(f"{_SPACED}%$", "%", regex=True)
    owed = texts.str.fullmatch(r"\([0-9.,]+\)")
    return texts.mask(owed, "-" + texts.str.strip("()")) if owed.any() else texts


def _fits(texts: pd.Series) -> dict[str, pd.Series]:
    """For each decimal mark, which of the bare texts are numbers with it."""
    return {style: texts.str.fullmatch(_pattern(*marks)) for style, marks in _MARKS.items()}


def _styles(texts: pd.Series) -> list[str]:
    return [style for style, fitting in _fits(texts).items() if fitting.all()]


def shown_style(texts: pd.Series) -> str | None:
    """The decimal mark that a column proves. A few codes such as `1,2` prove nothing."""
    texts = _bare(texts)
    if len(styles := _styles(texts)) != 1:
        return None
    marked = texts[texts.str.contains(_MARKS[styles[0]][0], regex=False)]
    return styles[0] if marked.nunique() > _FEW else None


def as_numbers(
    written: pd.Series, delimiter: str, stated: str | None, shown: Callable[[], set[str]]
) -> pd.Series | None:
    """`shown` gives the decimal marks that the file's other columns prove."""
    texts = _bare(written)
    styles = _styles(texts)
    points, commas = (texts.str.contains(mark, regex=False) for mark in ".,")
    if not styles or (styles == ["comma"] and not commas.any() and delimiter == "," and not stated):
        return None  # The latter are codes such as 555.123.100.
    if len(styles) > 1 and (points.any() or commas.any()):
        proven = {stated} if stated else shown()
        if delimiter == "," and not (stated or commas.any()):
            proven = proven | {"point"}
        if len(proven) != 1:
            why = (
                "where the mark may be a decimal or a thousands separator. "
                "Say which mark is the decimal one with suite.decimal=point or comma."
            )
            raise refusal(written, points | commas, why)
        styles = list(proven)
    decimal, group = _MARKS[styles[0]]
    plain = texts.str.replace(f"[{group}]|{_SPACED}|^[+]", "", regex=True)
    plain = plain.str.replace(decimal, ".").str.replace("%", "e-2")
    numbers = plain.astype("float64[pyarrow]").astype(float)
    if np.isinf(numbers).any() and np.isinf(numbers).sum() != plain.str.contains("inf").sum():
        return None
    if plain.str.fullmatch("-?[0-9]+").all():
        padded = plain.str.match("0[0-9]").any() and numbers.nunique() < plain.nunique()
        if padded or numbers.abs().max() >= 2**53:
            return None  # Such as ids, of which some would become one.
    return numbers


def check_not_numbers(written: pd.Series) -> None:
    """One typing error turns a column of amounts into text, and the user must hear of it."""
    usual = max(_fits(_bare(written)).values(), key=pd.Series.sum)
    if MOSTLY <= usual.mean() < 1:
        raise NotPlain(written, ~usual, "numbers")
