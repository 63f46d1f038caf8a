"""The fractions or alphas at which a model is fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.design.checks import real_array
from fracdask.errors import InputError, a_few
from fracdask.numerics.arrays import Array

DEFAULT_FRACTIONS = np.arange(1, 21) / 20
SHARED_FRACTIONS = np.concatenate([[0.001, 0.003, 0.01, 0.03], DEFAULT_FRACTIONS])
MOST_LEVELS = 10_000


@dataclass(frozen=True)
class Levels:
    """The strengths of the penalty, along the dimension `fraction` or `alpha`."""

    dim: str
    values: Array

    @property
    def other(self) -> str:
        """The measure that differs between targets."""
        return "alpha" if self.dim == "fraction" else "fraction"


def default_levels(per_target: bool) -> Levels:
    return checked_levels(None, None, per_target)


def checked_levels(fractions: Any, alphas: Any, per_target: bool = True) -> Levels:
    if fractions is not None and alphas is not None:
        raise InputError("Give either fractions or alphas, not both.")
    if alphas is not None:
        return Levels("alpha", _checked(real_array(alphas, "alphas"), "alphas", np.inf))
    default = DEFAULT_FRACTIONS if per_target else SHARED_FRACTIONS
    given = real_array(default if fractions is None else fractions, "fractions")
    if given.dtype == np.float32:
        given = given.astype(str)  # 0.3 in float32 means 0.3
    # Rounded, so that .sel(fraction=0.3) finds 0.1 + 0.2.
    return Levels("fraction", _checked(given.astype(np.float64).round(12), "fractions", 1))


def _checked(given: Array, name: str, largest: float) -> Array:
    values = np.atleast_1d(given).astype(np.float64)
    if values.ndim != 1 or not 0 < len(values) <= MOST_LEVELS:
        raise InputError(
            f"{name} must be a number or a flat list of 1 to {MOST_LEVELS:,} numbers, but has "
            f"shape {values.shape}."
        )
    outside = values[~((values >= 0) & (values <= largest))]
    if len(outside):
        raise InputError(f"{name} must lie in [0, {largest}], but include {a_few(outside)}.")
    unique, counts = np.unique(values, return_counts=True)
    if len(unique) < len(values):
        raise InputError(f"{name} repeat {a_few(unique[counts > 1])}. List each only once.")
    return values
