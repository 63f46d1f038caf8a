"""A table for each run, one below the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import real_array
from fracdask.design.files import Runs
from fracdask.design.known_runs import note_runs
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import RunFile, each_file, is_path
from fracdask.files.tables.frames import Table
from fracdask.labels.keys import joined_keys
from fracdask.labels.names import respelled


def each_run(source: Any) -> list[Any]:
    if not isinstance(source, Runs):
        return each_file(source)
    return [run for item in source for run in each_run(item)]


def names_of(sources: Sequence[Any]) -> list[str]:
    return [str(own) if is_path(own) else f"item {number}" for number, own in enumerate(sources)]


def stacked(tables: Sequence[Any], names: Sequence[str], only: Sequence[str] = ()) -> Table:
    """Columns are matched by name. If `only` some are used, a run may lack the others."""
    tables = [_as_table(table, name) for table, name in zip(tables, names, strict=True)]
    first = tables[0].frame.columns
    frames = [table.frame.rename(columns=_spelling(first, table.frame.columns)) for table in tables]
    for frame, name in zip(frames, names, strict=True):
        if frame.columns.has_duplicates:
            raise InputError(f"Several columns of {name} have one name. Rename them.")
        odd = first.symmetric_difference(frame.columns, sort=False)
        if len(odd := odd.intersection(only) if only else odd):
            raise InputError(
                f"Only one of {names[0]} and {name} has the column {a_few(odd)}. Give every run "
                "the same columns, with zeros where a condition does not occur."
            )
    whole, sizes = pd.concat(frames, join="inner", ignore_index=True), list(map(len, frames))
    whole.attrs = {}
    note_runs(whole, np.repeat(np.arange(len(sizes)), sizes))
    keys = joined_keys([table.keys for table in tables], sizes)
    return Table(
        whole, keys, all(table.picked for table in tables), tuple(map(RunFile, sizes, names))
    )


def _as_table(table: Any, name: str) -> Table:
    if isinstance(table, Table):
        return table
    values = real_array(getattr(table, "values", table), name)
    if values.ndim not in (1, 2):
        raise InputError(f"A run's table must be (sample, column), but {name} is {values.shape}.")
    return Table(pd.DataFrame(values), [], picked=True)


def _spelling(wanted: pd.Index, given: pd.Index) -> dict[str, str]:
    texts = ([name for name in names if isinstance(name, str)] for names in (wanted, given))
    return respelled(*texts)
