"""A coefficient, or a weighted sum of coefficients, by name."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.design import Design
from fracdask.errors import InputError, a_few
from fracdask.numerics.arrays import Array


def weights_of(of: Any, design: Design) -> tuple[Array, float]:
    """Those of the regressors, and that of the intercept."""
    weights, offset = np.zeros(design.shape[1]), 0.0
    for name, weight in (of if isinstance(of, Mapping | pd.Series) else {str(of): 1.0}).items():
        if name == "intercept" and name not in design.regressors:
            if not design.problem.intercept:
                raise InputError('of="intercept" needs a design with an intercept.')
            offset = float(weight)
        else:
            weights[position(name, design.regressors)] = weight
    if not np.isfinite([*weights, offset]).all() or not (weights.any() or offset):
        raise InputError("`of` must have finite weights, not all of them 0.")
    return weights, offset


def described(design: Design, weights: Array, offset: float) -> str:
    named = dict(zip(map(str, design.regressors), weights.tolist(), strict=True))
    return str({name: own for name, own in {**named, "(intercept)": offset}.items() if own})


def position(name: Any, names: pd.Index) -> int:
    text = [str(each) for each in names]
    if str(name) not in text:
        near = difflib.get_close_matches(str(name), text, cutoff=0.4) or text
        raise InputError(f"There is no regressor {name!r}. The nearest names are {a_few(near)}.")
    return text.index(str(name))
