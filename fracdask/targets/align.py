"""Opened targets, and how they line up with a design."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fracdask.design.rows import DESIGN, Companion, Rows
from fracdask.design.runs import run_codes
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.labels.keys import Key, Labels, Role, SampleId, id_names
from fracdask.labels.links import NEAR_MATCH, Link, Strength, links_between
from fracdask.labels.names import own_name, says_id
from fracdask.labels.rule import NAME_THE_KEY, POSITION, Pairing, Sides, pair, refuse_doubt
from fracdask.numerics.arrays import Array
from fracdask.targets.axis_labels import axis_labels
from fracdask.targets.columns import Columns
from fracdask.targets.concat import joined
from fracdask.targets.coordinates import target_coordinates
from fracdask.targets.masks import Mask
from fracdask.targets.source import Axes, Coordinate, Source

TARGETS = "the targets"
DOUBT_REMEDY = (
    "If it labels the samples, name it with `sample_id`. If it is to be fitted, name the real key "
    "with `sample_id`, or pair the rows by position with sample_id=False."
)


class Aligned(NamedTuple):
    columns: Columns
    coords: dict[str, Coordinate]  # along `target`
    zscore_runs: Array | None  # each sample's run, if each run is standardised
    attrs: dict[str, Any]  # the identity of the targets, and how they were matched
    companions: Sequence[Companion] = ()  # their labels, if only position ties them to the design

    @property
    def items(self) -> Array:
        """For each of the design's rows, the number of the list item that holds its sample."""
        return _item_of_each_row(self.columns)

    @property
    def run_of(self) -> Array:
        """Each sample's run, as far as the targets tell."""
        return self.items if self.zscore_runs is None else self.zscore_runs


@dataclass(frozen=True)
class Targets:
    """What `open_targets` returns. It holds no values that can stay in their store."""

    source: Source
    axes: Axes
    sample_dim: str | int | None = None
    mask: Mask | None = None
    zscore_runs: Any = None
    sample_id: SampleId = None
    parts: Sequence[tuple[Source, Axes]] = ()  # the items of a list
    is_list: bool = False  # even of one item

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise InputError(f"The targets must be real numbers, not values of type {self.dtype}.")
        if not self.shape or not math.prod(self.shape):
            raise InputError(
                f"The targets are empty or a single number: their shape is {self.shape}."
            )
        self.named_sample_axis()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __repr__(self) -> str:
        return f"<Targets ({self._sizes}) {self.dtype} from {self.origin}>"

    @property
    def _sizes(self) -> str:
        sizes = zip(self.axes.dims, self.shape, strict=True)
        return ", ".join(f"{dim}: {size}" for dim, size in sizes)

    @property
    def locations(self) -> tuple[Location, ...]:
        return self.source.locations + (() if self.mask is None else self.mask.locations)

    @property
    def are_files(self) -> bool:
        """Whether paths say which targets these are, whatever their values."""
        return all(source.locations for source, _ in self._items)

    @property
    def origin(self) -> str:
        return ", ".join(map(str, self.source.locations)) or "memory"

    def labels(self, axis: int) -> Labels:
        is_joined = self.parts and axis == self.axes.sample_axis
        parts = self.parts if is_joined else self._items[:1]
        return axis_labels(self.source, parts, axis)

    def named_sample_axis(self) -> int | None:
        """The sample axis, if it is known without the design."""
        dims, wanted = self.axes.dims, self.sample_dim
        if wanted is None:
            return dims.index("sample") if "sample" in dims else self.axes.sample_axis
        if wanted in dims:
            return dims.index(wanted)
        if isinstance(wanted, int | np.integer) and -len(dims) <= wanted < len(dims):
            return int(wanted) % len(dims)
        raise InputError(f"sample_dim is {wanted!r}, but the targets' axes are ({self._sizes}).")

    def align(self, rows: Rows) -> Aligned:
        """Put the samples in the design's order, and flatten the other axes.

        `rows` learns which of the design's columns are its key.
        """
        runs = None
        if self.zscore_runs is not None and self.zscore_runs is not True:
            runs = rows.vector(self.zscore_runs, "runs", are_labels=True)
        targets = self._with_header_of(rows.labels)
        axis = targets._sample_axis(rows.labels)
        targets = targets._with_samples_along(axis, rows.labels)
        own = targets.labels(axis).declared(self.sample_id, TARGETS)
        pairing = targets._pair(axis, own, rows)
        if axis == 0 and self.axes.table is not None:
            declared = [n for n in self.axes.table.names if str(n) in id_names(self.sample_id)]
            targets = targets._reopened(hide=[*pairing.key_columns[1], *declared])
        columns = Columns(targets.source, axis, pairing.order, targets._cells(axis))
        if self.zscore_runs is True:
            runs = _item_of_each_row(columns) if rows.runs is None else rows.runs
        runs = None if runs is None else run_codes(runs, rows.labels.size)
        attrs = {
            "targets": self.origin,
            "variable": self.source.part.strip("/"),
            "targets_shape": list(targets.shape),
            "targets_dtype": targets.dtype.name,
            "sample_dim": self.axes.dims[axis],
            "matched_by": pairing.name,
            "mask": int(self.mask is not None),
            "zscore_runs": 0 if runs is None else digest(runs),
        }
        if totals := [total for _, axes in targets._items for total in axes.totals]:
            attrs["totals_left_out"] = ", ".join(totals)
        labels = Labels(columns.samples, own.keys)
        companions = [Companion("targets", labels)] if pairing.name == POSITION else []
        coords = target_coordinates(targets.axes, columns)
        return Aligned(columns, coords, runs, attrs, companions)

    def _pair(self, axis: int, own: Labels, rows: Rows) -> Pairing:
        design = rows.labels
        is_header = self.axes.table is not None and axis == 1
        hint = " List a table's other columns in `annotations`." if is_header else ""
        pairing = pair(design, own, Sides(DESIGN, TARGETS, remedy=NAME_THE_KEY + hint))
        if pairing.order is None and own.size != design.size:
            if design.size in self.shape:
                hint = " If they lie along another axis, name it with `sample_dim`."
            raise InputError(
                f"The design has {design.size} samples, but the targets ({self._sizes}) have "
                f"{own.size}. Give both the same samples.{hint}"
            )
        if design.sample_id is not False and own.sample_id is not False:
            refuse_doubt(design, pairing, 0, DESIGN, DOUBT_REMEDY)
            if design.sample_id is None or pairing.name == POSITION:
                refuse_doubt(own, pairing, 1, TARGETS, DOUBT_REMEDY)
            rows.check_companions(own, TARGETS, pairing.order)
        rows.learn(pairing.key_columns[0])
        return pairing

    def _sample_axis(self, design: Labels) -> int:
        if (named := self.named_sample_axis()) is not None:
            return named
        every = range(len(self.shape))
        if names := set(id_names(self.sample_id)):
            holding = [axis for axis in every if names <= set(map(str, self.labels(axis).names))]
            if len(holding) == 1:
                return holding[0]
        by_length = [axis for axis in every if self.shape[axis] == design.size]
        links = {axis: self._links(axis, design) for axis in every}
        by_label = [axis for axis in every if links[axis]]
        exact = [axis for axis in by_length if any(k.order is not None for k in links[axis])]
        candidates = exact or [axis for axis in by_length if axis in by_label] or by_length
        # Text that matches is no coincidence, as a length or a run of numbers may be.
        by_text = [axis for axis in every if any(not k.first.is_number for k in links[axis])]
        if by_text or not candidates:
            telling = by_text or by_label
            candidates = [axis for axis in telling if axis in by_length] or telling
        if not candidates:
            raise InputError(
                f"The design has {design.size} samples, but no axis of the targets "
                f"({self._sizes}) has that length. Give both the same samples."
            )
        if len(candidates) > 1:
            names_of_axes = a_few(self.axes.dims[axis] for axis in candidates)
            raise InputError(
                f"Any of the axes {names_of_axes} could be the samples. Name one with `sample_dim`."
            )
        return candidates[0]

    def _links(self, axis: int, design: Labels) -> list[Link]:
        # An axis of a million genes is not searched for eight samples.
        if not (design.keys or design.data) or self.shape[axis] > 100 * design.size:
            return []
        links = links_between(design, self.labels(axis))
        telling = [link for link in links if not any(key.only_counts for key in link.keys)]
        return [link for link in telling if link.overlap > 0]

    @property
    def _items(self) -> Sequence[tuple[Source, Axes]]:
        return self.parts or [(self.source, self.axes)]

    def _of_items(self, items: Sequence[tuple[Source, Axes]]) -> "Targets":
        source, axes = joined(items, self.axes.sample_axis) if self.parts else items[0]
        return replace(self, source=source, axes=axes, parts=items if self.parts else ())

    def _reopened(self, hide: Collection[Any] = (), show: Collection[Any] = ()) -> "Targets":
        """Tables, with other columns set aside as annotations."""
        if not hide and not show:
            return self
        items = []
        for source, axes in self._items:
            if axes.table is not None:
                hidden = [name for name in [*axes.row_notes, *hide] if name not in show]
                source, axes = axes.table.opened(hidden)
            items.append((source, axes))
        return self._of_items(items)

    def _with_samples_along(self, axis: int, design: Labels) -> "Targets":
        """What was set aside for its name is a measurement, unless the rows are the targets."""
        table = self.axes.table
        if table is None:
            return self
        if axis == 0:
            shown = [name for name in table.suspects if own_name(name) and not says_id(name)]
        else:
            samples = () if design.index is None else design.index
            shown = [name for name in table.suspects if name in samples]
        return self._reopened(show=shown)

    def _with_header_of(self, design: Labels) -> "Targets":
        """A first row of numbers that holds the design's labels is a header."""
        table = self.axes.table
        if table is None or not table.lacks_header or self.parts or self.shape[0] == design.size:
            return self
        header = Labels(self.shape[1], [Key(None, table.first_row(), Role.LABEL)])
        is_header = header.keys[0].is_whole and any(
            link.overlap >= NEAR_MATCH and link.strength > Strength.ROW_NUMBERS
            for link in links_between(design, header)
        )
        return self._of_items([table.with_header().opened()]) if is_header else self

    def _cells(self, sample_axis: int) -> Array | None:
        if self.mask is None:
            return None
        grid = {
            dim: Labels(self.shape[axis], self.labels(axis).keys)
            for axis, dim in enumerate(self.axes.dims)
            if axis != sample_axis
        }
        return self.mask.cells(grid)


def _item_of_each_row(columns: Columns) -> Array:
    starts = [start for start, _ in columns.source.segments()]
    items = np.searchsorted(starts, np.arange(columns.samples), "right")
    return items if columns.rows is None else items[columns.rows]
