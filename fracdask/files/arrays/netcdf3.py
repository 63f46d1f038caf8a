"""NetCDF-3, classic or with 64-bit offsets, which SciPy maps into memory."""

from functools import cache, partial
from typing import IO, Any

import numpy as np

from fracdask.errors import InputError
from fracdask.files.arrays.stored import StoredArray, StoredGroup
from fracdask.files.location import Location
from fracdask.files.unpacking import temporary_copy
from fracdask.labels.forms import text_of


def mapped_group(location: Location) -> StoredGroup:
    """No value is read. A remote file is first copied to the temporary folder."""
    with location.open() as file:
        if location.is_local:
            return _group(file, location)
        with temporary_copy(file, location.size() or 0, location) as copy:
            return _group(copy, location)


@cache
def _reader() -> Any:
    from scipy.io import netcdf_file

    class Mapped(netcdf_file):  # type: ignore[misc]
        def __del__(self) -> None:
            """The map lasts as long as its arrays. SciPy would warn of those on closing it."""

    return Mapped


def _group(file: IO[bytes], location: Location) -> StoredGroup:
    try:
        opened = _reader()(file, mmap=True)
    except (ValueError, IndexError, KeyError, TypeError) as error:
        raise InputError(
            f"{location} is NetCDF-3, but SciPy cannot match its header to its contents ({error}). "
            "Check that it is complete and, if so, convert it with `nccopy -k nc4`."
        ) from None
    # SciPy keeps a file's and a variable's attributes as those of its own objects.
    arrays = {
        _name(name): StoredArray(
            tuple(map(_name, own.dimensions)),
            own.shape,
            own.data.dtype,
            dict(vars(own)),
            partial(np.asarray, own.data),
        )
        for name, own in opened.variables.items()
    }
    return StoredGroup({"coordinates": getattr(opened, "coordinates", "")}, arrays)


def _name(as_latin1: str) -> str:
    """NetCDF's names are UTF-8."""
    return text_of(as_latin1.encode("latin1"))
