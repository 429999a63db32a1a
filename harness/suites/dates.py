"""Recognises a column of dates, and refuses one whose day and month could be swapped."""

import re
import warnings

import pandas as pd

from harness.errors import InputError
from harness.suites.delimited import place_of

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_TIME = r"([ t,]+\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d(:?\d\d)?)?)?"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_UNAMBIGUOUS = re.compile(
    rf"([a-z]+,? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_DAY}\.?[ -]{_MONTH},?[ -](\d\d)?\d\d"
    rf"|{_MONTH} {_DAY},? \d{{4}}){_TIME}",
    re.IGNORECASE,
)
_MOSTLY = 0.8


def as_dates(column: pd.Series, texts: list[str], order: str | None) -> pd.Series | None:
    """None if the column's distinct `texts` are not dates."""
    year_last = {text: match for text in texts if (match := _YEAR_LAST.fullmatch(text))}
    others = [text for text in texts if text not in year_last]
    odd = [text for text in others if not _UNAMBIGUOUS.fullmatch(text)]
    if len(odd) > (1 - _MOSTLY) * len(texts):
        return None
    if odd:
        raise _refusal(column, odd[0], "unlike the dates around it. Correct or empty the cell.")
    day_first = _is_day_first(column, year_last, order)
    iso = {text: text for text in others}
    for text, match in year_last.items():
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        if int(month) > 12:
            raise _refusal(column, text, "against the order of day and month in the others.")
        iso[text] = f"{month}/{day}/{match[4]}{match[5] or ''}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        dates = pd.to_datetime(pd.Series(iso), format="mixed", errors="coerce", utc=True)
    if dates.hasnans:
        raise _refusal(column, dates.index[dates.isna()][0], "which is no date. Correct it.")
    return dates.reindex(column).set_axis(column.index).rename(column.name)


def _is_day_first(
    column: pd.Series, year_last: dict[str, re.Match[str]], order: str | None
) -> bool:
    if order:
        return order == "dmy"
    if any(int(match[1]) > 12 for match in year_last.values()):
        return True
    if any(int(match[3]) > 12 for match in year_last.values()):
        return False
    for text, match in year_last.items():
        if int(match[1]) != int(match[3]):
            raise _refusal(column, text, "which reads both ways. Set suite.date_order=dmy or mdy.")
    return False


def _refusal(column: pd.Series, text: str, why: str) -> InputError:
    return InputError(f"{place_of(column, text)}, {why}")
