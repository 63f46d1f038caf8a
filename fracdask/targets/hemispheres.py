"""Two hemispheres as one set of targets: the left one's vertices, and then the right one's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import first_other_run
from fracdask.numerics.arrays import dense
from fracdask.targets.columns import Columns
from fracdask.targets.formats.surfaces import SIDES, side_in_name, without_side
from fracdask.targets.source import Axes, Box, Coordinate, Source, concatenated

Opened = tuple[Source, Axes]
SPELLING = '{"left": ..., "right": ...} (left=FILE right=FILE)'
DIM = "node"  # numbers the vertices of both


class Surface(NamedTuple):
    source: Source
    axes: Axes
    sample_axis: int | None


class SideBySide(Source):
    """(sample, vertex), of members that have one axis of vertices each."""

    def __init__(self, members: Sequence[Columns]) -> None:
        self.members, sources = members, [member.source for member in members]
        self.starts = np.cumsum([0, *(member.targets for member in members)]).tolist()
        self.shape = (members[0].samples, self.starts[-1])
        self.dtype = np.result_type(*(source.dtype for source in sources))
        self.read_dtype = np.result_type(*(source.read_dtype for source in sources))
        is_by_sample = any(member.slab == member.targets for member in members)
        self.chunks = (
            max(member.source.chunks[member.sample_axis] for member in members),
            self.shape[1] if is_by_sample else max(member.slab for member in members),
        )
        self.locations = tuple(place for source in sources for place in source.locations)
        self.part = ", ".join(dict.fromkeys(source.part for source in sources))
        self.absent_chunks = sum(source.absent_chunks for source in sources)
        self.shipped = any(source.shipped for source in sources)
        self.sequential = any(source.sequential for source in sources)
        self.copies = 1 + max(source.copies for source in sources)

    @property
    def graphs(self) -> list[Any]:
        return [graph for member in self.members for graph in member.source.graphs]

    def read(self, box: Box, log: ReadLog) -> Any:
        [values] = self.read_each([box], log)
        return values

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Any]:
        # One pass over each member, which may be compressed.
        cuts = [[self._within(side, box) for box in boxes] for side in range(len(self.members))]
        readers = [
            map(member.as_matrix, member.source.read_each(list(filter(None, own)), log))
            for member, own in zip(self.members, cuts, strict=True)
        ]
        for wanted in zip(*cuts, strict=True):
            parts = [next(reader) for reader, box in zip(readers, wanted, strict=True) if box]
            yield dense(concatenated(parts, 1)).astype(self.read_dtype, copy=False)

    def _within(self, side: int, box: Box) -> Box:
        """The member's part of the box, which is empty if it has none."""
        member, start = self.members[side], self.starts[side]
        low, high = max(box[1].start - start, 0), min(box[1].stop - start, member.targets)
        if low >= high:
            return ()
        cells = tuple(slice(low, high) if size > 1 else slice(0, 1) for size in member.grid)
        return member.with_samples(cells, box[0])


def checked_sides(given: Mapping[Any, Any], what: str) -> dict[str, Any]:
    """With the left one first."""
    if not given or not set(given) <= set(SIDES):
        raise InputError(
            f"A mapping gives the {what} of each hemisphere, so its keys are 'left' and 'right', "
            f"not {a_few(given) or 'none'}. For a table, give a DataFrame."
        )
    return {side: given[side] for side in SIDES if side in given}


def _side_of(source: Source, axes: Axes) -> str | None:
    if "hemisphere" in axes.geometry:
        return str(axes.geometry["hemisphere"])
    return side_in_name(source.locations[0].name) if source.locations else None


def _name(source: Source) -> str:
    return source.locations[0].name if source.locations else "an item in memory"


def by_hemisphere(opened: Sequence[Opened]) -> dict[str, list[Opened]]:
    """The items of a list by the hemisphere that they say they are, unless they are its runs."""
    said = [_side_of(*item) for item in opened]
    if len(set(said)) == 1:
        return {}
    if None in said:
        known = next(index for index, side in enumerate(said) if side)
        raise InputError(
            f"{_name(opened[known][0])} is of the {said[known]} hemisphere, but "
            f"{_name(opened[said.index(None)][0])} does not say which it is of. Give them as "
            f"{SPELLING}, with a list for the runs of each."
        )
    return {s: [item for item, own in zip(opened, said, strict=True) if own == s] for s in SIDES}


def refuse_other_side(side: str, source: Source, axes: Axes) -> None:
    if (said := _side_of(source, axes)) not in (None, side):
        raise InputError(
            f"{_name(source)} is given as the {side} hemisphere, but its metadata or its name says "
            f"that it is the {said} one. Swap the two, or correct the file."
        )


def side_by_side(sides: Mapping[str, Sequence[Surface]]) -> list[Opened]:
    """One item for each run."""
    if len({len(runs) for runs in sides.values()}) > 1:
        counts = " and ".join(f"{len(runs)} for the {side}" for side, runs in sides.items())
        raise InputError(f"The hemispheres need the same runs, but there are {counts}.")
    names = [[without_side(_name(run.source)) for run in runs] for runs in sides.values()]
    if names[0] != names[-1] and sorted(names[0]) == sorted(names[-1]):
        raise InputError("The hemispheres list their runs in different orders. Use one for both.")
    if (run := first_other_run(names[0], names[-1])) is not None:
        both = " and ".join(_name(runs[run].source) for runs in sides.values())
        raise InputError(f"By their names, {both} are different runs. Give both sides the same.")
    return [_run(dict(zip(sides, run, strict=True))) for run in zip(*sides.values(), strict=True)]


def _run(surfaces: Mapping[str, Surface]) -> Opened:
    members = {side: _columns(side, *surface) for side, surface in surfaces.items()}
    if len({member.samples for member in members.values()}) > 1:
        counts = " and ".join(f"{_name(m.source)} has {m.samples:,}" for m in members.values())
        raise InputError(f"The hemispheres need the same samples, but {counts}.")
    hemispheres = {
        side: {**surfaces[side].axes.geometry, "size": member.targets}
        for side, member in members.items()
    }
    coords = vertex_coordinates(hemispheres)
    dims = [surfaces[side].axes.dims[member.sample_axis] for side, member in members.items()]
    for surface, dim in zip(surfaces.values(), dims, strict=True):
        if (labels := surface.axes.coords.get(dim)) is not None:
            first = coords.setdefault(dims[0], labels._replace(dims=(dims[0],)))
            if not pd.Index(first.values).equals(pd.Index(labels.values)):
                raise InputError(
                    "The hemispheres differ in their sample labels or order. Give both the same."
                )
    geometry = {"surface": True, "hemispheres": hemispheres}
    return SideBySide(list(members.values())), Axes((dims[0], DIM), coords, 0, geometry)


def vertex_coordinates(hemispheres: Mapping[str, Mapping[str, Any]]) -> dict[str, Coordinate]:
    sizes = [own["size"] for own in hemispheres.values()]
    vertices = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    return {
        "hemisphere": Coordinate((DIM,), np.repeat(np.array(list(hemispheres), object), sizes)),
        "vertex": Coordinate((DIM,), vertices),
    }


def _columns(side: str, source: Source, axes: Axes, sample_axis: int | None) -> Columns:
    refuse_other_side(side, source, axes)
    if sample_axis is None and axes.table is None:
        raise InputError(
            f"Name the hemispheres' sample axis with `sample_dim`: one of {axes.dims}."
        )
    columns = Columns(source, sample_axis or 0)
    is_flat = math.prod(columns.grid) == max(columns.grid, default=0)
    if not is_flat or axes.table is not None or "cifti" in axes.geometry:
        raise InputError(
            f"A hemisphere must be a surface or an array of samples and vertices, which "
            f"{_name(source)} with shape {source.shape} is not. If these files are runs, give them "
            "names without lh, rh or hemi-."
        )
    return columns
