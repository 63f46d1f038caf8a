"""Find the stores that a job's inputs read, so that `out` never replaces one of them."""

import io
import pickle
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from fracdask.errors import StoreError
from fracdask.io.formats.zarr import store_location
from fracdask.io.location import Location


class _StoreFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickling visits everything that a lazy array depends on, however it was built."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.found: list[Location] = []

    def persistent_id(self, value: Any) -> str | None:
        location = value if isinstance(value, Location) else store_location(value)
        if location is not None:
            self.found.append(location)
            return "store"
        is_values = type(value) is np.ndarray
        return "values" if is_values else None


def refuse_overlap(out: Location, named: Iterable[Location], lazy: Any) -> None:
    """`named` are the inputs' own paths; `lazy` is searched for the stores that it reads."""
    for location in named:
        if out.contains(location) or location.contains(out):
            raise _overlap(out, location)
    finder = _StoreFinder()
    with suppress(TypeError, pickle.PicklingError):  # such as an open HDF5 file
        finder.dump(lazy)
    for location in finder.found:
        if out.contains(location):
            raise _overlap(out, location)


def _overlap(out: Location, location: Location) -> StoreError:
    return StoreError(f"`out` ({out}) overlaps the input {location}. Choose another `out`.")
