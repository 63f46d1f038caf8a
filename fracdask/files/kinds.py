"""What a file or folder is: by its first bytes where they tell, and otherwise by its ending."""

import gzip
import io
import os
import re
import zlib
from contextlib import suppress
from enum import StrEnum
from pathlib import PurePosixPath
from typing import IO

from fracdask.errors import InputError, PassingError, StoreError
from fracdask.files import foreign, urls
from fracdask.files.bundles import Bundle
from fracdask.files.location import ZARR_MARKS, Location
from fracdask.files.tables import parquet
from fracdask.files.tables.matlab import HDF5_SIGNATURE
from fracdask.files.unpacking import open_zip


class Kind(StrEnum):
    HDF5 = "HDF5 or NetCDF-4"
    NETCDF3 = "NetCDF-3"
    MATLAB = "MATLAB"
    NPY = ".npy"
    NPZ = ".npz"
    TEXT = "a text table"
    EXCEL = "Excel"
    PARQUET = "Parquet"
    ZARR = "Zarr"


SIGNATURES = {
    rb"MATLAB \d\.\d MAT": Kind.MATLAB,
    rb"CDF[\1\2]": Kind.NETCDF3,
    rb"\x93NUMPY": Kind.NPY,
    rb"PAR1[\0-\x08\x15]": Kind.PARQUET,
}
ENDINGS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5", ".nwb", ".h5ad", ".nc", ".nc4"), Kind.HDF5),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ".dat", ".1d", ".gct", ".bed"), Kind.TEXT),
    **dict.fromkeys(parquet.ENDINGS, Kind.PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm"), Kind.EXCEL),
    ".mat": Kind.MATLAB,
    ".npy": Kind.NPY,
    ".npz": Kind.NPZ,
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
OPENING_BYTES = 2**13
# HDF5's signature may follow a block of the user's own.
HDF5_STARTS = (0, 512, 1024, 2048, 4096)


def kind_of(location: Location) -> Kind:
    """Anything that cannot be found counts as Zarr, whose reader says so."""
    ending, compression = _endings(location.name)
    is_in_zip = location.url.startswith("zip://") and ending not in ENDINGS
    if isinstance(location, Bundle) or is_in_zip:
        return Kind.ZARR
    if not _is_file(location, ending, compression):
        return _of_folder(location, ending)
    start = _opening(location)
    if compression and compression != ".gz" and ENDINGS.get(ending) is Kind.TEXT:
        return Kind.TEXT
    if start.startswith(b"PK\3\4"):
        with location.open() as file:
            return _of_archive(file, location, ending)
    if not start:
        raise InputError(f"{location} is empty. Copy or save it again.")
    if compression == ".gz" and start.startswith(b"\x1f\x8b"):
        start = _gunzipped(start)
        if start.startswith(b"\x1f\x8b") and ending in ENDINGS:  # its reader will say what is wrong
            return ENDINGS[ending]
        kind = _by_signature(start) or _by_ending(location, start, ending)
        if kind not in (Kind.NPY, Kind.TEXT):
            raise InputError(f"{location} is {kind}, but gzipped. Unpack it with gunzip.")
        return kind
    return _by_signature(start) or _by_ending(location, start, ending)


def _opening(location: Location) -> bytes:
    """An open remote file would fetch megabytes ahead."""
    start = location.read("", 0, OPENING_BYTES) if location.has_ranges else None
    if start is not None:
        return start.tobytes()
    with location.open() as file:
        return file.read(OPENING_BYTES)


def _gunzipped(start: bytes) -> bytes:
    with suppress(OSError, EOFError, zlib.error):
        return gzip.GzipFile(fileobj=io.BytesIO(start)).read1(OPENING_BYTES)
    return start


def _endings(file_name: str) -> tuple[str, str]:
    """That of the format, and that of the compression, if any."""
    name = PurePosixPath(file_name.lower())
    if name.suffix in COMPRESSIONS:
        return PurePosixPath(name.stem).suffix, name.suffix
    return name.suffix, ""


def _is_file(location: Location, ending: str, compression: str) -> bool:
    is_named_so = ending in ENDINGS or bool(compression)
    if location.is_local:
        return not os.path.isdir(location.url) and (is_named_so or os.path.exists(location.url))
    if is_named_so and ending not in parquet.ENDINGS:
        return True
    if not location.name or (not is_named_so and ".zarr" in str(location).lower()):
        return False
    if location.protocol in urls.WEB and is_named_so:  # has no folders to list
        return True
    try:
        return location.is_file() and not _has_zarr_marks(location)
    except PassingError:
        raise
    except StoreError:
        return False


def _has_zarr_marks(location: Location) -> bool:
    """A web server gives a page for a folder, as if that were a file."""
    with suppress(StoreError):
        return any(location.read(mark) is not None for mark in ZARR_MARKS)
    return False


def _of_folder(location: Location, ending: str) -> Kind:
    names: list[str] = []
    if location.is_local or (ending != ".zarr" and location.protocol not in urls.WEB):
        with suppress(StoreError):  # Zarr needs no listing
            names = location.names()
    if set(names) & set(ZARR_MARKS):
        return Kind.ZARR
    if ".zmetadata" in names:
        raise InputError(f"{location} holds references in Parquet. Save them as JSON.")
    if ending in parquet.ENDINGS or any(n.endswith(parquet.ENDINGS) or "=" in n for n in names):
        return Kind.PARQUET
    for name in names:
        kind = foreign.by_ending(_endings(name)[0])
        if kind and kind.signature:
            raise foreign.not_read(location / name, kind)
    return Kind.ZARR


def _of_archive(file: IO[bytes], location: Location, ending: str) -> Kind:
    names = open_zip(file, location).namelist()
    if "xl/workbook.xml" in names:
        return Kind.EXCEL
    if all(name.endswith(".npy") for name in names):
        return Kind.NPZ
    if any(name.rpartition("/")[2] in ZARR_MARKS for name in names):
        return Kind.ZARR
    raise foreign.not_read(location, foreign.by_ending(ending) or foreign.ZIP)


def _by_signature(start: bytes) -> Kind | None:
    for signature, kind in SIGNATURES.items():
        if re.match(signature, start):
            return kind
    return Kind.HDF5 if any(start.startswith(HDF5_SIGNATURE, at) for at in HDF5_STARTS) else None


def _by_ending(location: Location, start: bytes, ending: str) -> Kind:
    is_packed = foreign.has_signature(foreign.PACKED, start)
    # R gzips its files without saying so.
    known = foreign.by_signature(_gunzipped(start)) or foreign.by_ending(ending)
    if known or is_packed:
        raise foreign.not_read(location, known or foreign.PACKED)
    kind, is_text = ENDINGS.get(ending), b"\0" not in start
    if is_text and kind in (None, Kind.MATLAB):  # FSL's .mat is text
        return Kind.TEXT
    if kind is None:
        raise InputError(
            f"{location} is in no format that is known here. Convert it to one of: "
            f"{', '.join(Kind)}."
        )
    # Text and MATLAB 4 have no signature, and HDF5's may lie further on.
    if kind in (Kind.TEXT, Kind.MATLAB) or (kind is Kind.HDF5 and not is_text):
        return kind
    raise InputError(
        f"{location} does not begin as a {ending} file does. Check what it is, and give it that "
        "ending."
    )
