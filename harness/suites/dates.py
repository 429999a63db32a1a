"""Reads a column of text as dates, if all of it has one reading and nothing is lost."""

import warnings

import pandas as pd

from harness.suites.delimited import MOSTLY, NotPlain, refusal

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}",
    r"\d\d?[-/]\d\d?[-/]\d\d",
    r"\d\d\.\d\d\.\d\d",  # With fewer digits, it is a version.
    rf"{_DAY}\.?[ -]{_MONTH},?[ -](?:\d\d)?\d\d",
    rf"{_MONTH} {_DAY},? \d{{4}}",
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_MOMENT = rf"^(?:{_WEEKDAY})?(?P<date>{'|'.join(_DATES)})(?:[ t,]+(?P<time>{_TIME}))?$"
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_HELD_YEARS = (pd.Timestamp.min.year + 1, pd.Timestamp.max.year - 1)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)[tT](\d\d)(\d\d)"


def as_dates(written: pd.Series, order: str | None) -> pd.Series | None:
    spelt = written.str.lower()
    if spelt.str.match(_COMPACT).any():  # ISO 8601 without its marks, as in 20220118T093000.
        spelt = spelt.astype(object).str.replace(_COMPACT, r"\1-\2-\3t\4:\5", regex=True)
        spelt = spelt.str.replace(r"(:\d\d)(\d\d)", r"\1:\2", regex=True)
    dated = spelt.str.match(_MOMENT)
    if dated.mean() < MOSTLY:
        return None
    if not dated.all():
        raise NotPlain(written, ~dated, "dates")
    parts = spelt.str.extract(_MOMENT)
    days = _days(written, parts["date"], order)
    if days is None:
        return None
    codes, times = parts["time"].factorize()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        clock = [f"1970-01-01 {time.upper()}" for time in times]
        since = pd.to_datetime(clock, format="mixed", errors="coerce", utc=True).tz_localize(None)
    moments = days + (since - pd.Timestamp(0))[codes].to_numpy()
    if moments.hasnans:
        raise NotPlain(written, moments.isna(), "dates")
    return moments


def _days(written: pd.Series, dates: pd.Series, order: str | None) -> pd.Series | None:
    """None for years that pandas cannot hold, such as the 9999 that stands for never."""
    codes, uniques = dates.factorize()
    texts = pd.Series(uniques.tolist())
    years = texts.str.extract(r"(\d{4})")[0].dropna().astype(int)
    if not years.between(*_HELD_YEARS).all():
        return None
    words = texts.str.replace(r"(?<=\d)[a-z]+|(?<=[a-z]{3})[a-z]+", "", regex=True)
    words = words.str.replace(r"\W+", " ", regex=True)
    # Only a year that leads with two digits, before a dash or a slash, is met in practice.
    usual = [o for o in _ORDERS if o != "ymd" or texts.str.fullmatch(r"\d\d([-/]\d\d){2}").all()]
    readings = [_parse(words, _ORDERS[each]) for each in ([order] if order else usual)]
    whole = [days.to_numpy()[codes] for days in readings if not days.hasnans]
    if not whole:
        best = max(readings, key=pd.Series.count).isna().to_numpy()[codes]
        raise NotPlain(written, pd.Series(best), "dates")
    for other in whole[1:]:
        if (differs := pd.Series(other != whole[0], written.index)).any():
            why = "which reads in more than one way. Set suite.date_order=dmy, mdy or ymd."
            raise refusal(written, differs, why)
    return pd.Series(whole[0], written.index)


def _parse(words: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    days = pd.Series(pd.NaT, words.index, "datetime64[ns]")
    for each in (*_UNAMBIGUOUS, *formats):
        days = days.fillna(pd.to_datetime(words[days.isna()], format=each, errors="coerce"))
    return days
