"""Give `sample` the name and the dates of the input's own axis."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.errors import FracdaskWarning, a_few
from fracdask.labels.calendars import may_be_dates, period_of, readings, stamps
from fracdask.labels.comparison import DAYS, MONTHS, YEARS, comparable
from fracdask.labels.dates import from_json
from fracdask.labels.forms import is_positional
from fracdask.labels.keys import holds_whole_numbers
from fracdask.targets.coordinates import SAMPLE_AXIS

NUMBER_FORMATS = {"%Y": YEARS, "%Y%m": MONTHS, "%Y%m%d": DAYS}


def with_sample_axis(dataset: xr.Dataset, attrs: Mapping[str, Any]) -> xr.Dataset:
    """`attrs` are those of `target`."""
    axis = json.loads(attrs.get(SAMPLE_AXIS, "{}"))
    if (
        "sample" not in dataset.dims
        or not axis
        or axis["dim"] in {*dataset.dims, *dataset.variables}
    ):
        return dataset
    labels = dataset.get_index("sample")
    if is_positional(labels):  # without labels, xarray pairs the samples by position too
        dataset = dataset.drop_vars("sample", errors="ignore")
    elif "dates" in axis and (dates := _as_stamped(labels, pd.Index(from_json(axis["dates"])))):
        exists = pd.notna(np.array(dates, object))
        if not exists.all():
            warnings.warn(
                f"The targets' calendar has no {a_few(labels[~exists])}, so to_grid leaves out "
                "those samples.",
                FracdaskWarning,
                stacklevel=3,
            )
            dataset = dataset.isel(sample=exists)
        kept = pd.Index([date for date in dates if date is not None])
        dataset = dataset.assign_coords(sample=("sample", kept, axis["attrs"]))
    return dataset.rename(sample=axis["dim"])


def _as_stamped(labels: pd.Index, known: pd.Index) -> list[Any]:
    """The labels as the targets would stamp them, or none if that cannot be told."""
    ours, theirs = comparable(labels, known)
    if not theirs.is_unique:
        return []
    found = theirs.get_indexer(ours)
    if (found >= 0).all():
        return list(known[found])
    dates, pattern = _dates(labels, known), stamps(known)
    if dates is None or pattern is None:
        return []
    if isinstance(known, pd.PeriodIndex):
        return list(dates.to_period(known.freq))
    shared = period_of(dates) & period_of(pattern) if len(known) > 1 else set()
    unit = next((unit for unit in "YMD" if unit in shared), "")
    examples = {_season(stamp, unit): stamp for stamp in known}
    return [
        known[place] if place >= 0 else _like(examples, date, unit)
        for place, date in zip(found, dates, strict=True)
    ]


def _dates(labels: pd.Index, known: pd.Index) -> pd.Index | None:
    if holds_whole_numbers(labels) and not labels.hasnans:
        for format, (lowest, highest) in NUMBER_FORMATS.items():
            if lowest <= labels.min() and labels.max() <= highest:
                dates = pd.to_datetime(
                    labels.astype(int).astype(str), format=format, errors="coerce"
                )
                return None if dates.hasnans else dates
    if (dates := stamps(labels)) is not None or not may_be_dates(labels):
        return None if dates is None or dates.hasnans else dates
    # 01/02/2020 is read in the way that agrees best with the targets.
    whole = [dates for dates in readings(labels) if not dates.hasnans]
    shared = [pd.Index.isin(*comparable(dates, known)).sum() for dates in whole]
    return whole[np.argmax(shared)] if whole and shared.count(max(shared)) == 1 else None


def _season(date: Any, unit: str) -> tuple[int, bool]:
    """The middle and the end of a month depend on its length."""
    return (date.month, date.month == 2 and date.year % 4 == 0) if unit == "M" else (0, False)


def _like(examples: Mapping[tuple[int, bool], Any], date: Any, unit: str) -> Any:
    """A known stamp, moved to this date. None if its calendar has no such day."""
    month, is_leap = _season(date, unit)
    some = next(iter(examples.values()))
    example = examples.get((month, is_leap), examples.get((month, not is_leap), some))
    names = ["year", "month", "day", "hour", "minute", "second"][
        : {"Y": 1, "M": 2, "D": 3}.get(unit)
    ]
    fields = {name: getattr(date, name) for name in names if hasattr(example, name)}
    # A month's last day may be earlier than the example's.
    earlier = [{"day": day} for day in range(example.day - 1, 27, -1)] if unit == "M" else []
    for day in [{}, *earlier]:
        try:
            return example.replace(**fields, **day)
        except ValueError:
            continue
    return None
