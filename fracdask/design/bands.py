"""Feature spaces side by side in one design, and which column belongs to which."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.checks import checked_matrix
from fracdask.design.mapped import side_by_side
from fracdask.design.matrices import LabelledMatrix, labelled_matrix
from fracdask.design.rows import Rows, rows_of
from fracdask.errors import InputError, a_few
from fracdask.labels.forms import as_labels
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import ALL, column_spans, part_of
from fracdask.options import SampleId, checked_flag

MOST_BANDS = 1000
LAGGED = re.compile(r"(.*)_lag(-?\d+)", re.DOTALL)


class Bands(NamedTuple):
    names: pd.Index
    of_column: Array  # (p,): the number of each column's band

    @classmethod
    def of(cls, labels: Sequence[str] | Array) -> "Bands":
        """From each column's band, in the order in which they first appear."""
        codes, names = pd.factorize(np.asarray(labels, object))
        return cls(pd.Index(names, dtype=object), codes)

    @property
    def labels(self) -> Array:
        return self.names.to_numpy()[self.of_column]


def joined(bands: Any, sample_id: SampleId, missing: str) -> tuple[LabelledMatrix, Rows, Bands]:
    """The bands as one matrix, in the order of the first one's rows."""
    if not isinstance(bands, Mapping) or not 0 < len(bands) <= MOST_BANDS:
        raise InputError(
            f"Give 1 to {MOST_BANDS:,} bands by their names, as in "
            '{"motion": first_matrix, "words": second_matrix}.'
        )
    if len({str(name) for name in bands}) < len(bands):
        raise InputError(f"The bands' names must differ as text, but are {a_few(bands, 10)}.")
    (name, source), *others = bands.items()
    first = labelled_matrix(source, f"band {name!r}", sample_id)
    rows = rows_of(first, sample_id, missing)
    parts = {str(own): rows.matrix(source, f"band {own!r}") for own, source in others}
    parts = {str(name): first.without(rows.key_columns)} | parts
    parts = {own: _checked(own, part, rows) for own, part in parts.items()}
    widths = [part.values.shape[1] for part in parts.values()]
    whole = LabelledMatrix(
        side_by_side([part.values for part in parts.values()]),
        None,
        pd.Index(_regressor_names(parts), dtype=object),
        np.concatenate([part.precision for part in parts.values()]),
    )
    rows.evident_runs = next((part.runs for part in parts.values() if part.runs is not None), None)
    return whole, rows, Bands.of(np.repeat(np.array(list(parts), object), widths))


def _checked(name: str, part: LabelledMatrix, rows: Rows) -> LabelledMatrix:
    samples = rows.labels.size
    columns = None if part.columns is None else part.columns.tolist()
    values, precision = checked_matrix(part.values, f"band {name!r}", columns, rows.allows_gaps)
    if not values.size:
        raise InputError(f"The band {name!r} is empty. Give it columns, or leave it out.")
    if len(values) != samples:
        raise InputError(
            f"The band {name!r} has {len(values):,} rows, and the first has {samples:,}. Give "
            "every band the same samples."
        )
    if getattr(part.values, "dtype", None) == np.float32:
        values = values.astype(np.float32, copy=False)  # so that it does not widen a large one
    precisions = np.maximum(part.precision, np.full(values.shape[1], precision))
    return part._replace(values=values, precision=precisions)


def refuse_constant(bands: Bands, matrix: Array, weights: Array) -> None:
    varies, counted = np.zeros(len(bands.names), bool), np.flatnonzero(weights)
    for span in column_spans(matrix):
        if not varies[bands.of_column[span]].all():
            piece = part_of(matrix, ALL, span)[counted]
            varies[bands.of_column[span][(piece != piece[0]).any(axis=0)]] = True
    if not varies.all():
        raise InputError(
            f"The band {a_few(bands.names[~varies])} is constant, so it can explain nothing. "
            "Check its values, or leave it out."
        )


def _regressor_names(parts: Mapping[str, LabelledMatrix]) -> list[str]:
    """A band's own names, unless it has none or shares one. Then its name comes before each."""
    own = {}
    for band, part in parts.items():
        labels = as_labels(part.columns)
        own[band] = None if labels is None else [str(label) for label in labels]
    uses = Counter(name for names in own.values() for name in set(names or ()))
    found = []
    for band, names in own.items():
        if names is not None and all(uses[name] == 1 for name in names):
            found += names
        else:
            found += [f"{band}_{name}" for name in names or range(parts[band].values.shape[1])]
    return found


def own_labels(names: pd.Index, band: str) -> pd.Index:
    """A band's columns as they were labelled before `_regressor_names`."""
    text = names.astype(str)
    if text.str.startswith(f"{band}_").all():
        text = text.str.removeprefix(f"{band}_")
    if text.equals(pd.RangeIndex(len(text)).astype(str)):
        return pd.RangeIndex(len(text))
    return text


def of_terms(wanted: Any, terms: Sequence[str]) -> Bands | None:
    """`terms` has that of each column of a formula's design."""
    if not isinstance(wanted, Mapping):
        return Bands.of(terms) if checked_flag(wanted, "bands") else None
    known, band_of = {_factors(term): term for term in terms}, {}
    for band, own in wanted.items():
        for term in [own] if isinstance(own, str) else own or [""]:
            if _factors(term) not in known or _factors(term) in band_of:
                raise InputError(
                    f"The band {band!r} lists {term!r}, which is not a term or is listed twice. "
                    f"The terms are {a_few(known.values(), 20)}."
                )
            band_of[_factors(term)] = str(band)
    if absent := [term for factors, term in known.items() if factors not in band_of]:
        raise InputError(f"No band has the term {a_few(absent)}. List each term in one band.")
    return Bands.of([band_of[_factors(term)] for term in terms])


def _factors(term: str) -> frozenset[str]:
    return frozenset(term.replace(" ", "").split(":"))


def features_and_lags(names: pd.Index, bands: Bands | None) -> tuple[Array, Array] | None:
    """From the names that `lagged` gives. Beside lagged bands, another band has lag 0."""
    if names.dtype.kind in "biufmM":
        return None
    found = [LAGGED.fullmatch(str(name)) for name in names]
    is_lagged = np.array([match is not None for match in found])
    band_of = np.zeros(len(names), int) if bands is None else bands.of_column
    is_lagged &= ~np.isin(band_of, band_of[~is_lagged])
    if not is_lagged.any():
        return None
    pairs = [
        (match[1], int(match[2])) if match and lagged else (str(name), 0)
        for name, match, lagged in zip(names, found, is_lagged, strict=True)
    ]
    return np.array([name for name, _ in pairs], object), np.array([lag for _, lag in pairs])
