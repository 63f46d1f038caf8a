"""The order in time of rows whose labels are dates."""

import numpy as np
import pandas as pd

from fracdask.labels.calendars import stamps, whole_periods
from fracdask.labels.keys import Key, Labels, Role
from fracdask.labels.names import folded
from fracdask.numerics.arrays import Array

DATE_FIELDS = (("year", "yr", "yyyy"), ("month", "mon", "mo", "mm"), ("day", "dd"))
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
FIELDS = "year, month"  # the name of a key that was made of such columns


def dates_of(labels: Labels | None) -> pd.Index | None:
    keys = [] if labels is None else labels.keys
    labelling = (key for key in keys if key.role in (Role.LABEL, Role.USED) or key.column == FIELDS)
    found = (stamps(key.values) for key in labelling)
    return next((dates for dates in found if dates is not None and not dates.hasnans), None)


def steps_in_time(dates: pd.Index | None, rows: Array) -> Array:
    """Of one run's rows, from 0. A month or a year that a series lacks still counts."""
    if dates is None or not dates[rows].is_unique:
        return np.arange(len(rows))
    steps = whole_periods(dates[rows])
    return dates[rows].argsort().argsort() if steps is None else steps - steps.min()


def date_in_columns(frame: pd.DataFrame) -> list[Key]:
    """Many series spell a date in two or three columns."""
    named = {folded(name): name for name in frame.columns[:50] if isinstance(name, str)}
    year, month, day = (
        next((named[n] for n in names if n in named), None) for names in DATE_FIELDS
    )
    if year is None or month is None or not frame.columns.is_unique:
        return []
    months = frame[month]
    if months.dtype.kind not in "iuf":
        months = months.map(
            lambda name: pd.Index(MONTHS).get_indexer([folded(str(name))[:3]])[0] + 1
        )
    fields = pd.DataFrame({"year": frame[year], "month": months, "day": frame.get(day, 1)})
    fields = fields.apply(pd.to_numeric, errors="coerce").reset_index(drop=True)
    dates = pd.Index(pd.to_datetime(fields, errors="coerce"))
    return [Key(FIELDS, dates, Role.NOTE)] if dates.is_unique and not dates.hasnans else []
