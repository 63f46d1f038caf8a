"""Arrays and groups of HDF5, NetCDF and Zarr, described alike so that one set of rules serves."""

import posixpath
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from fracdask.errors import InputError
from fracdask.files.tables.variables import NOT_DATA
from fracdask.labels.forms import text_of

SPARSE_PARTS = (("data", "indices", "indptr"), ("data", "ir", "jc"))
# The attributes by which a coordinate names the array of its cells' edges.
EDGES = ("bounds", "climatology")


class StoredArray(NamedTuple):
    dims: tuple[str | None, ...]  # None for an axis without a name
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: Mapping[str, Any]
    read: Callable[[], Any]

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "SUT"


class StoredGroup(NamedTuple):
    attrs: Mapping[str, Any]
    arrays: Mapping[str, StoredArray]


def listed_coordinates(attrs: Mapping[str, Any]) -> list[str]:
    return text_of(attrs.get("coordinates", "")).split()


def shapes_to_choose_from(groups: Mapping[str, StoredGroup]) -> dict[str, tuple[int, ...]]:
    """The arrays of a tree by path, for `choose_variable`. The root's path is empty."""
    labels: set[str] = set()
    for path, group in groups.items():
        holders = (group.attrs, *(array.attrs for array in group.arrays.values()))
        names = {name for attrs in holders for name in listed_coordinates(attrs)}
        names |= {text_of(attrs[key]) for attrs in holders for key in EDGES if key in attrs}
        labels |= {posixpath.join(place, name) for place in lineage(path) for name in names}
    shapes = {}
    for path, group in groups.items():
        for name, array in group.arrays.items():
            key = posixpath.join(path, name)
            if array.is_text or key in labels or array.dims == (name,):
                shapes[key] = NOT_DATA
            elif array.dtype.kind in "OV":  # each element is a record or a row of its own
                shapes[key] = (*array.shape, 2)
            else:
                shapes[key] = array.shape
    return shapes


def lineage(path: str) -> list[str]:
    """A relative path and those above it, nearest first, down to the empty path."""
    parts = path.split("/") if path else []
    return ["/".join(parts[:length]) for length in range(len(parts), -1, -1)]


def is_sparse_group(names: Container[str]) -> bool:
    return any(all(part in names for part in parts) for parts in SPARSE_PARTS)


def not_an_array(names: Container[str], what: str) -> InputError:
    """For a group with these members."""
    if is_sparse_group(names):
        return InputError(
            f"{what} is a sparse matrix outside an AnnData, which cannot be read in place. Load "
            "it with the library that wrote it and give the matrix, or save it as .h5ad."
        )
    return InputError(f"{what} is a group, not an array. Name an array in it with `variable`.")
