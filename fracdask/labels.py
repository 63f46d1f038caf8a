"""Labels along an axis, and matching one list of them to another."""

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.numerics.arrays import Array


def flat_index(index: pd.Index) -> pd.Index:
    """An index of numbers, dates or text, which a result can store."""
    if isinstance(index, pd.MultiIndex):
        return pd.Index(["_".join(map(str, levels)) for levels in index], dtype=object)
    if isinstance(index, pd.RangeIndex):
        return index.rename(None)
    return pd.Index(values := storable(index.to_numpy()), dtype=values.dtype)


def storable(values: Array) -> Array:
    """Numbers and dates as they are, and anything else as Python strings."""
    if values.dtype.kind in "biufmM":
        return values
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    text = values.astype(object)
    if pd.api.types.infer_dtype(text, skipna=False) == "string":
        return text
    return np.where(pd.isna(text), "", np.frompyfunc(str, 1, 1)(text))


def is_positional(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def counts_as_text(index: pd.Index) -> bool:
    """Whether the labels are "0", "1", "2", ..., as AnnData and pandas' files write positions."""
    return index[:1].tolist() == ["0"] and index.equals(pd.RangeIndex(len(index)).astype(str))


def as_labels(index: pd.Index | None) -> pd.Index | None:
    """The index, unless it only counts the rows."""
    if index is None or (isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1):
        return None
    return None if is_positional(index) else flat_index(index)


def positions(
    wanted: pd.Index,
    found: pd.Index,
    what: str,
    sides: tuple[str, str],
    spare_ok: bool = False,
    hint: str = "",
) -> Array | None:
    """Where each wanted label is among the found ones; None if they are already in that order."""
    wanted, found = _comparable(wanted, found)
    if wanted.equals(found):
        return None
    for labels, side in zip((wanted, found), sides, strict=True):
        if labels.has_duplicates:
            raise InputError(
                f"The {what} labels of {side} repeat ({a_few(labels[labels.duplicated()].unique())}"
                "), and the two lists differ, so they cannot be matched. Make them unique."
            )
    problems = [
        f"{len(extra)} in {here} but not in {there} ({a_few(extra)})"
        for extra, here, there in (
            (wanted[~wanted.isin(found)], *sides),
            (found[:0] if spare_ok else found[~found.isin(wanted)], *reversed(sides)),
        )
        if len(extra)
    ]
    if problems:
        raise InputError(
            f"The {what} labels differ: {'; '.join(problems)}. Give both sides the same {what}s."
            + hint
        )
    return found.get_indexer(wanted)


def _comparable(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """A label that is a number or a date on one side is often text on the other."""
    if (first.dtype.kind == "O") == (second.dtype.kind == "O"):
        return first, second
    try:
        if first.dtype.kind == "O":
            return first.astype(second.dtype), second
        return first, second.astype(first.dtype)
    except (TypeError, ValueError):
        return first.astype(str), second.astype(str)
