"""Gather a design's nuisance from its sources: whole tables, and tables for each run."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fracdask.design.checks import checked_matrix
from fracdask.design.files import Runs, as_runs
from fracdask.design.known_runs import runs_in_drift
from fracdask.design.matrices import LabelledMatrix, labelled_matrix
from fracdask.design.rows import Rows
from fracdask.design.stacks import each_run, names_of
from fracdask.errors import InputError
from fracdask.files.patterns import RunFile
from fracdask.labels.keys import Labels, joined_keys

# fMRIPrep's differences from the volume before, which a run's first volume does not have.
DIFFERENCE = re.compile(r"derivative|framewise_?displacement|dvars|^rmsd$", re.IGNORECASE)


def gathered(source: Any, rows: Rows) -> LabelledMatrix:
    """In the order of the design's rows."""
    if source is None:
        return LabelledMatrix(None)
    sources = [rows.matrix(table, "nuisance") for table in _sources(source, rows)]
    if rows.runs is not None:
        firsts = np.unique(rows.runs, return_index=True)[1]
        sources = [_from_zero(table, firsts) for table in sources]
    for table in sources:
        if rows.evident_runs is None and table.parts:
            rows.evident_runs = table.runs
        if (in_drift := runs_in_drift(table.values, table.columns)) is not None:
            rows.evident_runs = in_drift
    if len(sources) == 1:
        return sources[0]
    parts = [_checked(table, f"source {number}") for number, table in enumerate(sources)]
    if wrong := [len(part.values) for part in parts if len(part.values) != rows.labels.size]:
        raise InputError(
            f"A source of nuisance has {wrong[0]:,} rows, and the design has "
            f"{rows.labels.size:,}. Give one row for each sample."
        )
    return _joined(parts, np.hstack([part.values for part in parts]))


def _sources(source: Any, rows: Rows) -> list[LabelledMatrix]:
    """Tables with all the samples lie side by side, and shorter ones are one for each run."""
    samples = rows.labels.size
    if type(source) in (list, tuple) and len(source) != samples:
        is_column = [getattr(item, "shape", None) == (samples,) for item in source]
        source = Runs(map(as_runs, source)) if any(is_column) else source
    source, found = as_runs(source), []
    short: list[tuple[Any, LabelledMatrix]] = []
    for item in source if isinstance(source, Runs) else [source]:
        runs = each_run(item)
        tables = [labelled_matrix(run, "nuisance", rows.labels.sample_id) for run in runs]
        tables = [_from_zero(table, [0]) for table in tables]
        if all(np.shape(table.values)[:1] >= (samples,) for table in tables):
            found += tables
        elif len(runs) > 1 and sum(len(table.values) for table in tables) >= samples:
            found.append(_run_by_run(tables, names_of(runs)))
        else:
            short += zip(runs, tables, strict=True)
    if len(short) > 1:
        names = names_of(each_run(Runs(run for run, _ in short)))
        return [*found, _run_by_run([table for _, table in short], names)]
    return [*found, *(table for _, table in short)]


def _from_zero(table: LabelledMatrix, firsts: Any) -> LabelledMatrix:
    if table.columns is None or len(table.values) <= max(firsts):
        return table
    columns = [j for j, name in enumerate(table.columns) if DIFFERENCE.search(str(name))]
    if not np.isnan(table.values[cells := np.ix_(firsts, np.array(columns, int))]).any():
        return table
    values = table.values.copy()
    values[cells] = np.where(np.isnan(values[cells]), 0, values[cells])
    return table._replace(values=values)


def _run_by_run(tables: Sequence[LabelledMatrix], names: Sequence[str]) -> LabelledMatrix:
    """Each run's columns are its own, since components and spikes differ from run to run."""
    parts = [_checked(table, name) for table, name in zip(tables, names, strict=True)]
    lengths = [len(part.values) for part in parts]
    keys = joined_keys([part.rows.keys if part.rows else [] for part in parts], lengths)
    return _joined(parts, block_diag(*(part.values for part in parts)))._replace(
        rows=Labels(sum(lengths), keys),
        runs=np.repeat(np.arange(len(parts)), lengths),
        parts=tuple(map(RunFile, lengths, names)),
    )


def _checked(table: LabelledMatrix, name: str) -> LabelledMatrix:
    columns = None if table.columns is None else table.columns.tolist()
    values, precision = checked_matrix(table.values, f"nuisance in {name}", columns, gaps=True)
    names = [f"{column} of {name}" for column in columns or range(values.shape[1])]
    precisions = np.maximum(table.precision, np.full(values.shape[1], precision))
    return table._replace(values=values, columns=pd.Index(names), precision=precisions)


def _joined(parts: Sequence[LabelledMatrix], values: Any) -> LabelledMatrix:
    names = pd.Index(np.concatenate([np.asarray(part.columns) for part in parts]), dtype=object)
    precision = np.concatenate([np.atleast_1d(part.precision) for part in parts])
    return LabelledMatrix(values, None, names, precision)
