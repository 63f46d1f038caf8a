"""The files and stores that a job reads: no output may replace them, and they must not change."""

import io
import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import zarr

from fracdask.errors import StoreError
from fracdask.files.arrays.zarr import location_of, store_location
from fracdask.files.location import Location


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickling visits everything that a lazy array depends on, however it was built."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.locations: dict[str, Location] = {}
        self.arrays: dict[str, zarr.Array] = {}

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is np.ndarray:
            return "values"
        if isinstance(value, zarr.Array) and (location := location_of(value)):
            self.arrays[location.url] = value
        elif hasattr(value, "is_scale"):  # an HDF5 dataset
            location = Location(value.file.filename)
        else:
            location = value if isinstance(value, Location) else store_location(value)
        if location is None:
            return None
        self.locations[location.url] = location
        return "store"


@dataclass(frozen=True)
class Inputs:
    named: Sequence[Location]
    behind_graphs: Sequence[Location]  # read by Dask's own tasks, which fill in what is absent
    absent_chunks: int  # of those
    versions: Sequence[str | None]

    @classmethod
    def of(cls, named: Sequence[Location], lazy: Iterable[Any]) -> "Inputs":
        finder = _Finder()
        for array in lazy:
            with suppress(TypeError, pickle.PicklingError):  # it may hold a lock, say
                finder.dump(array)
        found = list(finder.locations.values())
        absent = sum(map(_absent_chunks, finder.arrays.values()))
        return cls(named, found, absent, [place.version() for place in (*named, *found)])

    def refuse_overlap(self, out: Location) -> None:
        for location in (*self.named, *self.behind_graphs):
            if out.contains(location) or (location in self.named and location.contains(out)):
                raise StoreError(
                    f"`out` ({out}) overlaps the input {location}. Choose another `out`."
                )

    def check_unchanged(self) -> None:
        for location, then in zip((*self.named, *self.behind_graphs), self.versions, strict=True):
            if location.version() != then:
                raise StoreError(
                    f"{location} was changed or removed while the job read it, so the result "
                    "would mix old and new values. Run the job again."
                )


def absent_note(count: int) -> str:
    return (
        f"{count:,} chunks of the targets are not in their store, and were read as its fill value. "
        "That is normal for empty background, but not for a partial copy."
    )


def check_visible(locations: Iterable[Location]) -> None:
    """For a worker, which would otherwise read an array that it cannot see as its fill value."""
    for location in locations:
        metadata = (location.read(name) for name in ("zarr.json", ".zarray", ".zgroup"))
        if not location.is_file() and all(text is None for text in metadata):
            raise StoreError(
                f"A worker cannot see {location}. Put the targets where every worker reaches them "
                "by the same path."
            )


def _absent_chunks(array: zarr.Array) -> int:
    # A server that cannot list its files gives no count.
    with suppress(OSError, ValueError, NotImplementedError):
        if not str(location_of(array)).startswith("http"):
            return max(array.nchunks - array.nchunks_initialized, 0)
    return 0
