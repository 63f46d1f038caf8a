"""A design's rows: what labels them, and how its other inputs and the targets line up with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fracdask.design.matrices import LabelledMatrix, labelled_matrix, labelled_vector, only_column
from fracdask.errors import InputError, a_few
from fracdask.labels.keys import Labels, Role, SampleId, id_names
from fracdask.labels.names import may_be_id
from fracdask.labels.rule import POSITION, Pairing, Sides, by_labels, pair, refuse_doubt
from fracdask.numerics.arrays import Array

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

    def matrix(self, source: Any, what: str) -> LabelledMatrix:
        """An input with a row for each sample, in the design's order and without its key."""
        given = labelled_matrix(source, what, self.labels.sample_id)
        given, pairing = self._followed(given, what)
        if given.rows is not None:
            remedy = "Remove it, make it the index, or rename it if it is a measurement."
            refuse_doubt(self._declared(given.rows, what), pairing, 1, f"the {what}", remedy)
        return given

    def vector(self, source: Any, what: str, are_labels: bool = False) -> Any:
        given = labelled_vector(source, what, are_labels)
        return only_column(self._followed(given, what)[0], what)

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
        rule = by_labels if _one_is_only_numbered(self.labels, labels) else pair
        pairing = rule(self.labels, labels, Sides(DESIGN, f"the {what}", remedy=SIDE_REMEDY))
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


def rows_of(given: LabelledMatrix, sample_id: SampleId) -> Rows:
    labels = given.rows or Labels(_length(given.values))
    return Rows(labels.declared(sample_id, DESIGN))


def _length(values: Any) -> int:
    shape = getattr(values, "shape", None)
    if shape is None:
        return len(values) if isinstance(values, Sequence) else 0
    return shape[0] if shape else 0
