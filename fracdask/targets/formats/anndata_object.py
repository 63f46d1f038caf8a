"""An open AnnData, whose matrix is in memory or still in its file."""

from typing import Any

from fracdask.files.location import Location
from fracdask.targets.formats.anndata import anndata_axes, matrix_name
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.hdf5 import open_hdf5
from fracdask.targets.source import Axes, Source


def open_anndata_object(data: Any, variable: str | None) -> tuple[Source, Axes]:
    layers = [name for name in data.layers if name is not None]
    has = {"X": data.X is not None, "raw": data.raw is not None}
    name = matrix_name(variable, layers, has, "The AnnData")
    holder = data.raw if name == "raw" else data
    matrix = holder.X if name in has else data.layers[name.removeprefix("layers/")]
    on_disk = data.isbacked and not data.is_view and name in has
    source = open_hdf5(Location(data.filename), name)[0] if on_disk else array_source(matrix)
    return source, anndata_axes(data.obs, holder.var)
