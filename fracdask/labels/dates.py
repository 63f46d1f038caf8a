"""Dates that Zarr and JSON have no type for, as plain values and a note of what they were."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.extras import require
from fracdask.labels.forms import is_dates

KIND = "label_type"  # the attribute that holds the note
HELD_AS_OBJECTS = (pd.Timestamp, pd.Period)  # by xarray, in a coordinate that is no index
EPOCH = "microseconds since 1970-01-01"


def plain(labels: Any) -> tuple[np.ndarray, str]:
    """The values, and "" or what `restored` needs to give them back."""
    if labels.dtype == object and labels.ndim == 1 and isinstance(labels[0], HELD_AS_OBJECTS):
        labels = pd.Index(list(labels))
    dtype = labels.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        index = pd.DatetimeIndex(labels)
        fixed = isinstance(index.tz, datetime.timezone) or not str(index.tz)[0].isalpha()
        offset = index.tz.utcoffset(None) if fixed or "(" in str(index.tz) else None
        zone = index.tz if offset is None else datetime.timezone(offset)
        return index.tz_convert(None).to_numpy(), f"zone {index.unit} {zone}"
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex(labels).asi8, f"period {dtype}"
    values = np.asarray(labels)
    if values.dtype.kind in "mM":
        return values, f"numpy {values.dtype.name}"
    if not is_dates(values):
        return values, ""
    if type(first := values.flat[0]) is datetime.date:
        return values.astype("datetime64[s]"), "date"
    return require("cftime", "hdf5").date2num(values, EPOCH), f"calendar {first.calendar}"


def restored(values: np.ndarray, note: str) -> Any:
    match note.split(" ", 2):
        case ["zone", unit, zone]:
            return pd.DatetimeIndex(values, tz="UTC").as_unit(unit).tz_convert(zone)
        case ["period", dtype]:
            return pd.PeriodIndex.from_ordinals(values, freq=pd.PeriodDtype(dtype).freq)
        case ["numpy", dtype]:
            return values.astype(dtype)
        case ["date"]:
            return values.astype("datetime64[D]").astype(object)
        case ["calendar", calendar]:
            return require("cftime", "hdf5").num2date(values, EPOCH, calendar)
    return values


def with_plain_labels(frame: xr.Dataset) -> xr.Dataset:
    changed = {}
    for name, coordinate in frame.coords.items():
        if coordinate.dtype.kind in "biuf":
            continue
        values, note = plain(frame.indexes.get(name, coordinate.data))
        if note:
            changed[name] = (coordinate.dims, values, {**coordinate.attrs, KIND: note})
    return frame.assign_coords(changed)


def with_restored_labels(result: xr.Dataset) -> xr.Dataset:
    changed = {}
    for name, coordinate in result.coords.items():
        attrs = dict(coordinate.attrs)
        if note := attrs.pop(KIND, None):
            changed[name] = (coordinate.dims, restored(coordinate.to_numpy(), note), attrs)
        elif coordinate.dtype.kind == "T" and (name == "target" or "target" not in coordinate.dims):
            # As in memory. Dask cannot index with NumPy's own strings, as `idxmax` does.
            changed[name] = (coordinate.dims, coordinate.to_numpy().astype(object), attrs)
    return result.assign_coords(changed)


def as_json(labels: Any) -> dict[str, Any]:
    values, note = plain(labels)
    return {"dtype": values.dtype.str, "text": values.astype(str).tolist(), KIND: note}


def from_json(labels: dict[str, Any]) -> Any:
    text, dtype = np.array(labels["text"]), np.dtype(labels["dtype"])
    if dtype.kind == "m":
        values = pd.to_timedelta(text).to_numpy()
    else:
        values = text == "True" if dtype.kind == "b" else text.astype(dtype)
    return restored(values, labels.get(KIND, ""))
