"""Why samples are left out, and how a result counts them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import real_array
from fracdask.errors import InputError, a_few
from fracdask.labels.comparison import spelled
from fracdask.labels.keys import Labels
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import ALL, column_spans, part_of

LEFT_OUT = {
    "by_where": "that `where` does not select",
    "missing": "that lack a covariate",
    "skipped": "that `skip` takes from the start of a run",
    "design_only": "that only the design has",
    "targets_only": "that only the targets have",
}
PREFIX = "left_out_"


def counted(left_out: Mapping[str, Array], labels: Labels) -> dict[str, Any]:
    """As attributes. The first labels of samples without a partner may show a typing error."""
    attrs: dict[str, Any] = {}
    for reason, rows in left_out.items():
        if len(rows):
            attrs[PREFIX + reason] = len(rows)
        if len(rows) and labels.index is not None and reason.endswith("_only"):
            attrs[f"{PREFIX}{reason}_labels"] = a_few(map(spelled, labels.index[rows[:4]]), 3)
    return attrs


def in_words(attrs: Mapping[str, Any]) -> str:
    parts = []
    for reason, words in LEFT_OUT.items():
        if count := attrs.get(PREFIX + reason):
            labels = attrs.get(f"{PREFIX}{reason}_labels")
            parts.append(f"{count:,} {words}" + (f" ({labels})" if labels else ""))
    return "; ".join(parts)


def rows_with_nan(samples: int, *inputs: Any) -> Array:
    """An input of the wrong shape is left for its own check to name."""
    lacking = np.zeros(samples, bool)
    for given in inputs:
        values = np.zeros(0) if given is None else real_array(given, "design")
        if values.ndim in (1, 2) and len(values) == samples and values.size:
            values = values[:, None] if values.ndim == 1 else values
            for span in column_spans(values):
                lacking |= np.isnan(part_of(values, ALL, span)).any(axis=1)
    return np.flatnonzero(lacking)


def rows_not_selected(table: pd.DataFrame, where: Mapping[str, Any]) -> Array:
    selected = np.ones(len(table), bool)
    for name, wanted in where.items():
        if name not in table:
            raise InputError(f"`where` names {name!r}, but the table has {a_few(table, 10)}.")
        codes, found = pd.factorize(table[name])
        levels = pd.Index([spelled(level) for level in found])
        listed = [
            spelled(own) for own in (wanted if pd.api.types.is_list_like(wanted) else [wanted])
        ]
        if absent := [own for own in listed if own not in levels]:
            raise InputError(
                f"`where` asks for {a_few(absent)}, but column {name!r} has {a_few(levels, 20)}."
            )
        is_wanted = levels.isin(listed)
        folded = levels.str.strip().str.casefold()
        if len(alike := levels[folded.isin(folded[is_wanted]) & ~is_wanted]):
            raise InputError(
                f"Column {name!r} also has {a_few(alike)}, which differs from what `where` asks "
                "for only in case or spacing. Spell them alike, or list both."
            )
        selected &= (codes >= 0) & is_wanted[codes]
    return np.flatnonzero(~selected)
