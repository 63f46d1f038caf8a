"""Read a design, or another input with a row for each sample, from a local file."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fracdask.design.zarr_file import GROUP_MARKS, open_zarr_design
from fracdask.errors import InputError, a_few
from fracdask.files import npy
from fracdask.files.patterns import is_path, matches
from fracdask.files.tables import matlab, parquet
from fracdask.files.tables.frames import Table, stored_index_keys
from fracdask.files.tables.text import Wanted, read_text, reading
from fracdask.files.tables.variables import choose_variable
from fracdask.labels.keys import column_key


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


def file_and_part(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    path = Path(source).expanduser()
    if ":" not in path.name or path.exists():
        return path, None
    name, _, part = path.name.partition(":")
    return path.with_name(name), part


def each_file(source: Any) -> list[Any]:
    """The files of a pattern, each with the columns that it picks. Anything else is itself."""
    if not is_path(source):
        return [source]
    path, part = file_and_part(source)
    return [found if part is None else f"{found}:{part}" for found in matches(path)]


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
