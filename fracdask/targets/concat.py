"""Several sources, one after another along the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.labels.forms import is_positional
from fracdask.labels.places import lie_apart
from fracdask.targets.coordinates import geometry_of
from fracdask.targets.source import Axes, Box, Coordinate, Source, concatenated

AFFINE_TOLERANCE = 1e-3


class JoinedSource(Source):
    def __init__(self, members: Sequence[Source], axis: int) -> None:
        self.members, self.axis = members, axis
        self.starts = np.cumsum([0, *(member.shape[axis] for member in members)]).tolist()
        self.shape = (*members[0].shape[:axis], self.starts[-1], *members[0].shape[axis + 1 :])
        self.dtype = np.result_type(*{member.dtype for member in members})
        self.read_dtype = np.result_type(*{member.read_dtype for member in members})
        self.chunks = tuple(np.max([member.chunks for member in members], axis=0).tolist())
        self.locations = tuple(place for member in members for place in member.locations)
        self.part = ", ".join(dict.fromkeys(member.part for member in members))
        self.absent_chunks = sum(member.absent_chunks for member in members)
        self.shipped = any(member.shipped for member in members)
        self.copies = 1 + max(member.copies for member in members)
        if all(member.density is not None for member in members):
            self.density = max(member.density or 0 for member in members)

    @property
    def graphs(self) -> list[Any]:
        return [graph for member in self.members for graph in member.graphs]

    def segments(self) -> list[tuple[int, Source]]:
        return list(zip(self.starts, self.members, strict=False))

    def read(self, box: Box, log: ReadLog) -> Any:
        axis, parts = self.axis, []
        for start, member in self.segments():
            low = max(box[axis].start - start, 0)
            high = min(box[axis].stop - start, member.shape[axis])
            if low < high:
                parts.append(member.read((*box[:axis], slice(low, high), *box[axis + 1 :]), log))
        return concatenated(parts, axis)


def hemispheres_in(geometry: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    """The geometry of each hemisphere that it is known to hold."""
    if "hemisphere" in geometry:
        return {geometry["hemisphere"]: geometry}
    return dict(geometry.get("hemispheres", {}))


def same_geometry(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """True also where either is unknown."""
    ours, theirs = hemispheres_in(first), hemispheres_in(second)
    if ours and theirs and ours.keys() != theirs.keys():
        return False
    if "hemispheres" in first and "hemispheres" in second:
        return all(ours[side]["size"] == theirs[side]["size"] for side in ours)
    is_surface = first.get("surface") or second.get("surface")  # whose affine means nothing
    if not is_surface and "affine" in first and "affine" in second:
        return np.allclose(first["affine"], second["affine"], rtol=0, atol=AFFINE_TOLERANCE)
    return not (first and second) or first.get("cifti") == second.get("cifti")


def joined(opened: Sequence[tuple[Source, Axes]], axis: int | None) -> tuple[Source, Axes]:
    first, axes = opened[0]
    names = [str(s.locations[0]) if s.locations else f"item {i}" for i, (s, _) in enumerate(opened)]
    differing: dict[int, str] = {}
    for name, (source, own) in zip(names, opened, strict=True):
        if own.dims != axes.dims:
            raise _other_grid(f"{name} has axes {own.dims}, not {axes.dims}", names[0])
        if not same_geometry(geometry_of(own), geometry_of(axes)):
            raise _other_grid(f"{name} has another affine or surface", names[0])
        if own.units and axes.units and own.units.casefold() != axes.units.casefold():
            raise InputError(
                f"{name} is in {own.units!r}, and {names[0]} in {axes.units!r}. Convert them to "
                "one unit, or correct the attribute `units`."
            )
        for index, (dim, size) in enumerate(zip(axes.dims, first.shape, strict=True)):
            if source.shape[index] != size:
                differing.setdefault(index, f"{name} has shape {source.shape}, not {first.shape}")
            elif not _labels(own, dim, size).equals(_labels(axes, dim, size)):
                problem = f"{name} has other labels, or another order, along {dim!r}"
                differing.setdefault(index, problem)
    if axis is None and not differing:
        raise InputError(
            f"Name the axis along which to join the list with `sample_dim`: one of {axes.dims}."
        )
    axis = min(differing) if axis is None else axis
    if others := [problem for index, problem in differing.items() if index != axis]:
        raise _other_grid(others[0], names[0])

    dim = axes.dims[axis]
    for name, (_, own) in zip(names, opened, strict=True):
        if label := contradicting(axes, own, dim):
            raise _other_grid(f"{name} has other values, or another order, of {label!r}", names[0])
    coords = {name: c for name, c in axes.coords.items() if dim not in c.dims}
    each = [_labels(own, dim, source.shape[axis]) for source, own in opened]
    if not all(map(is_positional, each)):
        attrs = axes.coords[dim].attrs if dim in axes.coords else {}
        coords[dim] = Coordinate((dim,), each[0].append(each[1:]), attrs)
    source = JoinedSource([source for source, _ in opened], axis)
    return source, replace(axes, coords=coords, sample_axis=axis)


def contradicting(first: Axes, second: Axes, skipped: str | None = None) -> str | None:
    """A name or place that differs between them, along axes that have no labels of their own."""
    for name, ours in first.coords.items():
        theirs = second.coords.get(name)
        if theirs is None or skipped in ours.dims or set(ours.dims) != set(theirs.dims):
            continue
        labels = (first.coords[dim].values for dim in ours.dims if dim in first.coords)
        if first.table is not None or not all(is_positional(pd.Index(own)) for own in labels):
            continue
        values = np.transpose(theirs.values, [theirs.dims.index(dim) for dim in ours.dims])
        if lie_apart(name, ours.attrs, ours.values, values):
            return name
        if names_cells(ours) and not np.array_equal(ours.values, values):
            return name
    return None


def names_cells(coordinate: Coordinate) -> bool:
    is_text = coordinate.values.dtype.kind in "OUT" and len(coordinate.dims) == 1
    return is_text and pd.Index(coordinate.values).is_unique


def _other_grid(problem: str, first: str) -> InputError:
    return InputError(
        f"The runs are on different grids: {problem}, compared with {first}. Bring them onto one "
        "grid first."
    )


def _labels(axes: Axes, dim: str, size: int) -> pd.Index:
    return pd.Index(axes.coords[dim].values) if dim in axes.coords else pd.RangeIndex(size)
