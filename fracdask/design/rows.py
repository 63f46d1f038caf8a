"""A design's rows: what labels them, and how its other inputs and the targets line up with them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.files import files_among
from fracdask.design.left_out import LEFT_OUT
from fracdask.design.mapped import some_rows
from fracdask.design.matrices import LabelledMatrix, labelled_matrix, labelled_vector, only_column
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import RunFile, first_other_run, refuse_two_orders
from fracdask.labels.joins import shared_rows
from fracdask.labels.keys import Key, Labels, Role, SampleId, id_names
from fracdask.labels.names import folded, may_be_id, respelled
from fracdask.labels.rule import POSITION, Pairing, Sides, by_labels, pair, refuse_doubt
from fracdask.labels.times import dates_of
from fracdask.numerics.arrays import Array
from fracdask.options import checked_choice

DESIGN = "the design"
SIDE_REMEDY = (
    "Label both alike and name that column with `sample_id`, or give a plain array in the "
    "design's order."
)


class Companion(NamedTuple):
    """An input with labels that the design lacks, so that only position tied the two."""

    what: str
    labels: Labels


@dataclass
class Rows:
    labels: Labels
    companions: Sequence[Companion] = ()
    key_columns: Sequence[Any] = ()  # the design's columns that have proved to be labels
    runs: Array | None = None  # each sample's run, if the user gave them
    evident_runs: Array | None = None  # as `drift`, `lagged` or a table for each run had them
    by_run: Sequence[tuple[str, Sequence[RunFile]]] = ()  # the inputs with a table for each run
    tr: float | None = None  # of rows that are the volumes of each run from its start
    sheet: pd.DataFrame | None = None  # a formula's table
    allows_gaps: bool = False  # whether a labelled input may have more samples, or fewer
    # By reason. Everything else here is of all rows, whether they are left out or not.
    left_out: Mapping[str, Array] = field(default_factory=dict)

    @property
    def known_runs(self) -> Array | None:
        return self.evident_runs if self.runs is None else self.runs

    @property
    def kept(self) -> Array:
        is_kept = np.ones(self.labels.size, bool)
        for rows in self.left_out.values():
            is_kept[rows] = False
        return np.flatnonzero(is_kept)

    def leave_out(self, reason: str, rows: Array) -> None:
        if len(rows) and len(new := np.intersect1d(rows, self.kept, assume_unique=True)):
            before = self.left_out.get(reason, new[:0])
            self.left_out = {**self.left_out, reason: np.union1d(before, new)}
            if not len(self.kept):
                raise InputError(f"No sample is left without those {LEFT_OUT[reason]}.")

    def in_use(self, values: Any) -> Any:
        """Of a value for each row, those that are not left out."""
        if not self.left_out or values is None:
            return values
        values = values if hasattr(values, "shape") else np.asarray(values)
        if values.shape[:1] != (self.labels.size,):
            raise InputError(
                f"An input for each sample has shape {values.shape}. Give one row for each of the "
                f"design's {self.labels.size:,} rows, those that are left out included."
            )
        return some_rows(values, self.kept) if values.ndim == 2 else values[self.kept]

    def among(self, rows: Array) -> "Rows":
        """What pairing needs to know of some rows."""
        companions = [own._replace(labels=own.labels.among(rows)) for own in self.companions]
        return Rows(self.labels.among(rows), companions)

    def dated(self) -> Labels | None:
        """Only the rows' dates, if they have any."""
        dates = dates_of(self.labels)
        return None if dates is None else Labels(len(dates), [Key("date", dates, Role.LABEL)])

    def check_runs(self, what: str, parts: Sequence[RunFile]) -> None:
        """Files that are paired by position must be the same runs, in one order."""
        if not parts:
            return
        for name, known in (own for own in self.by_run if len(own[1]) == len(parts)):
            run = first_other_run([own.name for own in known], [own.name for own in parts])
            if run is not None:
                raise InputError(
                    f"{known[run].name} would go with {parts[run].name}, which by its name is "
                    "another run. Give the same runs in the same order, or rename the files."
                )
            for run, (ours, theirs) in enumerate(zip(known, parts, strict=True)):
                if ours.samples != theirs.samples:
                    raise InputError(
                        f"Run {run + 1} has {ours.samples:,} samples in {name}, but "
                        f"{theirs.samples:,} in {what}. Give the same runs in the same order."
                    )
        self.by_run = [*self.by_run, (what, parts)]

    def check_order(self, parts: Sequence[RunFile], other: Labels) -> None:
        """Of files whose samples go with the design's by position."""
        if self.labels.sample_id is not False and other.sample_id is not False:
            remedy = " To keep this order, give sample_id=False."
            refuse_two_orders(dict(self.by_run).get(DESIGN, ()), parts, remedy)

    def knows(self, source: Any) -> bool:
        """Whether it is anything but a name that neither a file nor the formula's table has."""
        return (
            not isinstance(source, str)
            or bool(set(source) & set(":/*"))
            or os.path.exists(source)
            or (self.sheet is not None and folded(source) in map(folded, self.sheet.columns))
        )

    def matrix(self, source: Any, what: str) -> LabelledMatrix:
        """An input with a row for each sample, in the design's order and without its key."""
        given = labelled_matrix(source, what, self.labels.sample_id)
        given, pairing = self._followed(given, what)
        if given.rows is not None:
            remedy = "Remove it, make it the index, or rename it if it is a measurement."
            refuse_doubt(self._declared(given.rows, what), pairing, 1, f"the {what}", remedy)
        return given

    def vector(self, source: Any, what: str, are_labels: bool = False) -> Any:
        if (column := self._column_named(source, what)) is not None:
            return column
        given = labelled_vector(source, what, are_labels)
        return only_column(self._followed(given, what)[0], what)

    def _column_named(self, source: Any, what: str) -> Any:
        if self.sheet is None or not isinstance(source, str):
            return None
        sheet = self.sheet.rename(columns=respelled([source], self.sheet.columns))
        if source in sheet and os.path.isfile(source):
            raise InputError(
                f"For {what}, {source!r} is both a file and a column of the table. Give the "
                f"column itself, or write ./{source} for the file."
            )
        if source not in sheet and not files_among(source):
            raise InputError(
                f"For {what}, {source!r} is neither a file nor a column of the table, which has "
                f"{a_few(sheet.columns, 10)}."
            )
        return np.asarray(sheet[source]) if source in sheet else None

    def learn(self, key_columns: Sequence[Any]) -> None:
        self.labels = self.labels.promoted(key_columns)
        self.key_columns = [*self.key_columns, *key_columns]

    def _declared(self, labels: Labels, what: str) -> Labels:
        """The design's `sample_id` holds for its other inputs, where they have that column."""
        sample_id = self.labels.sample_id
        has_it = set(id_names(sample_id)) <= {str(name or "index") for name in labels.names}
        return labels.declared(sample_id, f"the {what}") if has_it else labels

    def _followed(self, given: LabelledMatrix, what: str) -> tuple[LabelledMatrix, Pairing]:
        if given.rows is None:
            return given, Pairing()
        labels = self._declared(given.rows, what)
        sides = Sides(DESIGN, f"the {what}", remedy=SIDE_REMEDY)
        shared = shared_rows(self.labels, labels, sides) if self.allows_gaps else None
        if shared and min(map(len, shared)) < max(labels.size, self.labels.size):
            return self._followed_in_part(given.among(shared[1]), shared[0], what)
        rule = by_labels if _one_is_only_numbered(self.labels, labels) else pair
        pairing = rule(self.labels, labels, sides)
        if pairing.name == POSITION:
            self.check_runs(sides.second, given.parts)
            if given.parts:
                self.check_order(given.parts, labels)
        ours, theirs = pairing.key_columns
        if given.columns is not None and labels.sample_id:
            theirs = [name for name in given.columns if str(name) in id_names(labels.sample_id)]
        # A covariate may well be in the sheet that the weights or the groups are picked from.
        is_key = theirs or pairing.other_is_label or pairing.order is not None
        self.learn([name for name in ours if is_key or may_be_id(name)])
        if pairing.name == POSITION and labels.size == self.labels.size:
            self.check_companions(labels, f"the {what}", None)
            self.companions = [*self.companions, Companion(what, labels)]
        given = given.without(theirs)
        if pairing.order is not None:
            runs = None if given.runs is None else given.runs[pairing.order]
            given = given._replace(values=given.values[pairing.order], runs=runs)
        return given, pairing

    def _followed_in_part(
        self, given: LabelledMatrix, rows: Array, what: str
    ) -> tuple[LabelledMatrix, Pairing]:
        """NaN stands for the samples that the input lacks."""
        some = self.among(rows)
        given, pairing = some._followed(given, what)
        self.learn(some.key_columns)
        dtype = float if given.values.dtype.kind == "f" else object
        values = np.full((self.labels.size, given.values.shape[1]), np.nan, dtype)
        values[rows] = given.values
        return given._replace(values=values, runs=None), pairing

    def check_companions(self, other: Labels, name: str, order: Array | None) -> None:
        """Refuse labels that contradict the order in which `other` is paired with the design."""
        for what, labels in self.companions:
            pairing = by_labels(labels, other, Sides(f"the {what}", name, remedy=SIDE_REMEDY))
            if pairing.name != POSITION and not _same_order(pairing.order, order):
                raise InputError(
                    f"By {pairing.name!r}, the {what} and {name} have their samples in different "
                    "orders, and the design has no such labels to say which order is its own. "
                    "Label the design's rows too, or pair all by position with sample_id=False."
                )
            if pairing.key_columns[0] and pairing.key_columns[1]:
                raise InputError(
                    f"Column {a_few(pairing.key_columns[0])} of the {what} labels the samples, "
                    "but the design lacks it. Add it to the design, or make it the index."
                )

    def for_join(self, join: str) -> "Rows":
        return replace(self, allows_gaps=self.allows_gaps or join == "inner")

    def copy(self) -> "Rows":
        return replace(self)


def _one_is_only_numbered(*sides: Labels) -> bool:
    """A column of a filtered sheet keeps the sheet's row numbers, where the design has its IDs."""
    keys = [labels.main for labels in sides if labels.main is not None]
    numbered = [key for key in keys if key.role is Role.ROW_NUMBERS]
    return len(numbered) == 1 and numbered[0].values.max() < 100 * len(numbered[0].values)


def _same_order(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)


def rows_of(given: LabelledMatrix, sample_id: SampleId, missing: str = "raise") -> Rows:
    labels = (given.rows or Labels(_length(given.values))).declared(sample_id, DESIGN)
    allows_gaps = checked_choice(missing, "missing", "raise", "drop") == "drop"
    rows = Rows(labels, evident_runs=given.runs, allows_gaps=allows_gaps)
    rows.check_runs(DESIGN, given.parts)
    return rows


def _length(values: Any) -> int:
    shape = getattr(values, "shape", None)
    if shape is None:
        return len(values) if isinstance(values, Sequence) else 0
    return shape[0] if shape else 0
