"""Read a design, or another input with a row for each sample, from a local file."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fracdask.design.zarr_file import GROUP_MARKS, open_zarr_design
from fracdask.errors import InputError, a_few
from fracdask.files import npy
from fracdask.files.tables import matlab, parquet
from fracdask.files.tables.frames import Table, stored_index_keys
from fracdask.files.tables.text import Wanted, read_text, reading
from fracdask.files.tables.variables import choose_variable
from fracdask.labels.keys import column_key


def file_and_part(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    path = Path(source).expanduser()
    if ":" not in path.name or path.exists():
        return path, None
    name, _, part = path.name.partition(":")
    return path.with_name(name), part


def files_among(*sources: Any) -> list[str]:
    paths = (source for source in sources if isinstance(source, str | os.PathLike))
    return [str(file_and_part(path)[0].resolve()) for path in paths]


def read_file(source: str | os.PathLike[str], wanted: Wanted | None = None) -> Any:
    """An array or a `Table`. "file:a,b" picks columns of a table, or an array of a file."""
    path, part = file_and_part(source)
    ending, wanted = path.suffix.lower(), wanted or Wanted()
    listed = [name.strip() for name in part.split(",")] if part is not None else []
    if part is not None:
        wanted = wanted._replace(columns=[part, *listed], others=False)
    if any((path / mark).exists() for mark in (*GROUP_MARKS, ".zarray")):
        with reading(path):
            return open_zarr_design(path, part)
    with reading(path), open(path, "rb") as file:
        if ending == ".npy":
            return npy.mapped(file, npy.read_header(file))
        if ending == ".mat":
            remedy = f'Name one as "{path.name}:NAME"'
            return matlab.load(file, choose_variable(matlab.shapes_in(file), part, path, remedy))
        if ending in parquet.ENDINGS:
            frame = parquet.parquet_file(file).read().to_pandas()
        else:
            frame = read_text(file, str(path), wanted)
    if part is None:
        return Table(frame, stored_index_keys(frame.index))
    return _picked(frame, [part] if part in frame else listed, path)


def _picked(frame: pd.DataFrame, names: list[str], path: Path) -> Table:
    """The other columns may still hold the key."""
    if unknown := [name for name in names if name not in frame]:
        raise InputError(
            f"{path} has no column {a_few(unknown)}. It has {a_few(frame.columns, 10)}."
        )
    others = [column_key(name, column) for name, column in frame.items() if name not in names]
    return Table(frame[names], [*stored_index_keys(frame.index), *others], picked=True)
