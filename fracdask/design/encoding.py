"""Turn a table into a matrix with a column for every level, in a way that a result can store."""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.formula import AS_FACTOR, TRANSFORMS, Covariate, Formula
from fracdask.errors import InputError, a_few
from fracdask.files.tables.columns import first_non_number, is_mostly_numbers
from fracdask.files.tables.frames import numpy_dtypes
from fracdask.files.tables.text import Wanted
from fracdask.labels.comparison import spelled
from fracdask.labels.forms import is_dates
from fracdask.numerics.arrays import EPS64, Array, precision_of
from fracdask.numerics.factor.constraints import Constraints

MOST_COLUMNS = 20_000
# Constraining a term takes time by the cube of its columns, and memory by their square.
MOST_COLUMNS_OF_A_TERM = 10_000
DATE = re.compile(r"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?:[T ][\d:.+\-Z]+)?")


@dataclass(frozen=True)
class Encoding:
    covariates: dict[str, list[str]]  # name: [column, transform]
    terms: list[list[str]]
    levels: dict[str, list[str]]  # of the factors
    means: dict[str, float]  # of the numeric covariates
    props: dict[str, list[float]]
    centred: bool = True  # as it is with an intercept

    @classmethod
    def learn(cls, formula: Formula, table: pd.DataFrame, props: Any, weights: Array) -> "Encoding":
        _check_width(len(formula.terms), MOST_COLUMNS, "The formula")
        covariates = {c.name: c for term in formula.terms for c in term}
        levels, means = {}, {}
        for name, covariate in covariates.items():
            column = _column(table, covariate)
            if covariate.transform in AS_FACTOR or (
                column.dtype.kind not in "iuf" and not covariate.transform
            ):
                levels[name] = _levels(column, explicit=bool(covariate.transform))
            else:
                mean = float(np.average(numeric_values(table, covariate), weights=weights))
                means[name] = mean if formula.intercept else 0.0
        terms = [[covariate.name for covariate in term] for term in formula.terms]
        counts = [math.prod(len(levels.get(name, [""])) for name in term) for term in terms]
        _check_width(sum(counts), MOST_COLUMNS, "The formula")
        for term, count in zip(terms, counts, strict=True):
            _check_width(count, MOST_COLUMNS_OF_A_TERM, f"The term {':'.join(term)}")
        given = _checked_props(props or {}, levels, covariates, terms)
        named = {name: list(covariate) for name, covariate in covariates.items()}
        return cls(named, terms, levels, means, given, formula.intercept)

    @property
    def wanted(self) -> Wanted:
        """How to read a new table, so that its levels are spelled as these are."""
        columns = [column for column, _ in self.covariates.values()]
        text = [
            self.covariates[name][0]
            for name, levels in self.levels.items()
            if not all(map(_is_plain_number, levels))
        ]
        return Wanted(columns, text=text)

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
        names, matrix = [], np.ones((len(table), len(cells := self.cells())), order="F")
        for column, (term, cell) in zip(matrix.T, cells, strict=True):
            names.append(
                ":".join(
                    name + (self.levels[name][cell[name]] if name in cell else "") for name in term
                )
            )
            for name in term:
                column *= (
                    values[name] == cell[name]
                    if name in cell
                    else 1
                    if name == by
                    else values[name]
                )
            column *= by is None or by in term
        return pd.DataFrame(matrix, table.index, names)

    def precision(self, table: pd.DataFrame) -> Array:
        """Of each column: that of the narrowest covariate in it."""
        dtypes = numpy_dtypes(table[[self.covariates[name][0] for name in self.means]])
        own = dict(zip(self.means, map(precision_of, dtypes), strict=True))
        return np.array([max(own.get(name, EPS64) for name in term) for term, _ in self.cells()])

    def _values(self, table: pd.DataFrame, name: str) -> Array:
        covariate = Covariate(*self.covariates[name])
        if name in self.means:
            return numeric_values(table, covariate) - self.means[name]
        codes, found = pd.factorize(_column(table, covariate))
        position = pd.Index(self.levels[name]).get_indexer([spelled(level) for level in found])
        if (position < 0).any():
            raise InputError(
                f"{name} has the level {a_few(found[position < 0])}, which the fit has not seen. "
                f"Its levels are {a_few(self.levels[name], 10)}. Remove those samples."
            )
        return position[codes]

    def constraints(self) -> Constraints | None:
        cells = self.cells()
        place = {
            (frozenset(term), frozenset(cell.items())): j for j, (term, cell) in enumerate(cells)
        }
        rows: dict[Any, list[int]] = {}
        # Without an intercept the first factor takes its place, as in R.
        factors = [term for term in self.terms if len(term) == 1 and term[0] in self.levels]
        cell_means = None if self.centred else next(iter(factors), None)
        indicators, fixed = np.arange(len(cells)), np.full(len(cells), np.nan)
        for j, (term, cell) in enumerate(cells):
            for name in reversed(cell) if term != cell_means else ():
                others = tuple(item for item in cell.items() if item[0] != name)
                rows.setdefault((self.terms.index(term), term.index(name), others), []).append(j)
            if cell:
                indicators[j] = place[frozenset(cell), frozenset(cell.items())]
            if cell and cell.keys() <= self.props.keys():
                fixed[j] = math.prod(self.props[name][level] for name, level in cell.items())
        members = np.zeros((len(rows), len(cells)), bool)
        for row, key in zip(members, sorted(rows), strict=True):
            row[rows[key]] = True
        terms = np.array([self.terms.index(term) for term, _ in cells])
        return Constraints(members, terms, indicators, fixed) if rows else None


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


def _column(table: pd.DataFrame, covariate: Covariate) -> pd.Series:
    name = covariate.column
    if name not in table.columns:
        near = difflib.get_close_matches(name, list(table.columns), cutoff=0.5) or table.columns
        raise InputError(
            f"The formula has {name!r}, which is not a column of the table. Did you mean "
            f"{a_few(near)}?"
        )
    column = table[name]
    if column.ndim > 1:
        raise InputError(f"The table has several columns named {name!r}. Rename them.")
    if column.hasnans:
        row = int(np.argmax(column.isna()))
        raise InputError(
            f"Column {name!r} has no value in row {row} (counting from 0). Fill it in, or remove "
            "that sample from the table and the targets."
        )
    return column.infer_objects()


def numeric_values(table: pd.DataFrame, covariate: Covariate) -> Array:
    column = _column(table, covariate)
    if column.dtype == object and is_mostly_numbers(column):
        column = pd.to_numeric(column, errors="coerce").pipe(lambda n: column if n.hasnans else n)
    if column.dtype.kind not in "biuf" or covariate.transform not in ("", *TRANSFORMS):
        raise InputError(
            f"{covariate.name} needs numbers, but column {covariate.column!r} holds {column.dtype}."
        )
    with np.errstate(all="ignore"):
        values = TRANSFORMS.get(covariate.transform, np.asarray)(column.to_numpy(np.float64))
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
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [spelled(level) for level in _distinct(column).sort_values()]
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} is complex. Give real numbers.")
    if not explicit and _holds_dates(column):
        raise InputError(
            f"Column {column.name!r} holds dates. Convert it to numbers, or write C({column.name})."
        )
    if column.dtype.kind in "mM":
        return [str(level) for level in sorted(_distinct(column))]
    if column.dtype.kind in "iuf":
        return [spelled(level) for level in sorted(_distinct(column))]
    if not explicit:
        _refuse_text_among_numbers(column)
    levels = list(dict.fromkeys(spelled(level) for level in sorted(_distinct(column), key=str)))
    _refuse_look_alikes(levels, column.name)
    return levels


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "mM" or is_dates(column):
        return True
    return all(DATE.fullmatch(str(value)) for value in column.unique())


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
    by_column = {covariates[name].column: name for name in levels} | {name: name for name in levels}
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
        given = (
            {spelled(level): share for level, share in shares.items()}
            if hasattr(shares, "items")
            else {}
        )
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
