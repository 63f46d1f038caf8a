"""Targets in a MATLAB file."""

from fracdask.files.location import Location
from fracdask.files.tables import matlab
from fracdask.files.tables.variables import choose_variable
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.hdf5 import open_hdf5
from fracdask.targets.source import Axes, Source


def open_matlab(location: Location, variable: str | None) -> tuple[Source, Axes]:
    with location.open() as file:
        name = choose_variable(matlab.shapes_in(file), variable, location)
        if matlab.is_hdf5_dataset(file, name):
            return open_hdf5(location, name)
        source = array_source(matlab.load(file, name))
    source.locations, source.part = (location,), name
    return source, Axes.plain(len(source.shape))
