"""Which columns of a table are values, and which describe its rows."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few

ID_NAME = re.compile(
    r"(.*[\W_])?id|index|unnamed: 0|chr|chrom|chromosome|gweight|"
    r"(sample|subject|subj|participant|patient|donor|cell|row|gene|entrez|probe)(id)?",
    re.IGNORECASE,
)
# Beside a chromosome column, as featureCounts and BED files have them.
LOCUS_NAMES = {"start", "end", "length", "width"}


def is_named_like_id(name: Any) -> bool:
    return bool(ID_NAME.fullmatch(str(name)))


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def looks_like_id(column: pd.Series) -> bool:
    """Named like an ID, and holding text, or whole numbers other than an indicator's."""
    if not is_named_like_id(column.name):
        return False
    if not is_numeric(column.dtype):
        return True
    values = column.to_numpy(float, na_value=np.nan)
    return bool((values == np.round(values)).all() and np.abs(values).max(initial=0) > 1)


def annotation_names(names: Sequence[Any], listed: Collection[Any], where: Any) -> set[Any]:
    """The columns of a table of targets that are annotations by their name alone."""
    if unknown := [name for name in listed if name not in names]:
        raise InputError(f"annotations lists {a_few(unknown)}, but {where} has {a_few(names, 10)}.")
    locus = any(str(name).lower() in ("chr", "chrom", "chromosome") for name in names)
    known = (n for n in names if is_named_like_id(n) or (locus and str(n).lower() in LOCUS_NAMES))
    return {*listed, *known}


def with_sample_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the index of a column that labels the samples, if there is one."""
    for position, name in enumerate(frame.columns):
        if position and not is_named_like_id(name):
            continue
        column = frame.iloc[:, position]
        # A column of numbers with a typing error in it is text too, but not a label.
        text = (
            not is_numeric(column.dtype)
            and pd.to_numeric(column.astype(str), errors="coerce").isna().all()
        )
        if (text or looks_like_id(column)) and column.is_unique and not column.hasnans:
            others = np.arange(frame.shape[1]) != position
            return frame.iloc[:, others].set_axis(pd.Index(column))
    return frame
