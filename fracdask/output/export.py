"""`export`: one variable of a result, to a file whose ending names its format."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.docstrings import documented
from fracdask.errors import InputError, StoreError, a_few
from fracdask.files.failures import explain
from fracdask.files.location import Location
from fracdask.operations.variables import DESCRIPTIONS
from fracdask.output.maps import write_map
from fracdask.output.tables import write_parquet, write_text
from fracdask.result.open import open_result
from fracdask.store.layout import INPUT_FILES, PRIVATE, ROOT

Writer = Callable[[xr.DataArray, Any, str], None]
WRITERS: dict[tuple[str, ...], Writer] = {
    (".nii", ".nii.gz"): write_map,
    (".csv", ".tsv", ".csv.gz", ".tsv.gz"): write_text,
    (".parquet",): write_parquet,
}


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> Path:
    file = Path(path).expanduser()
    if "://" in os.fspath(path) or not file.parent.is_dir():
        raise InputError(f"Write to a local folder that exists, which {file.name}'s is not.")
    if file.exists() and not overwrite:
        raise StoreError(
            f"{file} exists. Choose another name, or use overwrite=True (--overwrite)."
        )
    return file


def refuse_input(file: str | os.PathLike[str], inputs: Iterable[Location]) -> None:
    for location in inputs:
        if location.contains(Location(file)):
            raise StoreError(
                f"Writing {file} would change the input {location}. Choose another name."
            )


def sources_of(result: xr.Dataset) -> list[Location]:
    """The local files that it was made from, and the parts of its own store."""
    targets, store = str(result.attrs.get("targets")), result.encoding.get("source", "")
    paths = [targets, *targets.split(", "), *json.loads(result.attrs.get(INPUT_FILES, "[]"))]
    paths += [os.path.join(store, str(name)) for name in (ROOT, PRIVATE, *result.variables)]
    return [Location(path) for path in paths if os.path.isabs(path)]


@contextmanager
def written(file: Path) -> Iterator[IO[bytes]]:
    """The file appears only once it is whole."""
    draft = file.with_name(f".{uuid4().hex}.partial")
    try:
        with open(draft, "xb") as opened:
            yield opened
        draft.replace(file)
    except OSError as error:
        raise explain(error, str(file), [], local=True) from None
    finally:
        draft.unlink(missing_ok=True)


def check_export(variable: str, path: str | os.PathLike[str], overwrite: bool) -> Writer:
    """What can be checked before there is a result."""
    if variable not in DESCRIPTIONS:
        raise InputError(f"No result has a variable {variable!r}. Try coef, r2 or best_fraction.")
    file = check_destination(path, overwrite)
    for endings, writer in WRITERS.items():
        if file.name.lower().endswith(endings):
            return writer
    known = ", ".join(ending for endings in WRITERS for ending in endings)
    raise InputError(f"{file} must end in one of {known}.")


@documented
def export(
    result: xr.Dataset | str | os.PathLike[str],
    variable: str,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    **selection: ArrayLike,
) -> None:
    """Write a variable as NIfTI, CIFTI, CSV, TSV or Parquet.

    Parameters
    ----------
    result : xarray.Dataset or path
        Any result.
    variable : str
        One along `target`, such as "coef" or "r2".
    path : str or path
        Its ending chooses the format.
    overwrite : bool, default False
        Replace an existing file, unless it is an input.
    **selection
        Labels to keep along a dimension, such as `fraction=0.3`.

    Examples
    --------
    >>> fracdask.export(fracdask.fit(X, Y), "r2", "r2.csv", fraction=1)
    """
    write = check_export(variable, path, overwrite)
    dataset = result if isinstance(result, xr.Dataset) else open_result(result)
    offered = [
        name
        for name, array in dataset.variables.items()
        if "target" in array.dims and name in DESCRIPTIONS
    ]
    if variable not in offered:
        raise InputError(
            f"This result has no {variable!r} for each target. It has {a_few(offered, 12)}."
        )
    array = _selected(dataset[variable].drop_vars([variable], errors="ignore"), selection)
    file = Path(path).expanduser()
    name = file.name.lower()
    refuse_input(file, sources_of(dataset))
    with written(file) as opened:
        if name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 1, opened) as packed:
                write(array, packed, name)
        else:
            write(array, opened, name)


def _selected(array: xr.DataArray, selection: dict[str, Any]) -> xr.DataArray:
    for dim, wanted in selection.items():
        if dim not in array.dims:
            raise InputError(f"{array.name} has no dimension {dim!r}. It has {a_few(array.dims)}.")
        index, labels = array.get_index(dim), np.atleast_1d(wanted)
        found = (index.astype(str) if labels.dtype.kind == "U" else index).get_indexer_for(labels)
        if (found < 0).any() or not len(found):
            raise InputError(f"{dim} must be among {a_few(index, 25)}, not {a_few(labels)}.")
        array = array.isel({dim: found})
    if not array.size:
        raise InputError("The selection is empty, so there is nothing to export.")
    return array
