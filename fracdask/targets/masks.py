"""Which cells of the targets' grid a mask selects. Its labels decide, where it has any."""

import math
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
from fracdask.targets.concat import contradicting, hemispheres_in, names_cells, same_geometry
from fracdask.targets.coordinates import restored_affine
from fracdask.targets.formats.registry import open_source
from fracdask.targets.hemispheres import by_hemisphere, checked_sides, refuse_other_side
from fracdask.targets.items import items_of
from fracdask.targets.source import Axes, Source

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
                f"targets have {shape}. Give a mask on the targets' own grid, as `to_grid` makes "
                "of a result's map."
            )
        if not values.any():
            raise InputError("The mask selects no target: all its values are zero.")
        return np.flatnonzero(values)


def open_mask(mask: Any, targets: Axes, storage_options: Mapping[str, Any] | None) -> Mask:
    sides = hemispheres_in(targets.geometry)
    if isinstance(mask, dict):
        given = checked_sides(mask, "mask").items()
        opened = {side: [open_source(own, None, (), storage_options)] for side, own in given}
    elif len(sides) < 2:
        if isinstance(mask, list) and mask and isinstance(mask[0], str):
            raise InputError("A mask is true or false for each target, as `names.isin(wanted)` is.")
        source, axes = open_source(mask, None, (), storage_options)
        has_names = any(map(names_cells, axes.coords.values()))  # which then put it in order
        if not has_names and (label := contradicting(axes, targets)):
            raise InputError(
                f"The mask has other values, or another order, of {label!r} than the targets. Give "
                "a mask on their own grid."
            )
        return _read(source, axes, targets.geometry)
    else:
        each = [open_source(item, None, (), storage_options) for item in items_of(mask)]
        opened = by_hemisphere(each)
        if not opened and len(each) == 1 and math.prod(each[0][0].shape) == _vertices(sides):
            return _read(*each[0], targets.geometry)
    if not sides or opened.keys() != sides.keys() or any(len(own) > 1 for own in opened.values()):
        if len(sides) < 2:
            raise InputError("The targets are not two hemispheres. Give them a single mask.")
        raise InputError(
            'Give one mask for each hemisphere, as {"left": ..., "right": ...} (--mask '
            f"left=FILE,right=FILE), or one array for all {_vertices(sides):,} vertices."
        )
    masks = [_of_hemisphere(side, *opened[side][0], sides[side]) for side in sides]
    values = np.concatenate([own.values.ravel() for own in masks])
    locations = tuple(place for own in masks for place in own.locations)
    return Mask(values, ("",), [Labels(len(values), [])], locations)


def _vertices(sides: Mapping[str, Mapping[str, Any]]) -> int:
    return sum(own["size"] for own in sides.values())


def _of_hemisphere(side: str, source: Source, axes: Axes, geometry: Mapping[str, Any]) -> Mask:
    refuse_other_side(side, source, axes)
    size = geometry.get("size", max(source.shape))
    if not math.prod(source.shape) == max(source.shape) == size:
        raise InputError(
            f"The {side} mask has shape {source.shape}. Give one value for each of that "
            f"hemisphere's {size:,} vertices."
        )
    return _read(source, axes, {})


def _read(source: Source, axes: Axes, geometry: Mapping[str, Any]) -> Mask:
    if not same_geometry(axes.geometry or restored_affine(axes), geometry):
        raise InputError(
            "The mask has another affine or surface than the targets, or is of another hemisphere, "
            "so it does not overlay them. Give a mask on their own grid."
        )
    values = in_memory(source.read(tuple(slice(0, size) for size in source.shape), ReadLog()))
    # A mask's own values are never its key.
    labels = [Labels(size, axis_keys(axes, axis)) for axis, size in enumerate(values.shape)]
    dims = axes.dims if axes.table is None else ("", "")
    return Mask(np.nan_to_num(values) != 0, dims, labels, source.locations)
