"""Open variables and groups of the netCDF4 library, which may have no file that we can read."""

import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.files.arrays.packed import Packing
from fracdask.files.arrays.stored import StoredArray, StoredGroup, shapes_to_choose_from
from fracdask.files.tables.variables import choose_variable
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.cf import stored_axes
from fracdask.targets.source import Axes, Source


def open_netcdf_group(group: Any, variable: str | None) -> tuple[Source, Axes]:
    shapes = shapes_to_choose_from(dict(_groups_below(group, "")))
    name = choose_variable(shapes, variable and variable.strip("/"), "The NetCDF dataset")
    return open_netcdf_variable(group[name])


def open_netcdf_variable(variable: Any) -> tuple[Source, Axes]:
    """The values are read at once, because the library must not be used from several threads."""
    if not hasattr(variable, "group"):
        raise InputError(
            f"This {type(variable).__module__} variable does not lead to its labels. Give the path "
            "of its file with `variable`, or open the file with xarray."
        )
    groups, group = [], variable.group()
    while group is not None:
        groups.append(_stored_group(group))
        group = group.parent
    array = _stored_array(variable)
    packing = Packing.from_attributes(array.attrs, array.dtype, netcdf=True)
    return array_source(array.read(), packing), stored_axes(array, groups)


def _groups_below(group: Any, path: str) -> Iterator[tuple[str, StoredGroup]]:
    yield path, _stored_group(group)
    for name, child in group.groups.items():
        yield from _groups_below(child, posixpath.join(path, name))


def _stored_group(group: Any) -> StoredGroup:
    arrays = {name: _stored_array(variable) for name, variable in group.variables.items()}
    return StoredGroup(_attributes(group), arrays)


def _stored_array(variable: Any) -> StoredArray:
    read = partial(_as_stored, variable)
    dtype = np.dtype(variable.dtype)
    return StoredArray(variable.dimensions, variable.shape, dtype, _attributes(variable), read)


def _attributes(item: Any) -> dict[str, Any]:
    return {name: item.getncattr(name) for name in item.ncattrs()}


def _as_stored(variable: Any) -> Any:
    """Undecoded, so that the same rules apply as to a path. The user's settings are put back."""
    mask, scale, to_text = variable.mask, variable.scale, variable.chartostring
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    try:
        return variable[...]
    finally:
        variable.set_auto_mask(mask)
        variable.set_auto_scale(scale)
        variable.set_auto_chartostring(to_text)
