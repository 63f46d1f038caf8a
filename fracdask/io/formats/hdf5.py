"""HDF5, which includes NetCDF-4 and MATLAB 7.3."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.extras import require
from fracdask.io.formats.cf import Packing, decoded_coordinates
from fracdask.io.location import Location
from fracdask.io.source import Axes, Box, Coordinate, Source
from fracdask.numerics.arrays import Array
from fracdask.tables.choosing import choose_variable

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


@contextmanager
def hdf5_file(location: Location) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    with (
        location.open() as file,
        h5py.File(location.url if location.is_local else file, "r") as opened,
    ):
        yield opened


class Hdf5Source(Source):
    def __init__(self, location: Location, dataset: Any) -> None:
        self.locations, self.name = (location,), dataset.name
        self.dtype, self.packing = (
            dataset.dtype.newbyteorder("="),
            Packing.from_attributes(dataset.attrs),
        )
        # MATLAB stores its arrays with the axes reversed.
        self.step = -1 if "MATLAB_class" in dataset.attrs else 1
        contiguous = (1,) * dataset.ndim if location.is_local else (1, *dataset.shape[1:])
        self.shape, self.chunks = (
            dataset.shape[:: self.step],
            (dataset.chunks or contiguous)[:: self.step],
        )

    @property
    def read_dtype(self) -> np.dtype:
        return self.packing.decoded_dtype(self.dtype)

    def read(self, box: Box, log: ReadLog) -> Array:
        with hdf5_file(self.locations[0]) as file:
            values = file[self.name][box[:: self.step]].astype(self.dtype, copy=False)
        return self.packing.decode(values.T if self.step < 0 else values)


def open_hdf5(location: Location, file: Any, variable: str | None) -> tuple[Source, Axes]:
    datasets = {}

    def note(name: str, item: Any) -> None:
        if hasattr(item, "dtype") and hasattr(item, "is_scale") and not name.startswith("#"):
            datasets[name] = item

    file.visititems(note)
    labels = {name for item in datasets.values() for name in _listed_coordinates(item)}
    shapes = {
        name: item.shape
        for name, item in datasets.items()
        if item.dtype.kind in "biuf" and item.shape and not item.is_scale and name not in labels
    }
    dataset = datasets[choose_variable(shapes, variable and variable.strip("/"), location)]
    return Hdf5Source(location, dataset), _axes(dataset)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _listed_coordinates(dataset: Any) -> list[str]:
    return _text(dataset.attrs.get("coordinates", "")).split()


def _dims(dataset: Any) -> tuple[str, ...]:
    scales = [dataset] if dataset.is_scale else [dim[0] for dim in dataset.dims if len(dim)]
    names = tuple(scale.name.rpartition("/")[2] for scale in scales)
    return names if len(set(names)) == dataset.ndim else ()


def _axes(dataset: Any) -> Axes:
    dims = _dims(dataset)
    if not dims:
        return Axes.plain(dataset.ndim)
    members = {name: dim[0] for name, dim in zip(dims, dataset.dims, strict=True)}
    members |= {n: dataset.parent[n] for n in _listed_coordinates(dataset) if n in dataset.parent}
    stored = {
        name: Coordinate(
            _dims(member),
            np.asarray((member.asstr() if member.dtype.kind in "OS" else member)[...]),
            dict(member.attrs),
        )
        for name, member in members.items()
        if _dims(member)
        and set(_dims(member)) <= set(dims)
        and not _text(member.attrs.get("NAME", "")).startswith(BARE_DIMENSION)
    }
    return Axes(dims, decoded_coordinates(stored))
