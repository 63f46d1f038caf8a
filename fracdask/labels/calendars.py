"""Dates in any spelling or calendar, as pandas' timestamps."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from fracdask.labels.forms import is_dates

_YEAR, _MONTH = r"[12]\d{3}", r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"\d{4}([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/.])\d\d?\2\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]?{_MONTH}[- ,]*\d\d(?:\d\d)?",
    rf"{_MONTH} \d\d?,? {_YEAR}",
)
_MONTHS = (
    rf"{_YEAR}(?:[-/]|m)(?:0[1-9]|1[0-2])",
    rf"(?:0?[1-9]|1[0-2])[-/]{_YEAR}",
    rf"{_MONTH}[- ](?:\d\d|{_YEAR})",
    rf"{_YEAR}[- ]{_MONTH}",
)
DATE = re.compile(
    rf"(?:{'|'.join(_DAYS)})(?:[T ][\d:.+\-Z ]+(?:[AP]M|UTC)?)?|{'|'.join(_MONTHS)}", re.IGNORECASE
)
# What a key of the columns year and month, or year, month and day, is joined into.
JOINED = re.compile(rf"{_YEAR}(?:_\d\d?){{1,2}}")
# pandas infers the others, and would read Jan-20 as a day.
FORMATS = ("ISO8601", "%b-%y", "%YM%m", "%Y_%m", "%Y_%m_%d", "%d-%b-%y", "%d%b%Y")
DIGITS = {6: "%Y%m", 8: "%Y%m%d"}
# How far apart stamps may lie within their months, as the middles and last working days do.
DAYS_APART = pd.Timedelta(days=3)
# The attribute of times that lie at the ends of their days, months or years.
AT_ENDS = "_at_ends"


def interval_mark(times: np.ndarray, edges: np.ndarray) -> dict[str, int]:
    """Some models stamp January's mean with 1 February, and only CF's bounds show it."""
    if not (is_dates(times) and edges.shape == (*times.shape, 2) and times.ndim == 1):
        return {}
    is_long = pd.Timedelta(edges[0, 1] - edges[0, 0]) >= pd.Timedelta(days=1)
    return {AT_ENDS: 1} if is_long and (times == edges[:, 1]).all() else {}


def holds_dates(labels: Any) -> bool:
    """Of any type, or as text. The first few speak for all."""
    if is_dates(labels):
        return True
    if labels.dtype.kind != "O":
        return False
    texts = [str(label).strip() for label in np.asarray(labels[:20]) if pd.notna(label)]
    return any(texts) and all(DATE.fullmatch(text) for text in texts if text)


def may_be_dates(labels: pd.Index) -> bool:
    return holds_dates(labels) or (len(labels) > 0 and bool(JOINED.fullmatch(str(labels[0]))))


def stamps(labels: pd.Index) -> pd.Index | None:
    """None unless they are dates that can be read in only one way."""
    if labels.dtype.kind == "M":
        return labels
    if isinstance(labels.dtype, pd.PeriodDtype):
        return labels.to_timestamp()
    if is_dates(labels):
        return _from_fields(labels)
    if labels.dtype.kind in "iuf":
        low, high = labels.min(skipna=False), labels.max(skipna=False)
        may_be = 1e7 < low <= high < 3e7 or 1e5 < low <= high < 3e5
        found = readings(labels.astype(np.int64).astype(str)) if may_be else []
    else:
        found = readings(labels) if may_be_dates(labels) else []
    whole = [dates for dates in found if dates.isna().sum() == labels.isna().sum()]
    return whole[0] if len(whole) == 1 else None


def _from_fields(dates: pd.Index) -> pd.Index:
    """A day that only its own calendar has, such as 30 February, stays distinct in its month."""
    months = np.array([(date.year - 1970) * 12 + date.month - 1 for date in dates], "M8[M]")
    days = np.array([date.day - 1 for date in dates])
    last = ((months + np.timedelta64(1, "M")).astype("M8[D]") - months.astype("M8[D]")).astype(
        int
    ) - 1
    units = {"hour": 3600 * 10**6, "minute": 60 * 10**6, "second": 10**6, "microsecond": 1}
    times = [sum(getattr(date, name, 0) * size for name, size in units.items()) for date in dates]
    offsets = np.minimum(days, last) * 86400 * 10**6 + times + np.maximum(days - last, 0)
    return pd.DatetimeIndex(months.astype("M8[us]") + offsets.astype("m8[us]"))


def readings(text: pd.Index) -> list[pd.Index]:
    """Each different way to read the text, with NaT where it fails. 01/02/2024 has two."""
    text = text.str.strip()
    is_zoned = text.str.contains(r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[+-]\d\d:?\d\d)$", na=False).any()

    def parsed(**options: Any) -> pd.Index:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the format that it infers
            dates = pd.to_datetime(text, errors="coerce", utc=True, **options)
        return dates if is_zoned else dates.tz_localize(None)

    if text.dropna().str.isdigit().all() and len(digits := set(text.dropna().str.len())) == 1:
        return [parsed(format=DIGITS.get(digits.pop(), "ISO8601"))]
    for format in FORMATS:
        if (dates := parsed(format=format)).notna().any():
            return [dates]
    month_first, day_first = parsed(dayfirst=False), parsed(dayfirst=True)
    return [month_first] if month_first.equals(day_first) else [month_first, day_first]


def has_short_years(text: pd.Index) -> bool:
    return text.dtype.kind == "O" and not is_dates(text) and not re.search(r"\d{4}", str(text[0]))


def in_century_of(dates: pd.Index, others: pd.Index) -> pd.Index:
    """Jan-50 is 1950 beside dates that hold 1950 and not 2050."""
    years = others.year
    is_late = ~dates.year.isin(years) & (dates.year - 100).isin(years)
    return dates.where(~is_late, dates - pd.DateOffset(years=100))


def period_of(dates: pd.Index) -> set[str]:
    """NumPy's units in each of which the dates have at most one value, at a steady place."""
    values, found = dates.dropna().tz_localize(None).to_numpy(), set()
    for unit, slack in (("D", pd.Timedelta(0)), ("M", DAYS_APART), ("Y", DAYS_APART)):
        starts = values.astype(f"M8[{unit}]")
        if len(starts) and len(np.unique(starts)) == len(starts):
            apart = min(
                np.ptp(values - starts), np.ptp(starts + np.array(1, f"m8[{unit}]") - values)
            )
            found |= {unit} if apart <= slack else set()
    return found


def by_period(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Series with one value a day, a month or a year match by that, wherever they stamp it."""
    if first.isin(second).all() or second.isin(first).all():
        return first, second
    shared = period_of(first) & period_of(second)
    for unit in "YMD":
        if unit in shared and min(len(first), len(second)) > 1:
            starts = (own.tz_localize(None).to_numpy(f"M8[{unit}]") for own in (first, second))
            ours, theirs = (pd.DatetimeIndex(own.astype("M8[s]")) for own in starts)
            return ours, theirs
    return first, second


def whole_periods(dates: pd.Index) -> np.ndarray | None:
    """The number of each month, or of each year, if the dates are such a series."""
    for unit in sorted(period_of(dates) & {"M", "Y"}, reverse=True):
        numbers = dates.tz_localize(None).to_numpy(f"M8[{unit}]").astype(np.int64)
        if len(numbers) > 2 and np.median(np.diff(np.sort(numbers))) == 1:
            return numbers
    return None


def decimal_years(dates: pd.Index) -> np.ndarray:
    days = (dates.tz_localize(None).to_numpy() - np.datetime64("2000-01-01")) / np.timedelta64(
        1, "D"
    )
    return 2000 + days / 365.2425
