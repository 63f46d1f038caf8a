"""The rows that two sides share, where each may also have others."""

import numpy as np
import pandas as pd

from fracdask.errors import InputError
from fracdask.labels.calendars import may_be_dates, period_of
from fracdask.labels.keys import Labels
from fracdask.labels.links import INDEXES, Link, Strength, links_between
from fracdask.labels.names import may_be_id
from fracdask.labels.rule import Sides, differences
from fracdask.numerics.arrays import Array


def shared_rows(first: Labels, second: Labels, sides: Sides) -> tuple[Array, Array] | None:
    """Each side's, in ascending order, or None if no key says. The one rule then pairs them."""
    shared = {link: _shared(link) for link in links_between(first, second) if _is_telling(link)}
    shared = {link: rows for link, rows in shared.items() if len(rows[0])}
    keys = [link for link in shared if all(key.is_nearly_distinct for key in link.keys)]
    if not keys:
        return None
    best = max(keys, key=lambda link: (min(map(len, shared[link])), link.strength))
    if best.is_identical:
        return None
    ours, theirs = (labels[rows] for labels, rows in zip(best.values, shared[best], strict=True))
    if not (ours.is_unique and theirs.is_unique):
        raise InputError(
            f"The {sides.noun}s cannot be joined by {sides.title(best)}: "
            f"{differences(ours, theirs, sides)}. Give each {sides.noun} once. {sides.remedy}"
        )
    _refuse_unequal_steps(best, sides)
    return shared[best]


def _shared(link: Link) -> tuple[Array, Array]:
    ours, theirs = link.values
    return np.flatnonzero(ours.isin(theirs.dropna())), np.flatnonzero(theirs.isin(ours.dropna()))


def _is_telling(link: Link) -> bool:
    """Any column of whole numbers, such as an age, shares some values with a list of IDs."""
    if link.is_measurement or any(key.only_counts for key in link.keys):
        return False
    if link.strength is not Strength.NUMBERS:
        return link.strength is Strength.LABELS
    are_ids = all(key.role in INDEXES or may_be_id(key.name) for key in link.keys)
    return are_ids or link.order is not None or any(may_be_dates(k.values) for k in link.keys)


def _refuse_unequal_steps(link: Link, sides: Sides) -> None:
    """A month's value is not that of its first day, nor a year's that of January."""
    if link.values[0].dtype.kind != "M":
        return
    for coarse, fine in (link.values, link.values[::-1]):
        for unit, name in (("M", "month"), ("Y", "year")):
            if _fills(coarse, unit) and len(_starts(fine, unit)) <= len(fine) / 2:
                raise InputError(
                    f"Of {sides.title(link)}, one has a value for each {name} and the other has "
                    f"several. Average the finer one by {name}, or select its dates yourself."
                )


def _starts(dates: pd.Index, unit: str) -> Array:
    return np.unique(dates.dropna().tz_localize(None).to_numpy(f"M8[{unit}]")).astype(int)


def _fills(dates: pd.Index, unit: str) -> bool:
    steps = np.diff(_starts(dates, unit))
    return len(steps) > 1 and np.median(steps) == 1 and unit in period_of(dates)
