"""Pair the rows of two sides by their key, or say why that cannot be done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.labels.comparison import spelled
from fracdask.labels.keys import Key, Labels, Role
from fracdask.labels.links import INDEXES, Link, Strength, links_between
from fracdask.labels.names import may_be_id
from fracdask.numerics.arrays import Array

POSITION = "position"
NAME_THE_KEY = (
    "Name the column that labels the samples with `sample_id`, or pair the rows by position with "
    "sample_id=False."
)


class Pairing(NamedTuple):
    order: Array | None = None  # the second side's row for each of the first's, if not the same
    name: str = POSITION
    # For each side, the columns of numbers that are its key and so must not be fitted.
    key_columns: tuple[list[Any], list[Any]] = ([], [])
    link: Link | None = None

    @property
    def other_is_label(self) -> bool:
        return self.link is not None and self.link.second.role in INDEXES


@dataclass(frozen=True)
class Sides:
    """What the messages call things."""

    first: str
    second: str
    noun: str = "sample"
    remedy: str = NAME_THE_KEY

    def title(self, link: Link) -> str:
        return f"{link.first.title} of {self.first} and {link.second.title} of {self.second}"


def pair(first: Labels, second: Labels, sides: Sides) -> Pairing:
    """By position only if a side has no labels. The caller then checks the lengths."""
    pairing = by_labels(first, second, sides)
    if pairing.name == POSITION and first.main and second.main:
        raise _mismatch(Link(first.main, second.main, Strength.LABELS), sides)
    return pairing


def by_labels(first: Labels, second: Labels, sides: Sides) -> Pairing:
    """As `pair`, but row numbers that match nothing count as no labels."""
    links = links_between(first, second)
    exact = [link for link in links if link.order is not None and not link.is_measurement]
    strength = max((link.strength for link in exact), default=-1)
    if strength < Strength.LABELS and (joint := _joint_key(links, first, sides)):
        return joint
    for link in sorted(links, key=lambda link: (-link.strength, -link.overlap)):
        if link.strength > strength and _is_near_miss(link, bool(exact)):
            raise _mismatch(link, sides)
    best = [link for link in exact if link.strength == strength]
    identical = [link for link in links if link.is_identical]
    repeated = [link for link in identical if any(key.is_label for key in link.keys)]
    if strength <= Strength.ROW_NUMBERS and not repeated:
        _refuse_unrelated_labels(first, second, sides)
    if not best:
        return Pairing(None, repeated[0].name, link=repeated[0]) if repeated else Pairing()
    chosen = min(best, key=_preference)
    _check_agreement(chosen, links, sides)
    _refuse_rank_as_key(chosen, sides)
    if strength == Strength.ROW_NUMBERS:
        _check_row_numbers(chosen, first, second, sides)
        unnamed = not (chosen.first.name or chosen.second.name)
        if unnamed and chosen.is_identical and any(key.only_counts for key in chosen.keys):
            return Pairing()
    columns = _key_columns(chosen, links, (first, second), sides)
    return Pairing(None if chosen.is_identical else chosen.order, chosen.name, columns, chosen)


def refuse_doubt(labels: Labels, pairing: Pairing, side: int, what: str, remedy: str) -> None:
    """Whole numbers under a name like an ID's are not fitted, or left out, on a guess."""
    for key in labels.doubtful:
        if pairing.link is None or key not in pairing.link.keys:
            raise InputError(
                f"Column {key.title} of {what} is not numbers, and does not match the other "
                "side's labels. Encode or remove it or, if it labels the samples, name it with "
                "`sample_id`."
            )
    for key in labels.in_doubt():
        # A key elsewhere shows that a `row` or `probe` is data, but a table may have several IDs.
        second_id = key.name.lower().endswith(("id", "index", "level_0"))
        settled = pairing.name != POSITION and not second_id
        if not settled and key.column not in pairing.key_columns[side]:
            raise InputError(
                f"Column {key.title} of {what} holds distinct whole numbers, so it could be an ID "
                f"or a measurement, and the other side's labels do not settle which. {remedy}"
            )


def _is_near_miss(link: Link, has_other_key: bool) -> bool:
    if link.is_identical:
        return False
    # Labels that repeat, such as runs, need only agree with a key that tells the rows apart.
    could_be_key = any(key.is_nearly_distinct for key in link.keys)
    return not has_other_key or (could_be_key and not link.is_measurement)


def _preference(link: Link) -> tuple[int, int]:
    """Labels before columns of data, and then names like an ID's."""
    data = sum(key.role not in INDEXES for key in link.keys)
    return data, -sum(may_be_id(key.name) for key in link.keys)


def _mismatch(link: Link, sides: Sides) -> InputError:
    if link.order is not None:
        return InputError(
            f"Both {sides.title(link)} hold the same values in another order, so the rows "
            f"may not correspond. {sides.remedy}"
        )
    return InputError(
        f"The {sides.noun} labels differ between {sides.title(link)}: "
        f"{differences(*link.values, sides)}. Give both sides the same {sides.noun}s, each once. "
        f"{sides.remedy}"
    )


def differences(first: pd.Index, second: pd.Index, sides: Sides) -> str:
    """The labels that keep two lists from matching."""
    problems = []
    both = (first, sides.first), (second, sides.second)
    for (labels, here), (others, there) in (both, both[::-1]):
        given = labels.dropna()
        if len(extra := given[~given.isin(others)]):
            problems.append(f"{len(extra)} in {here} but not in {there} ({_some(extra)})")
        if given.has_duplicates:
            problems.append(f"those of {here} repeat ({_some(given[given.duplicated()].unique())})")
        if labels.hasnans:
            rows = a_few(np.flatnonzero(labels.isna())).replace("'", "")
            problems.append(f"those of {here} are blank in row {rows} (counting from 0)")
    return "; ".join(problems)


def _some(labels: pd.Index) -> str:
    return a_few(map(spelled, labels))


def _refuse_unrelated_labels(first: Labels, second: Labels, sides: Sides) -> None:
    """Real labels that do not match are never overruled by row numbers."""
    ours, theirs = first.main, second.main
    if ours and theirs and ours.role is theirs.role is Role.LABEL:
        raise _mismatch(Link(ours, theirs, Strength.LABELS), sides)


def _check_agreement(chosen: Link, links: Sequence[Link], sides: Sides) -> None:
    assert chosen.order is not None
    for link in links:
        is_rival = link.order is not None or all(key.role is Role.LABEL for key in link.keys)
        counts = link.strength > chosen.strength or (link.strength == chosen.strength and is_rival)
        if counts and not link.agrees_with(chosen.order):
            raise InputError(
                f"Two keys pair the {sides.noun}s differently: {sides.title(chosen)}, against "
                f"{sides.title(link)}. {sides.remedy}"
            )


def _refuse_rank_as_key(link: Link, sides: Sides) -> None:
    """Any rank or order of presentation matches rows that are merely numbered."""
    if link.strength == Strength.LABELS or link.is_identical:
        return
    for count, column in (link.keys, link.keys[::-1]):
        is_number = column.role not in INDEXES and not may_be_id(column.name)
        if is_number and count.counts_in_order and not count.is_header:
            raise InputError(
                f"It is unclear whether {sides.title(link)} label the {sides.noun}s: one counts "
                f"the rows, and the other could be a rank. {sides.remedy}"
            )


def _check_row_numbers(link: Link, first: Labels, second: Labels, sides: Sides) -> None:
    """A reordered index may be what pairs the rows, or only what a sort left behind."""
    if link.is_identical:
        return
    for count, other, labels in ((*link.keys, second), (*link.keys[::-1], first)):
        # Two files that each have nothing but a first column of numbers were saved with it.
        saved_alike = other is labels.main and other.role is Role.ROW_NUMBERS
        saved_alike = saved_alike and not isinstance(count.values, pd.RangeIndex)
        stale = other.role is Role.ROW_NUMBERS and other is not labels.main
        if (count.automatic and not saved_alike) or (count.only_counts and stale):
            remedy = sides.remedy
            if sides.noun == "sample":
                remedy += ' To match by the index, use sample_id="index" on both sides.'
            raise InputError(
                f"It is unclear whether {sides.title(link)} label the {sides.noun}s: one only "
                f"counts the rows, and the other has those numbers in another order. {remedy}"
            )


def _joint_key(links: Sequence[Link], first: Labels, sides: Sides) -> Pairing | None:
    """Columns such as subject and visit, which repeat but together tell the rows apart."""
    named = [link for link in links if link.strength == Strength.LABELS and link.first.name]
    parts = [link for link in named if not link.is_measurement]
    if len(parts) < 2 or all(link.is_identical and not _has_id(link) for link in parts):
        return None
    wanted, found = (pd.MultiIndex.from_arrays([link.values[i] for link in parts]) for i in (0, 1))
    if len(wanted) != len(found) or not (wanted.is_unique and found.is_unique):
        return None
    order = found.get_indexer(wanted)
    if (order < 0).any():
        return None
    names = [link.name for link in parts]
    if any(link.first.role is Role.DATA and not may_be_id(link.name) for link in parts):
        raise InputError(
            f"The columns {a_few(names)} together seem to label the {sides.noun}s, but "
            f"{sides.first} would also fit some of them. If they are the key, give "
            f"sample_id={names}. {sides.remedy}"
        )
    ours, theirs = (_data_columns([link.keys[i] for link in parts]) for i in (0, 1))
    in_order = (order == np.arange(len(order))).all()
    return Pairing(None if in_order else order, ", ".join(names), (ours, theirs))


def _has_id(link: Link) -> bool:
    return may_be_id(link.name) or any(not key.is_number for key in link.keys)


def _data_columns(keys: Sequence[Key]) -> list[Any]:
    return list(dict.fromkeys(key.column for key in keys if key.role is Role.DATA))


def _key_columns(
    chosen: Link, links: Sequence[Link], labels: tuple[Labels, Labels], sides: Sides
) -> tuple[list[Any], list[Any]]:
    """The chosen key, and any further ID that says the same, such as FID beside IID."""
    assert chosen.order is not None
    same = [link for link in links if link.values[0].equals(link.values[1][chosen.order])]
    found: tuple[list[Any], list[Any]] = ([], [])
    for side, own in enumerate(labels):
        shared = _data_columns([link.keys[side] for link in same])
        # Columns that all come from the other side's table were picked from it to be fitted.
        picked = own.data is not None and len(shared) == len(own.data.names)
        for link in same:
            key, other = link.keys[side], link.keys[1 - side]
            if key.role is not Role.DATA or link.is_measurement or key.column in found[side]:
                continue
            if may_be_id(key.name) and len(own.data.names if own.data else ()) > 1:
                found[side].append(key.column)
            elif picked or link.order is None:
                continue
            elif link is chosen:
                _refuse_covariate_as_key(link, other, labels[1 - side], sides)
                found[side].append(key.column)
            elif other.role is Role.DATA:
                raise InputError(
                    f"Both {sides.title(link)} hold the same whole numbers, so they could "
                    f"be a second ID or a measurement. Remove them, or keep them as data with "
                    f"sample_id={chosen.name!r}."
                )
    return found


def _refuse_covariate_as_key(link: Link, other: Key, labels: Labels, sides: Sides) -> None:
    """Such as an age that is also a coordinate, or two ranks, which match without being IDs."""
    beside_labels = other.role is Role.NOTE and labels.main is not None and labels.data is None
    ranks = link.strength == Strength.NUMBERS and other.role not in INDEXES and other.is_count
    if beside_labels or ranks:
        raise InputError(
            f"Both {sides.title(link)} hold the same numbers, so they could be the key or "
            f"a measurement. {sides.remedy}"
        )
