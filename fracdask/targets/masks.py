"""Which cells of the targets' grid a mask selects. Its labels decide, where it has any."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.engine.tasks import in_memory
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.labels.keys import Labels
from fracdask.labels.rule import Sides, pair
from fracdask.numerics.arrays import Array
from fracdask.targets.axis_labels import axis_keys
from fracdask.targets.concat import same_geometry
from fracdask.targets.formats.registry import open_source
from fracdask.targets.source import Axes

SIDES = Sides(
    "the targets", "the mask", "target", "Or give the mask as a plain array, in the targets' order."
)


class Mask(NamedTuple):
    values: Array
    dims: Sequence[str]
    labels: Sequence[Labels]  # for each axis
    locations: tuple[Location, ...]

    def cells(self, grid: Mapping[str, Labels]) -> Array:
        """The flat positions in the grid, whose axes have these names and labels."""
        own = [axis for axis, size in enumerate(self.values.shape) if size > 1]
        wanted = {dim: labels for dim, labels in grid.items() if labels.size > 1}
        if {self.dims[axis] for axis in own} == set(wanted):
            own = [self.dims.index(dim) for dim in wanted]
        others = [axis for axis in range(self.values.ndim) if axis not in own]
        values = self.values.transpose([*own, *others]).reshape([self.values.shape[a] for a in own])
        if len(own) == len(wanted):
            for position, labels in enumerate(wanted.values()):
                order = pair(labels, self.labels[own[position]], SIDES).order
                values = values if order is None else values.take(order, position)
        if values.shape != tuple(labels.size for labels in wanted.values()):
            shape = tuple(labels.size for labels in grid.values())
            raise InputError(
                f"The mask has shape {self.values.shape}, but without their sample axis the "
                f"targets have {shape}. Give a mask on the targets' own grid."
            )
        if not values.any():
            raise InputError("The mask selects no target: all its values are zero.")
        return np.flatnonzero(values)


def open_mask(mask: Any, targets: Axes, storage_options: Mapping[str, Any] | None) -> Mask:
    source, axes = open_source(mask, None, (), storage_options)
    if not same_geometry(axes.geometry, targets.geometry):
        raise InputError(
            "The mask has another affine or surface than the targets, so it does not overlay "
            "them. Resample it onto their grid."
        )
    values = in_memory(source.read(tuple(slice(0, size) for size in source.shape), ReadLog()))
    # A mask's own values are never its key.
    labels = [Labels(size, axis_keys(axes, axis)) for axis, size in enumerate(values.shape)]
    dims = axes.dims if axes.table is None else ("", "")
    return Mask(np.nan_to_num(values) != 0, dims, labels, source.locations)
