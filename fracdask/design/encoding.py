"""Turn a table into a matrix with a column for every level, in a way that a result can store."""

import difflib
import json
import math
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import DROP
from fracdask.design.expressions import AS_FACTOR, Covariate
from fracdask.design.formula import Formula
from fracdask.errors import InputError, a_few
from fracdask.files.tables.columns import first_non_number, is_mostly_numbers
from fracdask.files.tables.frames import numpy_dtypes
from fracdask.files.tables.text import Wanted
from fracdask.labels.calendars import decimal_years, holds_dates, stamps
from fracdask.labels.comparison import spelled
from fracdask.labels.forms import flat_index
from fracdask.numerics.arrays import EPS64, Array, precision_of
from fracdask.numerics.factor.constraints import Constraints

MOST_COLUMNS = 20_000
# Constraining a term takes time by the cube of its columns, and memory by their square.
MOST_COLUMNS_OF_A_TERM = 10_000


@dataclass(frozen=True)
class Encoding:
    covariates: dict[str, list[Any]]  # name: [argument, transform]
    terms: list[list[str]]
    levels: dict[str, list[str]]  # of the factors
    means: dict[str, float]  # of the numeric covariates, or 0 for one that is not centred
    props: dict[str, list[float]]
    centred: bool = True  # whether there is an intercept

    @classmethod
    def learn(cls, formula: Formula, table: pd.DataFrame, props: Any, weights: Array) -> "Encoding":
        _check_width(len(formula.terms), MOST_COLUMNS, "The formula")
        covariates = {c.name: c for term in formula.terms for c in term}
        levels = {
            name: _levels(_column(table, c.columns[0]), explicit=bool(c.transform))
            for name, c in covariates.items()
            if _is_factor(table, c)
        }
        terms = [[covariate.name for covariate in term] for term in formula.terms]
        counts = [math.prod(len(levels.get(name, [""])) for name in term) for term in terms]
        _check_width(sum(counts), MOST_COLUMNS, "The formula")
        for term, count in zip(terms, counts, strict=True):
            _check_width(count, MOST_COLUMNS_OF_A_TERM, f"The term {':'.join(term)}")
        given = _checked_props(props or {}, levels, covariates, terms)
        named = {name: [c.argument, c.transform] for name, c in covariates.items()}
        encoding = cls(named, terms, levels, {}, given, formula.intercept)
        return encoding.centred_on(table, weights)

    def centred_on(self, table: pd.DataFrame, weights: Array) -> "Encoding":
        means = {}
        for name in (name for name in self.covariates if name not in self.levels):
            mean = float(np.average(numeric_values(table, self.covariate(name)), weights=weights))
            means[name] = mean if self.is_centred(name) else 0.0
        return replace(self, means=means)

    def covariate(self, name: str) -> Covariate:
        return Covariate(name, *self.covariates[name])

    @property
    def columns(self) -> list[str]:
        return [column for name in self.covariates for column in self.covariate(name).columns]

    @property
    def wanted(self) -> Wanted:
        """How to read a new table, so that its levels are spelled as these are."""
        text = [
            self.covariates[name][0]
            for name, levels in self.levels.items()
            if not all(map(_is_plain_number, levels))
        ]
        return Wanted(self.columns, text=text)

    def is_centred(self, name: str) -> bool:
        """A numeric covariate is, unless that would change what the model can fit."""
        return self.centred and name not in self._without_lower_term

    @cached_property
    def _without_lower_term(self) -> set[str]:
        return {
            name
            for term in self.terms
            for name in term
            if not self._is_spanned({*term} - {name}, len(self.terms))
        }

    @cached_property
    def _places(self) -> dict[frozenset[str], int]:
        return {frozenset(term): place for place, term in enumerate(self.terms)}

    def _is_spanned(self, lower: set[str], before: int) -> bool:
        """Whether the intercept, or a term before this place, can fit all that `lower` can."""
        if (self.centred and not lower) or self._places.get(frozenset(lower), before) < before:
            return True
        return any(
            place < before and lower <= term and term - lower <= self.levels.keys()
            for term, place in self._places.items()
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        return cls(**json.loads(text))

    def cells(self) -> list[tuple[list[str], dict[str, int]]]:
        """Each column's term and its level of each factor. The first factor varies fastest."""
        found = []
        for term in self.terms:
            factors = [name for name in reversed(term) if name in self.levels]
            for cell in product(*(range(len(self.levels[name])) for name in factors)):
                found.append((term, dict(zip(factors, cell, strict=True))))
        return found

    def term_names(self) -> list[str]:
        return [":".join(term) for term, _ in self.cells()]

    def matrix(self, table: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
        """The design or, with `by`, its derivative by that numeric covariate before centring."""
        values = {name: self._values(table, name) for name in self.covariates}
        cells = self.cells()
        matrix = np.ones((len(table), len(cells)), order="F")
        for column, (term, cell) in zip(matrix.T, cells, strict=True):
            if by is not None and by not in term:
                column[:] = 0
                continue
            for name in term:
                if name in cell:
                    column *= values[name] == cell[name]
                elif name != by:
                    column *= values[name]
        return pd.DataFrame(matrix, table.index, [self._name(*column) for column in cells])

    def _name(self, term: list[str], cell: dict[str, int]) -> str:
        levels = {name: self.levels[name][level] for name, level in cell.items()}
        return ":".join(name + levels.get(name, "") for name in term)

    def precision(self, table: pd.DataFrame) -> Array:
        """Of each column: that of the narrowest covariate in it."""
        of_column = dict(zip(table.columns, numpy_dtypes(table), strict=True))
        own = {
            name: max(precision_of(of_column[column]) for column in self.covariate(name).columns)
            for name in self.means
        }
        return np.array([max(own.get(name, EPS64) for name in term) for term, _ in self.cells()])

    def _values(self, table: pd.DataFrame, name: str) -> Array:
        covariate = self.covariate(name)
        if name in self.means:
            return numeric_values(table, covariate) - self.means[name]
        codes, found = pd.factorize(_column(table, covariate.columns[0]))
        given = [spelled(level) for level in found]
        if set(self.levels[name]) <= {"False", "True"}:  # R and Excel write TRUE
            given = [level.capitalize() for level in given]
        position = pd.Index(self.levels[name]).get_indexer(given)
        if (position < 0).any():
            raise InputError(
                f"{name} has the level {a_few(found[position < 0])}, which the fit has not seen. "
                f"Its levels are {a_few(self.levels[name], 10)}. Remove those samples."
            )
        return position[codes]

    def constraints(self, table: pd.DataFrame, weights: Array) -> Constraints | None:
        """A term sums to zero over a factor only if the model has the term without that factor."""
        cells = self.cells()
        terms = np.array([self._places[frozenset(term)] for term, _ in cells])
        summed = [
            [name for name in term if name in self.levels and self._is_spanned({*term} - {name}, i)]
            for i, term in enumerate(self.terms)
        ]
        columns = {(frozenset(t), frozenset(cell.items())): j for j, (t, cell) in enumerate(cells)}
        codes = {name: self._values(table, name) for name in self.levels}
        rows: dict[Any, list[int]] = {}
        indicators = np.arange(len(cells))
        fixed = np.full(len(cells), np.nan)
        for j, (term, cell) in enumerate(cells):
            if not summed[terms[j]]:
                continue
            for name in summed[terms[j]]:
                others = tuple(item for item in cell.items() if item[0] != name)
                rows.setdefault((terms[j], term.index(name), others), []).append(j)
            indicator = columns.get((frozenset(cell), frozenset(cell.items())))
            if cell.keys() <= self.props.keys():
                fixed[j] = math.prod(self.props[name][level] for name, level in cell.items())
            elif indicator is None:  # no column from which a fold could take its own share
                in_cell = np.all([codes[name] == level for name, level in cell.items()], axis=0)
                fixed[j] = np.average(in_cell, weights=weights)
            if indicator is not None:
                indicators[j] = indicator
        members = np.zeros((len(rows), len(cells)), bool)
        for row, key in zip(members, sorted(rows), strict=True):
            row[rows[key]] = True
        return Constraints(members, terms, indicators, fixed) if rows else None


def _is_factor(table: pd.DataFrame, covariate: Covariate) -> bool:
    if covariate.transform:
        return covariate.transform in AS_FACTOR
    return _column(table, covariate.name).dtype.kind not in "iuf"


def _check_width(columns: int, limit: int, what: str) -> None:
    if columns > limit:
        raise InputError(
            f"{what} gives {columns:,} columns, over the limit of {limit:,}. Is one of its factors "
            "an ID? Leave that out, or give the design as a matrix."
        )


def _distinct(column: pd.Series) -> Any:
    """Counted first, because spelling and sorting a million IDs takes seconds."""
    values = column.unique()
    _check_width(len(values), MOST_COLUMNS, f"Column {column.name!r}")
    return values


def check_present(table: pd.DataFrame, name: str) -> None:
    if name not in table.columns:
        near = difflib.get_close_matches(name, list(table.columns), cutoff=0.5) or table.columns
        raise InputError(
            f"The formula has {name!r}, which is not a column of the table. Did you mean "
            f"{a_few(near)}?"
        )


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    check_present(table, name)
    column = table[name]
    if column.ndim > 1:
        raise InputError(f"The table has several columns named {name!r}. Rename them.")
    if column.hasnans:
        row = int(np.argmax(column.isna()))
        raise InputError(
            f"Column {name!r} has no value in row {row} (counting from 0). Fill it in, or leave "
            f"such samples out by {DROP}."
        )
    return column.infer_objects()


def _numbers(table: pd.DataFrame, covariate: Covariate, name: str) -> Array:
    column = _column(table, name)
    if "years(" in covariate.name and _holds_dates(column):
        return _years(column)
    if column.dtype == object and is_mostly_numbers(column):
        with suppress(ValueError, TypeError):
            column = pd.to_numeric(column)
    if column.dtype.kind not in "biuf" or covariate.transform in AS_FACTOR:
        raise InputError(
            f"{covariate.name} needs numbers, but column {name!r} holds {column.dtype}."
        )
    return column.to_numpy(np.float64)


def _years(column: pd.Series) -> Array:
    dates = stamps(flat_index(pd.Index(column)))
    if dates is None:
        raise InputError(
            f"The dates of column {column.name!r} cannot be read in one way. Write them as "
            "2024-01-31."
        )
    return decimal_years(dates)


def numeric_values(table: pd.DataFrame, covariate: Covariate) -> Array:
    with np.errstate(all="ignore"):
        values = covariate.values(partial(_numbers, table, covariate))
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise InputError(
            f"{covariate.name} is {values[row]} in row {row} (counting from 0). Correct that value."
        )
    return values


def _is_plain_number(level: str) -> bool:
    try:
        return spelled(float(level)) == level
    except ValueError:
        return False


def _levels(column: pd.Series, explicit: bool) -> list[str]:
    """4, 4.0 and "4" are one level, whichever way a file was read."""
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} is complex. Give real numbers.")
    if not explicit and _holds_dates(column):
        raise InputError(
            f"Column {column.name!r} holds dates. For a trend, write years({column.name}), and "
            f"for a level for each date, C({column.name})."
        )
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [spelled(level) for level in _distinct(column).sort_values()]
    if column.dtype.kind in "iufmM":
        return [spelled(level) for level in sorted(_distinct(column))]
    if not explicit:
        _refuse_text_among_numbers(column)
    levels = list(dict.fromkeys(spelled(level) for level in sorted(_distinct(column), key=str)))
    _refuse_look_alikes(levels, column.name)
    return levels


def _holds_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "m" or holds_dates(flat_index(pd.Index(column.unique())))


def _refuse_text_among_numbers(column: pd.Series) -> None:
    if is_mostly_numbers(column) and pd.to_numeric(column, errors="coerce").hasnans:
        raise InputError(
            f"Column {first_non_number(column)} (counting from 0), among numbers. Correct it or, "
            f"if they are levels, write C({column.name})."
        )


def _refuse_look_alikes(levels: list[str], name: Any) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        plain = "".join(unicodedata.normalize("NFKC", level).casefold().split())
        if (first := seen.setdefault(plain, level)) != level:
            # Two forms of one accent look the same unless they are escaped.
            looks_same = unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", level)
            one, other = map(ascii if looks_same else repr, (first, level))
            raise InputError(
                f"Column {name!r} has the levels {one} and {other}, which differ only in "
                "case, spacing or Unicode form. Spell them alike or, if they are two levels, "
                "rename one or make the column categorical."
            )


def _checked_props(
    props: Any,
    levels: Mapping[str, list[str]],
    covariates: Mapping[str, Covariate],
    terms: list[list[str]],
) -> dict[str, list[float]]:
    by_column = {covariates[name].argument: name for name in levels}
    by_column |= {name: name for name in levels}
    checked = {}
    if not isinstance(props, Mapping):
        raise InputError(
            'props must map each factor to its shares, such as {"sex": {"f": 0.5, "m": 0.5}}.'
        )
    for key, shares in props.items():
        if key not in by_column:
            raise InputError(
                f"props names {key!r}, but the formula's factors are {a_few(levels, 10)}."
            )
        own = levels[by_column[key]]
        listed = shares.items() if hasattr(shares, "items") else ()
        given = {spelled(level): share for level, share in listed}
        if given.keys() != set(own):
            raise InputError(
                f"props for {key} must be complete: one share for each of the levels "
                f"{a_few(own, 10)}, and no other."
            )
        values = [float(given[level]) for level in own]
        if not all(value >= 0 for value in values):
            raise InputError(f"props for {key} has a negative or missing share.")
        if abs(sum(values) - 1) > 1e-6:
            raise InputError(f"props for {key} must sum to 1, not {sum(values):g}.")
        checked[by_column[key]] = values
    for term in terms:
        factors = [name for name in term if name in levels]
        if checked.keys() & factors and not checked.keys() >= set(factors):
            raise InputError(
                f"props must be complete for the interaction {':'.join(term)}: give all its "
                "factors or none."
            )
    return checked
