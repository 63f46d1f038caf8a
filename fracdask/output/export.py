"""`export`: arrays along `target`, to a file whose ending names its format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import PathLike
from fracdask.docstrings import documented
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import is_path
from fracdask.output import maps
from fracdask.output.chosen import chosen_arrays
from fracdask.output.containers import write_anndata, write_netcdf
from fracdask.output.drafts import check_destination, drafts_of, local_file, sources_of
from fracdask.output.tables import write_table
from fracdask.result.grid import grid_of
from fracdask.result.open import open_result

TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
CONTAINERS = {".nc": write_netcdf, ".h5ad": write_anndata}
ENDINGS = (*maps.ENDINGS, *TABLES, *CONTAINERS)
USAGE = "Give export(result, variable, path), with one name or a list, or export(data_array, path)."


def files_of(path: PathLike, grid: Mapping[str, Any], count: int, are_trials: bool) -> list[Path]:
    """All that an export of this many maps to `path` would write."""
    file = local_file(path)
    if not file.name.lower().endswith(ENDINGS):
        raise InputError(f"{file} must end in one of {', '.join(ENDINGS)}.")
    return (
        maps.image_files(file, grid, count, are_trials)
        if file.name.lower().endswith(maps.ENDINGS)
        else [file]
    )


@documented
def export(
    result: xr.Dataset | xr.DataArray | PathLike,
    variable: str | Sequence[str] | os.PathLike[str] | None = None,
    path: PathLike | None = None,
    *,
    overwrite: bool = False,
    **selection: ArrayLike,
) -> list[Path]:
    """Write arrays along `target` as NIfTI, CIFTI, GIFTI, MGH, NetCDF, h5ad or a table.

    Parameters
    ----------
    result : xarray.Dataset, xarray.DataArray or path
        Any result, or an array that was derived from one, as in `export(array, path)`.
    variable : str or list of str
        Any along `target`, such as "coef" or one that you assigned. One name makes a table with a
        row for each value, and a list one with a row for each target.
    path : str or path
        Its ending chooses the format.
    overwrite : bool, default False
        Replace existing files, unless one is an input.
    **selection
        Labels to keep along a dimension, such as `fraction=0.3`.

    Returns
    -------
    list of pathlib.Path
        The files: one for each hemisphere, and any that name the volumes.

    Examples
    --------
    >>> result = fracdask.fit(X, Y)
    >>> files = fracdask.export(result, ["r2", "coef"], "fit.csv", fraction=1)
    >>> files = fracdask.export(result.coef.sel(regressor=0) - result.coef.sel(regressor=1), "d.nc")
    """
    if isinstance(result, xr.DataArray) and path is None:
        variable, path = None, variable  # type: ignore[assignment]
    if not is_path(path) or not (isinstance(result, xr.Dataset | xr.DataArray) or is_path(result)):
        raise InputError(USAGE)
    assert path is not None
    source = result if isinstance(result, xr.Dataset | xr.DataArray) else open_result(result)
    is_wide = isinstance(variable, list | tuple)
    names: Any = variable if is_wide else [variable]
    if isinstance(source, xr.DataArray):
        if len(names) != 1:
            raise InputError(USAGE)
        source = source if variable is None else source.rename(str(names[0]))
    elif not names or not all(isinstance(name, str) for name in names):
        raise InputError(USAGE)
    elif len(set(names)) < len(names):
        raise InputError(f"List each variable once, not as {a_few(names, 12)}.")
    arrays, grid = chosen_arrays(source, names, selection), grid_of(source)
    count = sum(array.size // array.sizes["target"] for array in arrays)
    are_trials = any("trial" in array.dims for array in arrays)
    files, inputs = files_of(path, grid, count, are_trials), sources_of(source)
    for file in files:
        check_destination(file, overwrite, inputs)
    with drafts_of(files) as drafts:
        name = drafts[0].name
        if name.endswith(maps.ENDINGS):
            maps.write_images(arrays, drafts)
        elif name.endswith(TABLES):
            write_table(
                arrays if "target" in selection else _ranked(arrays, source), drafts[0], is_wide
            )
        else:
            attrs = source.attrs if isinstance(source, xr.Dataset) else {}
            CONTAINERS[name[name.rindex(".") :]](arrays, drafts[0], attrs)
    return files


def _ranked(arrays: list[xr.DataArray], source: xr.Dataset | xr.DataArray) -> list[xr.DataArray]:
    """A contrast's targets, from the smallest p-value."""
    if source.attrs.get("operation") != "contrast" or "p_value" not in getattr(
        source, "data_vars", ()
    ):
        return arrays
    order = np.argsort(source["p_value"].to_numpy(), kind="stable")
    return [array.compute().isel(target=order) for array in arrays]
