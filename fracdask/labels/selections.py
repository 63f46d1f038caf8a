"""Find a result's targets or regressors, perhaps selected or sorted since, in other data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fracdask.digests import digest
from fracdask.errors import InputError
from fracdask.labels.comparison import comparable
from fracdask.labels.forms import flat_index, is_positional
from fracdask.labels.rule import Sides, differences
from fracdask.numerics.arrays import Array

ORDER, PROBED_LABELS = "order", 2000


def _positions(wanted: pd.Index, found: pd.Index, sides: Sides, spare_ok: bool) -> Array | None:
    """Where each wanted label is among the found ones; None if they are already in that order."""
    wanted, found = comparable(flat_index(wanted), flat_index(found))
    if wanted.equals(found):
        return None
    usable = found.isin(wanted) if spare_ok else np.ones(len(found), bool)
    kept, distinct = found[usable], wanted.unique()
    if not kept.is_unique or len(kept) != len(distinct) or not distinct.isin(kept).all():
        raise InputError(
            f"The {sides.noun} labels differ: {differences(distinct, kept, sides)}. Give "
            f"both sides the same {sides.noun}s, each once."
        )
    return np.flatnonzero(usable)[kept.get_indexer(wanted)]


def find_selection(
    selected: pd.Index,
    given: pd.Index,
    sides: Sides,
    numbered: int | None = None,
    spare_ok: bool = False,
) -> Array | None:
    """The place in `given` of each selected item, or None to take them in order.

    `numbered` is how many items the result had, if it labels them by their positions. It is 0 if
    they had labels of their own, and None if that is not known.
    """
    whole = selected.dtype.kind in "iu"
    if not is_positional(given):
        unlabelled = is_positional(selected) and not selected.isin(given).all()
        if unlabelled and len(selected) == len(given):
            return None
        return _positions(selected, given, sides, spare_ok)
    inside = whole and selected.min() >= 0 and selected.max() < len(given)
    if len(selected) == len(given):
        if inside and not is_positional(selected):
            raise ambiguous_order(sides)
        return None
    # The first few of many are a selection only if the data has as many as the result once had.
    is_selection = numbered == len(given) if is_positional(selected) else numbered != 0
    if inside and is_selection and spare_ok:
        return selected.to_numpy()
    raise InputError(
        f"There are {len(selected):,} {sides.noun}s in {sides.first}, but {sides.second} has "
        f"{len(given):,}, and they are not both labelled. Give the same {sides.noun}s, or label "
        "them."
    )


def order_mark(labels: pd.Index) -> dict[str, str]:
    """An attribute for a result's coordinate, by which a later sort can be told."""
    probed = labels[:: max(1, len(labels) // PROBED_LABELS)]
    return {ORDER: f"{len(labels)} {digest(np.asarray(probed.map(str), object))[:12]}"}


def refuse_reordered(
    selected: pd.Index, attrs: Mapping[str, Any], given: pd.Index, sides: Sides
) -> None:
    """Data without labels goes with a whole result only in the order in which it was fitted."""
    then = attrs.get(ORDER, "")
    is_whole = then.startswith(f"{len(selected)} ") and len(given) == len(selected)
    if is_whole and is_positional(given) and then != order_mark(selected)[ORDER]:
        raise ambiguous_order(sides)


def find_values(targets: pd.Index, valued: pd.Index, sides: Sides) -> Array | None:
    """Where each target is in a list that has a value for each, and perhaps for others."""
    if is_positional(targets) and len(valued) == len(targets):
        return find_selection(valued, targets, Sides(sides.second, sides.first, sides.noun))
    if is_positional(valued) and len(valued) == len(targets) and not targets.isin(valued).all():
        return None
    return _positions(targets, valued, sides, spare_ok=True)


def ambiguous_order(sides: Sides) -> InputError:
    noun = sides.noun
    return InputError(
        f"The {noun}s of {sides.first} were reordered, and the data's {noun}s have no labels, so "
        f"it is unclear whether they were reordered too. Label the data's {noun}s, or put both in "
        f'the order of the fit, which for numbered ones is .sortby("{noun}").'
    )
