"""Which columns of a table are values, and which describe its rows."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.files.tables.cells import looks_numeric
from fracdask.files.tables.frames import is_numeric
from fracdask.labels.keys import Key, Role, column_key
from fracdask.labels.names import may_be_id, own_name, says_id

CHROMOSOME_NAMES = {"chr", "chrom", "chromosome"}
# Beside a chromosome column, as featureCounts and BED files have them.
LOCUS_NAMES = {"start", "end", "length", "width"}


def perhaps_annotations(names: Sequence[Any]) -> set[Any]:
    """The columns whose whole numbers describe a gene, in a table with a row for each."""
    lowered = {name: name.lower() for name in names if isinstance(name, str)}
    known = {"gweight", *CHROMOSOME_NAMES}
    if CHROMOSOME_NAMES & set(lowered.values()):
        known |= LOCUS_NAMES
    return {name for name, lower in lowered.items() if lower in known or _may_label_rows(name)}


def _may_label_rows(name: Any) -> bool:
    return isinstance(name, str) and (may_be_id(name) or not own_name(name))


def check_listed(listed: Collection[Any], names: Sequence[Any], where: Any) -> None:
    if unknown := [name for name in listed if name not in names]:
        raise InputError(f"annotations lists {a_few(unknown)}, but {where} has {a_few(names, 10)}.")


def is_mostly_numbers(column: pd.Series) -> bool:
    """Text that is numbers, perhaps with a typing error among them."""
    if not (column.dtype == object or isinstance(column.dtype, pd.StringDtype)):
        return False
    votes = [looks_numeric(str(cell).strip(" %$€£")) for cell in islice(column.dropna(), 1000)]
    return 2 * sum(votes) > len(votes)


def is_digits(column: pd.Series) -> bool:
    """Distinct whole numbers as text, as IDs are often kept."""
    is_text = column.dtype.kind == "O" and not column.hasnans and column.is_unique
    return bool(is_text and column.astype(str).str.fullmatch(r"\d{1,15}").all())


def first_non_number(column: pd.Series) -> str:
    """For a message."""
    wrong = pd.to_numeric(column.astype(str), errors="coerce").isna() & column.notna()
    row = int(np.argmax(wrong))
    return f"{column.name!r} has {str(column.iloc[row])!r} in row {row}"


def descriptive_keys(frame: pd.DataFrame) -> dict[int, Key]:
    """By position, the columns that are no measurement: text, dates, and numbers that say ID."""
    keys = {}
    for position, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        if is_numeric(dtype) and not _may_label_rows(name):
            continue
        key = column_key(name, frame.iloc[:, position])
        numbers_an_id = says_id(name) and key.is_whole and key.values.max() > 1
        if not is_numeric(dtype) or key.role is not Role.NOTE or numbers_an_id:
            keys[position] = key
    return keys
