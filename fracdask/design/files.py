"""Read a design, or another input with a row for each sample, from a local file."""

import os
from pathlib import Path
from typing import IO, Any

import pandas as pd

from fracdask.design.containers import read_hdf5, read_netcdf3, read_zarr
from fracdask.errors import InputError, a_few
from fracdask.files import npy
from fracdask.files.arrays.npz import Npz
from fracdask.files.bundles import located
from fracdask.files.kinds import Kind, kind_of
from fracdask.files.location import Location
from fracdask.files.patterns import each_file, file_and_part, is_path, picks_in, starred
from fracdask.files.tables import excel, matlab, parquet
from fracdask.files.tables.frames import Table, stored_index_keys
from fracdask.files.tables.text import Wanted, read_text, reading
from fracdask.files.tables.variables import choose_variable
from fracdask.labels.keys import column_key

CONTAINERS = {Kind.HDF5: read_hdf5, Kind.NETCDF3: read_netcdf3, Kind.ZARR: read_zarr}


class Runs(list[Any]):
    """Tables or files, as opposed to a list of values."""


def as_runs(source: Any) -> Any:
    """A list of tables as `Runs`, and anything else as it is."""
    if not isinstance(source, list | tuple) or hasattr(source, "_fields"):
        return source
    items = [as_runs(item) for item in source[:1]] + list(source[1:2])
    has_tables = any(
        is_path(item) or isinstance(item, Runs) or len(getattr(item, "shape", ())) == 2
        for item in items
    )
    return Runs(map(as_runs, source)) if has_tables else source


def files_among(*sources: Any) -> list[str]:
    """The local files that these inputs name. A list of labels, or a column's name, names none."""
    found = []
    for source in sources:
        if is_path(source):
            paths = (file_and_part(path)[0] for path in each_file(source))
            found += [str(path.resolve()) for path in paths if os.path.exists(path)]
        elif isinstance(source, Runs):
            found += files_among(*source)
    return found


def read_file(source: str | os.PathLike[str], wanted: Wanted | None = None) -> Any:
    """An array, an xarray object or a `Table`.

    "file:a,b" picks columns of a table, or an array of a file. Without `wanted`, a matrix is.
    """
    if "://" in os.fspath(source):
        raise InputError(
            "Only the targets, their mask and results may be at a URL. Download "
            f"{Location(source)}, or give its values."
        )
    path, part = file_and_part(source)
    with reading(path):
        path.stat()
        location = located(path, None)
        kind = kind_of(location)
        if kind is Kind.EXCEL:
            return _read_excel(path, part, wanted)
        if kind is Kind.PARQUET:
            return _table(parquet.read_frame(location), part, path)
        if kind in CONTAINERS:
            found = CONTAINERS[kind](location, part, wanted)
            return _table(found, part, path) if isinstance(found, pd.DataFrame) else found
        with open(path, "rb") as file:
            if kind is Kind.TEXT:
                return _read_text(file, str(path), part, wanted)
            return _read_array(file, kind, path, part)


def _read_array(file: IO[bytes], kind: Kind, path: Path, part: str | None) -> Any:
    remedy = f'Name one as "{path.name}:NAME"'
    if kind is Kind.MATLAB:
        return matlab.load(file, choose_variable(matlab.shapes_in(file), part, path, remedy))
    if kind is Kind.NPZ:
        arrays = Npz(file, path)
        return arrays.load(choose_variable(arrays.shapes(), part, path, remedy))
    if path.suffix.lower() == ".gz":
        raise InputError(f"{path} is gzipped, so it cannot be mapped. Unpack it with gunzip.")
    return npy.mapped(file, npy.read_header(file))


def _read_excel(path: Path, part: str | None, wanted: Wanted | None) -> Table:
    """The part is "SHEET", "SHEET:a,b" or, of the only sheet, "a,b"."""
    with open(path, "rb") as file, excel.workbook(file, path) as book:
        name, has_columns, columns = (part or "").partition(":")
        if not has_columns and name not in book.sheetnames:
            remedy = f'Name one as "{path.name}:SHEET", or its columns as "{path.name}:SHEET:a,b"'
            name, columns = excel.only_sheet(book, path, remedy), name
        with excel.sheet_as_text(book, name, path) as (text, where):
            return _read_text(text, where, columns or None, wanted)


def _read_text(file: IO[bytes], where: str, part: str | None, wanted: Wanted | None) -> Table:
    wanted = wanted or Wanted()
    if part is not None:
        wanted = wanted._replace(columns=[part, *picks_in(part)], others=False)
    return _table(read_text(file, where, wanted), part, where)


def _table(frame: pd.DataFrame, part: str | None, where: object) -> Table:
    """Where some columns are picked, the others may still hold the key."""
    if part is None:
        return Table(frame, stored_index_keys(frame.index))
    names = [part] if part in frame else starred(picks_in(part), frame.columns)
    if unknown := [name for name in names if name not in frame]:
        raise InputError(
            f"{where} has no column {a_few(unknown)}. It has {a_few(frame.columns, 10)}."
        )
    others = [column_key(name, column) for name, column in frame.items() if name not in names]
    return Table(frame[names], [*stored_index_keys(frame.index), *others], picked=True)
