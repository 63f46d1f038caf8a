"""Bring two lists of labels into one form: one side's number or date is often the other's text."""

import numpy as np
import pandas as pd

from fracdask.labels.calendars import (
    by_period,
    has_short_years,
    in_century_of,
    may_be_dates,
    readings,
    stamps,
)
from fracdask.labels.forms import as_text, is_dates

Pair = tuple[pd.Index, pd.Index]
# The numbers that can spell a year, a month (YYYYMM) or a day (YYYYMMDD).
YEARS, MONTHS, DAYS = (1600, 2200), (100001, 299912), (10000101, 29991231)


def comparable(first: pd.Index, second: pd.Index) -> Pair:
    """Both lists in one type. A blank becomes a missing value."""
    found = [_in_one_type(_plain(first), _plain(second))]
    if (may_be_dates(first) or may_be_dates(second)) and not found[0][0].equals(found[0][1]):
        found += [_as_dates(first, second), (_as_days(first), _as_days(second))]
    return max(found, key=_matches)


def _matches(both: Pair) -> int:
    return int(both[0].dropna().unique().isin(both[1]).sum())


def _as_dates(first: pd.Index, second: pd.Index) -> Pair:
    given = first, second
    read = (_plain(own) if (dates := stamps(own)) is None else dates for own in given)
    ours, theirs = _in_one_type(*read)
    if not _kind(ours) == _kind(theirs) == "M":
        return ours, theirs
    ours = in_century_of(ours, theirs) if has_short_years(first) else ours
    theirs = in_century_of(theirs, ours) if has_short_years(second) else theirs
    return by_period(ours, theirs)


def _as_days(labels: pd.Index) -> pd.Index:
    """As text, which can name 30 February. Daily dates of another calendar have no other form."""
    if labels.dtype == object and is_dates(labels):
        days = pd.Index([date.strftime("%Y-%m-%d") for date in labels], dtype=object)
        if days.is_unique and len({date.strftime("%X") for date in labels}) == 1:
            return days
    return _spelling(_plain(labels))


def ignoring_case(first: pd.Index, second: pd.Index) -> Pair:
    """Both in lower case, if more labels then match and none becomes a repeat."""
    if not first.dtype == second.dtype == object or first.isin(second).all():
        return first, second
    folded = first.str.casefold(), second.str.casefold()
    stay_apart = folded[0].nunique() == first.nunique() and folded[1].nunique() == second.nunique()
    return (
        folded if stay_apart and _matches(folded) > _matches((first, second)) else (first, second)
    )


def _kind(labels: pd.Index) -> str:
    return "f" if labels.dtype.kind in "biuf" else labels.dtype.kind


def _plain(labels: pd.Index) -> pd.Index:
    if labels.dtype.kind in "biufmM":
        return labels
    text = pd.Index(as_text(np.asarray(labels, object)), dtype=object)
    stripped = text.str.strip()
    if not stripped.equals(text) and stripped.nunique() == text.nunique():
        text = stripped
    return text.where(text != "", None)


def _in_one_type(first: pd.Index, second: pd.Index) -> Pair:
    order = "fMmO"
    if order.index(_kind(first)) > order.index(_kind(second)):
        return _in_one_type(second, first)[::-1]
    match _kind(first), _kind(second):
        case "f", "f":
            return _numbers(first, second)
        case "f", "M":
            return first, _dates_as_numbers(second, first)
        case "f", "O":
            return _number_and_text(first, second)
        case "M", "M":
            return _dates(first, second)
        case "M", "O":
            return _date_and_text(first, second)
        case "m", "O":
            return _unless_unreadable(first, second, pd.to_timedelta(second, errors="coerce"))
        case "O", "O":
            return _texts(first, second)
    return (first, second) if first.dtype.kind == second.dtype.kind else _spelled(first, second)


def _numbers(first: pd.Index, second: pd.Index) -> Pair:
    if "f" not in (first.dtype.kind, second.dtype.kind):
        return first, second
    # Times such as 3 × 0.1 differ in their last digits by how they were computed and stored.
    dtype = np.float32 if np.float32 in (first.dtype, second.dtype) else np.float64
    return _rounded(first, dtype), _rounded(second, dtype)


def _rounded(labels: pd.Index, dtype: type) -> pd.Index:
    exact = labels.to_numpy(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        near = exact.astype(dtype).astype(np.float64).round(9)
    return pd.Index(np.where(exact == np.round(exact), exact, near))


def _number_and_text(numbers: pd.Index, text: pd.Index) -> Pair:
    parsed = pd.Index(pd.to_numeric(text, errors="coerce"))
    if parsed.isna().sum() == text.isna().sum():
        return _numbers(numbers, parsed)
    if _date_digits(numbers):
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if not dates.hasnans:
            return numbers, _dates_as_numbers(dates, numbers)
    return _spelled(numbers, _spelling(parsed).where(parsed.notna(), text))


def _date_digits(numbers: pd.Index) -> int:
    """4, 6 or 8 if the numbers could be years, months or days, and otherwise 0."""
    for digits, (lowest, highest) in ((4, YEARS), (6, MONTHS), (8, DAYS)):
        if lowest <= numbers.min() and numbers.max() <= highest:
            return digits
    return 0


def _dates_as_numbers(dates: pd.Index, numbers: pd.Index) -> pd.Index:
    digits = _date_digits(numbers)
    if not digits:
        return _spelling(dates)
    months = dates.year * 100 + dates.month
    return {4: dates.year, 6: months, 8: months * 100 + dates.day}[digits]


def _dates(first: pd.Index, second: pd.Index) -> Pair:
    if (first.tz is None) != (second.tz is None):
        return _spelled(first, second)
    if first.tz is not None:
        second = second.tz_convert(first.tz)
    return first, second


def _date_and_text(dates: pd.Index, text: pd.Index) -> Pair:
    """01/02/2024 is read in the one way that gives these dates, and otherwise stays text."""
    read = [_in_zone_of(reading, dates) for reading in readings(text)]
    found = [(reading.notna().sum(), _matches(by_period(reading, dates))) for reading in read]
    if len(set(found)) < len(found):
        return _spelled(dates, text)
    return _unless_unreadable(dates, text, read[found.index(max(found))])


def _in_zone_of(dates: pd.Index, like: pd.Index) -> pd.Index:
    if dates.tz is not None:
        return dates.tz_convert(like.tz)
    return dates.tz_localize(like.tz, ambiguous="NaT", nonexistent="NaT")


def _unless_unreadable(first: pd.Index, text: pd.Index, parsed: pd.Index) -> Pair:
    if parsed.isna().sum() == text.isna().sum():
        return first, parsed
    return _spelled(first, _spelling(parsed).where(parsed.notna(), text))


def _texts(first: pd.Index, second: pd.Index) -> Pair:
    """007 is 7 only where the text itself does not match, so that 1.1 and 1.10 stay apart."""
    if first[:100].isin(second).all() or not str(first[0])[:1].isdigit():
        return first, second
    numbers = [pd.Index(pd.to_numeric(text, errors="coerce")) for text in (first, second)]
    if numbers[0].dtype.kind in "iu" and not numbers[1].hasnans:
        return _numbers(*numbers)
    return first, second


def _spelled(first: pd.Index, second: pd.Index) -> Pair:
    return _spelling(first), _spelling(second)


def _spelling(labels: pd.Index) -> pd.Index:
    text = pd.Index([spelled(label) for label in labels], dtype=object)
    return text.where(labels.notna(), None)


def spelled(label: object) -> str:
    """A label as a message shows it: 7 and not 7.0."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def digits_of(text: pd.Index) -> pd.Index:
    """The number inside each label, as in mouse_07."""
    found = text.astype(str).str.extract(r"(\d{1,15})\D*$", expand=False)
    return pd.Index(pd.to_numeric(found))
