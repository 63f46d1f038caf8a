"""Neurodata Without Borders keeps a series as it was acquired, with factors that give its units."""

from typing import Any

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.arrays.stored import StoredArray, StoredGroup
from fracdask.numerics.arrays import Array
from fracdask.targets.source import Box, Source


class ConvertedSource(Source):
    """`factors` holds one number, or one for each channel along the second axis."""

    def __init__(self, stored: Source, factors: Array, offset: float) -> None:
        self.stored, self.factors, self.offset = stored, factors, offset
        self.shape, self.dtype, self.chunks = stored.shape, stored.dtype, stored.chunks
        self.locations, self.shipped = stored.locations, stored.shipped
        self.part, self.absent_chunks = stored.part, stored.absent_chunks
        # An offset may be far larger than the values that it shifts.
        self.read_dtype = np.result_type(stored.read_dtype, np.float64 if offset else np.float32)

    def read(self, box: Box, log: ReadLog) -> Any:
        factors = self.factors.astype(self.read_dtype)
        if len(factors) > 1:
            factors = factors[box[1]].reshape(-1, *(1,) * (len(box) - 2))
        values = self.stored.read(box, log).astype(self.read_dtype)
        values *= factors
        values += self.offset
        return values


def in_units(source: Source, data: StoredArray, series: StoredGroup, file_name: str) -> Source:
    """The source itself, unless it is the data of an NWB series."""
    is_nwb = "neurodata_type" in series.attrs or file_name.lower().endswith(".nwb")
    if not is_nwb or "conversion" not in data.attrs:
        return source
    factors = np.ravel(data.attrs["conversion"]).astype(np.float64)
    offset = float(np.ravel(data.attrs.get("offset", 0))[0])
    if "channel_conversion" in series.arrays:
        factors = factors * np.ravel(series.arrays["channel_conversion"].read())
    if len(factors) != 1 and factors.shape != data.shape[1:2]:
        raise InputError(
            f"{file_name} has {len(factors)} factors in `channel_conversion`, but its data has "
            f"shape {data.shape}. Store the channels along the second axis, as NWB requires."
        )
    return ConvertedSource(source, factors, offset) if offset or (factors != 1).any() else source
