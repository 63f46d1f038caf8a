"""Targets in an .npz file."""

from fracdask.files.arrays.npz import Npz
from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.files.tables.variables import choose_variable
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.raw import RawSource
from fracdask.targets.source import Axes, Source


def open_npz(location: Location, variable: str | None) -> tuple[Source, Axes]:
    with location.open() as file:
        arrays = Npz(file, location)
        name = choose_variable(arrays.shapes(), variable, location)
        header = arrays.in_place(name)
        source = (
            RawSource(location, header, Packing()) if header else array_source(arrays.load(name))
        )
    source.locations, source.part = (location,), name
    return source, Axes.plain(len(source.shape))
