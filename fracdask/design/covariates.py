"""The table that a formula's covariates come from."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from fracdask.design.expressions import AS_FACTOR
from fracdask.design.files import as_runs
from fracdask.design.formula import mentions
from fracdask.design.matrices import may_be_covariate, open_table
from fracdask.errors import InputError
from fracdask.files.tables.columns import descriptive_keys
from fracdask.files.tables.frames import Table
from fracdask.files.tables.text import Wanted
from fracdask.labels.keys import DataColumns, Labels, Role, SampleId, id_names
from fracdask.labels.names import respelled, says_id
from fracdask.labels.times import date_in_columns

NO_TABLE = "A formula needs a table with rows: a DataFrame, a file or an AnnData."


def formula_table(formula: str, source: Any, levels: Collection[str] = ()) -> Table:
    """Only the columns that the formula uses need be sound, and those of further `levels`."""
    named, has_dot = mentions(formula)
    columns = [column for covariate in named for column in covariate.columns]
    factors = [covariate.columns[0] for covariate in named if covariate.transform in AS_FACTOR]
    return covariate_table(source, Wanted([*columns, *levels], [*factors, *levels], others=has_dot))


def covariate_table(source: Any, wanted: Wanted, refusal: str = NO_TABLE) -> Table:
    """A data frame, a file, a dict, or an AnnData's `obs`, with the wanted names."""
    if hasattr(source, "obs_names"):
        source = source.obs
    if isinstance(source, dict):
        source = pd.DataFrame(source)
    table = source if isinstance(source, Table) else open_table(as_runs(source), wanted)
    if not isinstance(table, Table) or not len(table.frame):
        raise InputError(refusal)
    frame = table.frame.rename(columns=str)
    return table._replace(frame=frame.rename(columns=respelled(wanted.columns, frame.columns)))


def sheet_labels(
    table: Table,
    named: Collection[str],
    dot: bool,
    sample_id: SampleId,
    serving: Collection[str] = (),
) -> tuple[Labels, list[str]]:
    """The keys of a sheet, and the columns that a dot stands for. The formula has `named` some.

    A dot leaves out the columns that are `serving` as runs, weights or a selection.
    """
    frame = table.frame
    keys, doubtful = [], []
    spelling = respelled(serving, frame.columns)
    labelling = {*id_names(sample_id), *serving, *spelling}
    described = descriptive_keys(frame)
    for position, key in described.items():
        distinct = key.values.is_unique or says_id(key.column)
        is_label = key.role is Role.ROW_NUMBERS or (key.role is Role.LABEL and distinct)
        if key.column in named or (dot and not is_label):
            key = replace(key, role=Role.USED)
        elif dot:
            labelling.add(key.column)
            if may_be_covariate(position, key):
                doubtful.append(key)
        keys.append(key)
    numbers = frame.iloc[:, [p for p in range(frame.shape[1]) if p not in described]]
    data = DataColumns.of(numbers, Role.DATA if dot else Role.NOTE)
    keys += date_in_columns(frame)
    labels = Labels(len(frame), [*table.keys, *keys], data, frozenset(named), doubtful)
    return labels, [name for name in frame.columns if name not in labelling]
