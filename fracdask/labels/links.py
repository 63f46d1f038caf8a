"""Whether a key of one side is about the same things as a key of the other, and how surely."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from fracdask.labels.comparison import YEARS, comparable, digits_of, ignoring_case
from fracdask.labels.keys import Key, Labels, Role
from fracdask.labels.names import folded, says_id
from fracdask.numerics.arrays import Array

# Lists that share this much of the shorter one's labels were meant to match.
NEAR_MATCH = 0.4
FEWEST_TELLING = 6
INDEXES = (Role.LABEL, Role.ROW_NUMBERS)


class Strength(IntEnum):
    ROW_NUMBERS = 0  # they may be left over from a sort, or only count the rows
    NUMBERS = 1  # the same numbers under another name
    LABELS = 2  # text, dates, or one name on both sides


@dataclass(frozen=True, eq=False)
class Link:
    first: Key
    second: Key
    strength: Strength

    @property
    def keys(self) -> tuple[Key, Key]:
        return self.first, self.second

    @property
    def name(self) -> str:
        return self.first.name or self.second.name or "index"

    @cached_property
    def values(self) -> tuple[pd.Index, pd.Index]:
        return ignoring_case(*comparable(self.first.values, self.second.values))

    @cached_property
    def is_identical(self) -> bool:
        return bool(self.values[0].equals(self.values[1]))

    @cached_property
    def order(self) -> Array | None:
        """The second side's row for each row of the first, if they match one to one."""
        wanted, found = self.values
        if len(wanted) != len(found) or not (wanted.is_unique and found.is_unique):
            return None
        if self.is_identical:
            return np.arange(len(wanted))
        order = found.get_indexer(wanted)
        return None if (order < 0).any() or wanted.hasnans else order

    @property
    def overlap(self) -> float:
        return _overlap(*self.values)

    @property
    def is_measurement(self) -> bool:
        """Two columns of fractions, unless they step evenly as times do; or a trend in years."""
        if any(key.values.dtype.kind == "M" for key in self.keys):
            fitted = [key for key in self.keys if key.role in (Role.DATA, Role.USED)]
            return any(key.is_number and key.values.max() <= YEARS[1] for key in fitted)
        if any(key.role in INDEXES or key.is_whole or not key.is_number for key in self.keys):
            return False
        steps = np.diff(np.unique(self.values[0]))
        return len(steps) < 2 or not np.allclose(steps, steps[0], rtol=1e-3, atol=0)

    def agrees_with(self, order: Array) -> bool:
        """Whether the labels that both sides have lie in the rows that `order` pairs."""
        wanted, found = self.values
        found = found[order]
        known = wanted.isin(found) & found.isin(wanted) & wanted.notna() & found.notna()
        return bool((wanted[known] == found[known]).all())


def links_between(first: Labels, second: Labels) -> list[Link]:
    ours, theirs = first.candidates(second), second.candidates(first)
    if _have_one_index(first, second):  # the other columns cannot overrule it
        ours, theirs = ([k for k in keys if k.role is not Role.NOTE] for keys in (ours, theirs))
    names = {folded(key.name) for key in ours} & {folded(key.name) for key in theirs}
    ours = [key for key in ours if _is_worth_comparing(key, names, theirs)]
    theirs = [key for key in theirs if _is_worth_comparing(key, names, ours)]
    return [link for one in ours for other in theirs if (link := _link(one, other))]


def _have_one_index(first: Labels, second: Labels) -> bool:
    ours, theirs = first.main, second.main
    if not (ours and theirs and ours.role is theirs.role is Role.LABEL):
        return False
    return ours.values.is_unique and bool(ours.values.equals(theirs.values))


def _is_worth_comparing(key: Key, shared_names: set[str], others: list[Key]) -> bool:
    if key.role in INDEXES or not key.is_number:
        return True
    if key.name and folded(key.name) in shared_names:
        return True
    if not key.is_whole and not any(_holds_fractions(other) for other in others):
        return False
    return key.is_nearly_distinct


def _holds_fractions(key: Key) -> bool:
    """Labels such as times in seconds, which a header has as text."""
    if key.role is not Role.LABEL or key.is_whole:
        return False
    return key.is_number or str(key.values[0]).replace(".", "", 1).isdigit()


def _link(first: Key, second: Key) -> Link | None:
    keys = first, second
    if first.name and folded(first.name) == folded(second.name):
        return _under_one_name(first, second)
    if any(key.role is Role.ROW_NUMBERS for key in keys):
        return _with_row_numbers(first, second)
    if all(key.role is Role.LABEL for key in keys):
        link = Link(first, second, Strength.LABELS)
        return link if link.overlap > 0 else None
    if any(key.role is Role.LABEL for key in keys):
        return _label_and_column(first, second)
    if all(key.is_nearly_distinct and (key.is_whole or not key.is_number) for key in keys):
        link = Link(first, second, Strength.NUMBERS)
        # Two counts in order are most likely two trends.
        trends = first.counts_in_order and second.counts_in_order
        if link.order is not None:
            return None if trends else link
        return link if first.is_whole and second.is_whole and _overlap_is_no_chance(link) else None
    return None


def _overlap_is_no_chance(link: Link) -> bool:
    """Two measurements share many whole numbers only if these fill their range."""
    if min(len(key.values) for key in link.keys) < FEWEST_TELLING:
        return False
    filled = max(len(own) / (own.max() - own.min() + 1.0) for own in link.values)
    return link.overlap >= min(NEAR_MATCH + 2 * filled, 0.9)


def _under_one_name(first: Key, second: Key) -> Link | None:
    keys = first, second
    counting = all(key.counts_in_order and key.role is not Role.LABEL for key in keys)
    link = Link(first, second, Strength.ROW_NUMBERS if counting else Strength.LABELS)
    if any(key.role is Role.LABEL for key in keys):
        return link
    if all(key.is_nearly_distinct and (key.is_whole or key.role in INDEXES) for key in keys):
        return link
    if says_id(first.name) or not (first.is_number and second.is_number):
        return link if link.overlap >= NEAR_MATCH else None
    # Any other numbers are evidence only if both sides have the very same ones.
    ours, theirs = (labels.sort_values() for labels in link.values)
    return link if ours.equals(theirs) else None


def _with_row_numbers(first: Key, second: Key) -> Link | None:
    rows, other = (first, second) if first.role is Role.ROW_NUMBERS else (second, first)
    if other.role not in INDEXES and (rows.automatic or not other.is_whole):
        return None
    if other.role is Role.USED and rows.counts_in_order:
        return None
    # Numbers that a sort cannot have left behind are IDs.
    telling = other.role is not Role.ROW_NUMBERS and not rows.is_count
    link = Link(first, second, Strength.NUMBERS if telling else Strength.ROW_NUMBERS)
    if link.order is not None:
        trend = other.role not in INDEXES and rows.only_counts and link.is_identical
        return None if trend else link
    if link.is_identical:
        return link
    if not (rows.is_nearly_distinct and other.is_nearly_distinct):
        return None
    if any(_says_nothing_against(*keys) for keys in (link.keys, link.keys[::-1])):
        return None
    return link if link.overlap >= NEAR_MATCH else None


def _says_nothing_against(count: Key, other: Key) -> bool:
    """A filter leaves gaps in an index, and a trend need not be in the other side's units."""
    if not count.only_counts:
        return False
    if count.automatic and (isinstance(count.values, pd.RangeIndex) or other.role not in INDEXES):
        return True
    ascending = other.is_number and other.values.is_monotonic_increasing
    return bool(count.values[0] == 0 and ascending)


def _label_and_column(first: Key, second: Key) -> Link | None:
    label, column = (first, second) if first.role is Role.LABEL else (second, first)
    if not column.is_number:
        link = Link(first, second, Strength.LABELS)
        return link if link.overlap >= NEAR_MATCH else None
    if not column.is_nearly_distinct or (column.role is Role.USED and label.counts_in_order):
        return None
    link = Link(first, second, Strength.NUMBERS)
    if link.order is not None:
        return link
    if _says_nothing_against(column, label):
        return None
    if link.overlap >= NEAR_MATCH:
        return link
    if not column.is_whole:
        return None
    if label.is_whole:
        return None if column.counts_in_order else link
    return link if _spells(label, column) else None


def _spells(label: Key, column: Key) -> bool:
    """Whether text such as mouse_07 holds the column's numbers."""
    if label.values.dtype.kind != "O":
        return False
    numbers = digits_of(label.values)
    if column.counts_in_order and numbers.is_monotonic_increasing:
        return False
    return _overlap(numbers, column.values) >= NEAR_MATCH


def _overlap(first: pd.Index, second: pd.Index) -> float:
    ours, theirs = first.dropna().unique(), second.dropna().unique()
    return ours.isin(theirs).sum() / max(min(len(ours), len(theirs)), 1)
