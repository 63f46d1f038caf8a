"""Opened targets, and how they line up with a design."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, get_args

import numpy as np
import pandas as pd

from fracdask.design.left_out import counted
from fracdask.design.matrices import labelled_vector, only_column
from fracdask.design.rows import Companion, Rows, rows_of
from fracdask.design.runs import run_codes
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.files.patterns import RunFile
from fracdask.labels.calendars import AT_ENDS
from fracdask.labels.keys import Key, Labels, Role, SampleId, id_names
from fracdask.labels.links import NEAR_MATCH, Link, Strength, links_between
from fracdask.labels.names import own_name, says_id
from fracdask.labels.rule import POSITION
from fracdask.numerics.arrays import Array
from fracdask.options import Join, Transform, checked_choice, checked_whole
from fracdask.targets.axis_labels import axis_labels
from fracdask.targets.columns import Columns
from fracdask.targets.concat import joined
from fracdask.targets.coordinates import target_coordinates
from fracdask.targets.logarithms import Pass, empty_sample, logged, uncounted
from fracdask.targets.masks import Mask
from fracdask.targets.partners import TARGETS, TargetRows, find_partners
from fracdask.targets.repeats import Conditions
from fracdask.targets.some_samples import some_samples
from fracdask.targets.source import Axes, Coordinate, Source
from fracdask.targets.timing import warn_of_other_tr


class Aligned(NamedTuple):
    columns: Columns
    coords: dict[str, Coordinate]  # along `target`
    zscore_runs: Array | None  # each sample's run, if each run is standardised
    attrs: dict[str, Any]  # the identity of the targets, and how they were matched
    items: Array  # for each of the design's rows, left out or not, the list item with its sample
    samples: Array  # for each row in use, its sample's number in the targets as they were given
    labels: Labels  # of those
    companions: Sequence[Companion] = ()  # their labels, if only position ties them to the design
    averaging: Any = (
        None  # (row, sample), if the design's rows go with means of the columns' samples
    )

    @property
    def mixes_samples(self) -> bool:
        """Whether a block must be whole before its values are known."""
        return self.zscore_runs is not None or self.averaging is not None

    def coordinate(self, name: str, what: str) -> Array:
        """One of the targets' own along the samples, for each row in use."""
        keys = {} if self.averaging is not None else {key.column: key for key in self.labels.keys}
        if name not in keys:
            raise InputError(
                f"For {what}, {name!r} is neither a file nor a column of the formula's table, nor "
                "a coordinate of the targets."
            )
        return np.asarray(keys[name].values[self.samples])

    def runs_beside(self, rows: Rows) -> Array:
        """The run of each row in use: by the design, or else as far as the targets tell."""
        if rows.known_runs is not None:
            return run_codes(rows.in_use(rows.known_runs), len(rows.kept))
        if self.zscore_runs is not None and self.averaging is None:
            return self.zscore_runs
        return rows.in_use(self.items)

    def count_totals(self, run: Pass, weights: Array) -> None:
        """Make the pass over the targets that counts per million need."""
        for start, member in uncounted(self.columns.source):
            member.count(run)
            if self.averaging is None:  # a sample of weight 0 counts nowhere
                is_spare = weights[np.argsort(self.samples)][start:][: len(member.totals)] == 0
                member.totals[is_spare & (member.totals == 0)] = 1
            if not member.totals.all():
                sample = np.sort(self.samples)[start + np.argmin(member.totals)]
                index = self.labels.index
                name = f"{sample} (counting from 0)" if index is None else a_few([index[sample]])
                raise empty_sample(f"Sample {name}")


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
    transform: str | None = None
    skip: int = 0
    average: Any = None

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise InputError(f"The targets must be real numbers, not values of type {self.dtype}.")
        if not self.shape or not math.prod(self.shape):
            raise InputError(
                f"The targets are empty or a single number: their shape is {self.shape}."
            )
        if self.transform is not None:
            checked_choice(self.transform, "transform", *get_args(Transform))
        checked_whole(self.skip, "skip", 0)
        self.named_sample_axis()

    def __getitem__(self, _: object) -> NoReturn:
        raise InputError(
            "Opened targets cannot be sliced. Leave out each run's first samples with `skip`, "
            'others with join="inner" or a `sample_weight` of 0, and targets with `mask`.'
        )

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

    def align(self, rows: Rows, join: str = "exact") -> Aligned:
        """Put the samples in the design's order, and flatten the other axes.

        `rows` learns which of the design's columns are its key, and which rows are left out.
        """
        if self.average is not None:
            return self._averaged(rows, join)
        runs = None
        if self.zscore_runs is not None and self.zscore_runs is not True:
            runs = rows.vector(self.zscore_runs, "runs", are_labels=True)
        targets = self._with_header_of(rows.labels)
        may_differ = checked_choice(join, "join", *get_args(Join)) == "inner" or bool(rows.left_out)
        axis = targets._sample_axis(rows.labels, may_differ)
        targets = targets._with_samples_along(axis, rows.labels)
        own = targets._rows(axis, rows.labels)
        targets._refuse_ends_of_intervals(axis, rows)
        pairing, partners, spare = find_partners(rows, own, join)
        if rows.tr is not None:
            warn_of_other_tr(rows.tr, self.source.locations, None)
        if axis == 0 and self.axes.table is not None:
            declared = [n for n in self.axes.table.names if str(n) in id_names(self.sample_id)]
            targets = targets._reopened(hide=[*pairing.key_columns[1], *declared])
        samples = rows.in_use(partners)
        columns = targets._columns(axis, samples)
        # A row without a sample goes with its neighbour.
        items = pd.Series(own.items[partners]).where(partners >= 0).bfill().ffill().to_numpy(int)
        if self.zscore_runs is True:
            runs = items if rows.runs is None else rows.runs
        runs = None if runs is None else run_codes(rows.in_use(runs), len(samples))
        if "skipped" in rows.left_out:
            spare["skipped"] = np.append(spare["skipped"], partners[rows.left_out["skipped"]])
        attrs = {
            "targets": self.origin,
            "variable": self.source.part.strip("/"),
            "targets_shape": list(targets.shape),
            "targets_dtype": targets.dtype.name,
            "sample_dim": self.axes.dims[axis],
            "matched_by": pairing.name,
            "mask": int(self.mask is not None),
            "zscore_runs": 0 if runs is None else digest(runs),
            "transform": self.transform or "none",
            **counted(spare, own.labels),
        }
        if self.transform == "log_cpm":
            attrs["counted_targets"] = math.prod(columns.grid)
        if totals := [total for _, axes in targets._items for total in axes.totals]:
            attrs["totals_left_out"] = ", ".join(totals)
        is_by_position = pairing.name == POSITION and own.labels.size == rows.labels.size
        labels = Labels(own.labels.size, own.labels.keys)
        companions = [Companion("targets", labels)] if is_by_position else []
        coords = target_coordinates(targets.axes, columns)
        return Aligned(columns, coords, runs, attrs, items, samples, labels, companions)

    def by_condition(self, conditions: Any, what: str, join: str) -> tuple[Aligned, Conditions]:
        """`conditions` has a label for each sample, or names such a coordinate or annotation."""
        targets = replace(self, average=None)
        axes = range(len(self.shape)) if isinstance(conditions, str) else ()
        for axis in axes if (named := self.named_sample_axis()) is None or not axes else [named]:
            for key in self.labels(axis).keys:
                if isinstance(conditions, str) and key.column == conditions:
                    targets, conditions = replace(targets, sample_dim=axis), key.values.to_numpy()
        given = labelled_vector(conditions, what, are_labels=True)
        rows = rows_of(given, None).for_join(join)
        try:
            aligned = targets.align(rows, join)
        except InputError as error:
            message = re.sub(r"[Tt]he design(?!'s)", f"`{what}`", str(error))
            raise InputError(message) from None
        labels = rows.in_use(only_column(given.without(rows.key_columns), what))
        return aligned, Conditions.of(labels, what)

    def _averaged(self, rows: Rows, join: str) -> Aligned:
        aligned, conditions = self.by_condition(self.average, "average", join)
        pairing, partners, spare = conditions.partners(rows, join)
        attrs = aligned.attrs | counted(spare, conditions.labels) | {"matched_by": pairing.name}
        return aligned._replace(
            attrs=attrs | {"average": digest(conditions.of_sample, rows.in_use(partners))},
            items=np.zeros(rows.labels.size, int),
            companions=(),
            averaging=conditions.averaging()[rows.in_use(partners)],
        )

    def runs_along(self, axis: int) -> list[RunFile]:
        members = [member for _, member in self.source.segments()]
        return [RunFile(own.shape[axis], str(next(iter(own.locations), ""))) for own in members]

    def _rows(self, axis: int, design: Labels) -> TargetRows:
        hint = ""
        if self.axes.table is not None and axis == 1:
            hint = " List a table's other columns in `annotations`."
        if design.size in self.shape and design.size != self.shape[axis]:
            hint = " If they lie along another axis, name it with `sample_dim`."
        labels = self.labels(axis).declared(self.sample_id, TARGETS)
        return TargetRows(labels, self.runs_along(axis), self.skip, self._sizes, hint)

    def _refuse_ends_of_intervals(self, axis: int, rows: Rows) -> None:
        dim = self.axes.dims[axis]
        is_marked = dim in self.axes.coords and AT_ENDS in self.axes.coords[dim].attrs
        if is_marked and self.sample_id is None and rows.dated() is not None:
            raise InputError(
                f"By its bounds, {dim!r} of the targets stamps each interval with the start of the "
                "next, such as January with 1 February. If the design's dates do so too, open the "
                f"targets with sample_id={dim!r}. Otherwise label them with the intervals' starts, "
                f"as in xarray's data.assign_coords({dim}=data.{dim}_bnds[:, 0])."
            )

    def _columns(self, axis: int, samples: Array) -> Columns:
        is_in_order = (np.diff(samples) > 0).all()
        ascending = samples if is_in_order else np.sort(samples)
        source = logged(some_samples(self.source, axis, ascending), axis, self.transform)
        order = None if is_in_order else np.searchsorted(ascending, samples)
        return Columns(source, axis, order, self._cells(axis))

    def _sample_axis(self, design: Labels, may_differ: bool) -> int:
        if (named := self.named_sample_axis()) is not None:
            return named
        every = range(len(self.shape))
        if names := set(id_names(self.sample_id)):
            holding = [axis for axis in every if names <= set(map(str, self.labels(axis).names))]
            if len(holding) == 1:
                return holding[0]
        by_length = [axis for axis in every if self.shape[axis] - design.size in (0, self.skip)]
        # An axis of a million genes is not searched for eight samples, unless no other has them.
        short = [axis for axis in every if self.shape[axis] <= 100 * design.size]
        links = {axis: self._links(axis, design) if axis in short else [] for axis in every}
        if may_differ and not any(links.values()):
            links = {axis: self._links(axis, design) for axis in every}
        by_label = [axis for axis in every if links[axis]]
        exact = [axis for axis in by_length if any(k.order is not None for k in links[axis])]
        candidates = exact or [axis for axis in by_length if axis in by_label] or by_length
        # Text that matches is no coincidence, as a length or a run of numbers may be.
        by_text = [axis for axis in every if any(not k.first.is_number for k in links[axis])]
        if by_text or not candidates or (may_differ and by_label and not exact):
            telling = by_text or by_label
            candidates = [axis for axis in telling if axis in by_length] or telling
        if not candidates:
            raise InputError(
                f"The design has {design.size} samples, but no axis of the targets "
                f"({self._sizes}) has that length. Give both the same samples. To leave some out, "
                'join="inner" needs labels on both sides.'
            )
        if len(candidates) > 1:
            names_of_axes = a_few(self.axes.dims[axis] for axis in candidates)
            raise InputError(
                f"Any of the axes {names_of_axes} could be the samples. Name one with `sample_dim`."
            )
        return candidates[0]

    def _links(self, axis: int, design: Labels) -> list[Link]:
        if not (design.keys or design.data):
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
