"""Regressors that respect the boundaries between runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fracdask.aliases import Table
from fracdask.design.checks import checked_matrix
from fracdask.design.known_runs import note_runs
from fracdask.design.matrices import labelled_matrix, labelled_vector, only_column
from fracdask.design.rows import rows_of
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.labels.keys import SampleId
from fracdask.labels.rule import Pairing, refuse_doubt
from fracdask.labels.times import dates_of, steps_in_time
from fracdask.numerics.arrays import EPS64, Array, precision_of

FLOATS = {precision_of(name): name for name in ("float16", "float32", "float64")}


def rows_of_runs(runs: Any, samples: int | None = None) -> dict[Any, Array]:
    """The rows of each run, from one label for each sample."""
    labels = np.asarray(runs)
    if labels.ndim != 1 or not labels.size or samples not in (None, len(labels)):
        count = f"of the {samples} samples" if samples else "sample"
        raise InputError(f"The runs have shape {labels.shape}. Give one label for each {count}.")
    codes, names = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"The runs have no label for sample {np.argmin(codes)} (counting from 0).")
    order = np.argsort(codes, kind="stable")
    rows = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return dict(zip(names.tolist(), rows, strict=True))


def run_codes(runs: Any, samples: int) -> Array:
    """Each sample's run, numbered in the order of their first samples."""
    codes = np.zeros(samples, np.int64)
    for number, rows in enumerate(rows_of_runs(runs, samples).values()):
        codes[rows] = number
    return codes


@documented
def lagged(
    matrix: Table, lags: Iterable[int], runs: Table | None = None, *, sample_id: SampleId = None
) -> pd.DataFrame:
    """Delay each column by each lag, with zeros where a run has no such sample.

    Parameters
    ----------
    matrix : array, data frame, DataArray or path
        (sample, column), as `Design` takes it.
    lags : list of int
        In samples. A negative lag looks ahead.
    runs : array, series or path, optional
        A label for each sample. By default each table of a list is one run, or else all are.

    Returns
    -------
    pandas.DataFrame
        (sample, column × lag), named `NAME_lagK`, with the samples' labels as its index.

    Examples
    --------
    >>> fracdask.lagged([1.0, 2.0, 3.0], [1])["0_lag1"].tolist()
    [0.0, 1.0, 2.0]
    """
    given = labelled_matrix(matrix, "design", sample_id)
    own = rows_of(given, sample_id)
    runs = own.vector(runs, "runs", are_labels=True)
    given = given.without(own.key_columns)
    remedy = "Name it with `sample_id` if it is an ID, or lag it too with sample_id=False."
    refuse_doubt(own.labels, Pairing(), 0, "the design", remedy)
    values, precision = checked_matrix(
        given.values, "design", None if given.columns is None else list(given.columns), gaps=True
    )
    steps = list(lags) if isinstance(lags, Iterable) else []
    are_whole = all(isinstance(k, int | np.integer) for k in steps)
    if not (steps and are_whole and len(set(steps)) == len(steps)):
        raise InputError(
            f"lags must be a list of different whole numbers, such as [0, 1, 2], not {lags!r}."
        )
    # Each column keeps its type, which says how exactly it is known.
    precisions = np.maximum(given.precision, np.full(values.shape[1], precision))
    dtypes = np.repeat([FLOATS[own] for own in precisions], len(steps))
    shifted = np.zeros((*values.shape, len(steps)), FLOATS[min(precisions, default=EPS64)])
    runs = given.runs if runs is None and given.parts else runs
    runs = np.zeros(len(values)) if runs is None else runs
    dates = dates_of(own.labels)
    for rows in rows_of_runs(runs, len(values)).values():
        times = pd.Index(steps_in_time(dates, rows))
        for position, lag in enumerate(steps):
            origin = times.get_indexer(times - lag)
            shifted[rows[origin >= 0], :, position] = values[rows[origin[origin >= 0]]]
    names = range(values.shape[1]) if given.columns is None else given.columns
    columns = [f"{name}_lag{lag}" for name in names for lag in steps]
    frame = pd.DataFrame(shifted.reshape(len(values), -1), own.labels.to_index(), columns)
    if len(set(dtypes)) > 1:
        frame = frame.astype(dict(zip(columns, dtypes, strict=True)))
    note_runs(frame, run_codes(runs, len(frame)), given.parts)
    return frame


@documented
def drift(runs: Table, degree: int = 2) -> pd.DataFrame:
    """Make Legendre polynomials within each run, for a design's `nuisance`.

    Parameters
    ----------
    runs : array, series or path
        A label for each sample.
    degree : int, default 2
        That of the highest polynomial.

    Returns
    -------
    pandas.DataFrame
        (sample, run × (degree + 1)).

    Examples
    --------
    >>> fracdask.drift(np.arange(60) // 30, 1).shape
    (60, 4)
    """
    if not isinstance(degree, int | np.integer) or not 0 <= degree <= 100:
        raise InputError(
            f"The degree of the drift must be a whole number from 0 to 100, not {degree!r}."
        )
    given = labelled_vector(runs, "runs", are_labels=True)
    index = None if given.rows is None else given.rows.to_index()
    groups = rows_of_runs(only_column(given, "runs"))
    dates = dates_of(given.rows)
    if (
        index is not None
        and dates is None
        and any(np.ptp(rows) >= len(rows) for rows in groups.values())
    ):
        raise InputError(
            "The runs are interleaved, as in a table that was sorted or shuffled, but drift "
            "follows the order of the rows. Put them in the order of time."
        )
    values = np.zeros((sum(map(len, groups.values())), len(groups), degree + 1))
    for position, rows in enumerate(groups.values()):
        times = steps_in_time(dates, rows)
        places = np.linspace(-1, 1, times.max() + 1)[times]
        values[rows, position] = np.polynomial.legendre.legvander(places, degree)
    columns = [f"run{run}_drift{power}" for run in groups for power in range(degree + 1)]
    return pd.DataFrame(values.reshape(len(values), -1), index, columns)
