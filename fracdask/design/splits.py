"""From `cv` and `groups` to checked lists of training and test rows."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factors import Problem
from fracdask.numerics.folds import Split
from fracdask.numerics.scoring import MSE

CLOSED_FORMS = ("loo", "gcv")
DEFAULT_FOLDS = 5
MOST_FOLDS = 10_000


def checked_splits(cv: Any, groups: Any, problem: Problem, scoring: str) -> list[Split] | str:
    """The splits, or the name of a closed form."""
    samples = len(problem.matrix)
    if np.count_nonzero(problem.weights) < 2:
        raise InputError("Cross-validation needs at least two samples.")
    codes = None if groups is None else _group_codes(groups, samples)
    if isinstance(cv, str):
        return _closed_form(cv, codes, scoring)
    listed = list(islice(_generate(cv, codes, problem.matrix), MOST_FOLDS + 1))
    if not 0 < len(listed) <= MOST_FOLDS:
        raise InputError(
            f'cv must give 1 to {MOST_FOLDS:,} splits. For leave-one-out, use cv="loo".'
        )
    return [_checked(split, k, problem.weights, scoring) for k, split in enumerate(listed)]


def _closed_form(cv: str, codes: Array | None, scoring: str) -> str:
    if cv not in CLOSED_FORMS:
        raise InputError(
            f'cv must be a number, a splitter, a list of splits, "loo" or "gcv", not {cv!r}.'
        )
    if codes is not None:
        raise InputError(
            f'cv="{cv}" cannot keep `groups` together. Leave cv out, to hold out each group.'
        )
    if scoring != MSE:
        raise InputError(
            f'scoring="{scoring}" needs folds of several samples, which cv="{cv}" does not have. '
            f'Use "{MSE}".'
        )
    return cv


def _group_codes(groups: Any, samples: int) -> Array:
    labels = np.asarray(groups)
    if labels.shape != (samples,):
        raise InputError(
            f"groups has shape {labels.shape}. Give one label for each of the {samples} samples."
        )
    codes, names = pd.factorize(labels, sort=labels.dtype != object)
    if (codes < 0).any():
        raise InputError(f"groups has no label for sample {np.argmin(codes)} (counting from 0).")
    if len(names) < 2:
        raise InputError("groups has a single group, so none can be held out. Give at least two.")
    return codes


def _generate(cv: Any, codes: Array | None, matrix: Array) -> Iterable[Any]:
    if hasattr(cv, "split"):
        try:
            return list(islice(cv.split(matrix, groups=codes), MOST_FOLDS + 1))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{type(cv).__name__} cannot split these samples ({error}). Change it, or give "
                "its splits as a list."
            ) from None
    if cv is None or isinstance(cv, int | np.integer):
        return _count_folds(cv, codes, len(matrix))
    if not isinstance(cv, Iterable):
        raise InputError(f"cv must be a whole number, a splitter or a list of splits, not {cv!r}.")
    if codes is not None:
        raise InputError("groups has no effect on a list of splits. Give one or the other.")
    return cv


def _count_folds(cv: Any, codes: Array | None, samples: int) -> Iterable[Split]:
    units, name = (samples, "samples") if codes is None else (int(codes.max()) + 1, "groups")
    folds = int(cv) if cv is not None else DEFAULT_FOLDS if codes is None else units
    if not 2 <= folds <= units:
        raise InputError(
            f"cv asks for {folds} folds, but there are {units} {name}. Give 2 to {units}."
        )
    if codes is None:
        sizes = [len(part) for part in np.array_split(np.arange(samples), folds)]
        fold_of = np.repeat(np.arange(folds), sizes)
    elif folds == units:
        fold_of = codes
    else:
        from sklearn.model_selection import GroupKFold

        return GroupKFold(folds).split(codes, groups=codes)  # type: ignore[no-any-return]
    return ((np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(folds))


def _checked(split: Any, k: int, weights: Array, scoring: str) -> Split:
    try:
        train, test = split
    except (TypeError, ValueError):
        raise InputError(f"Split {k} of cv is not a (train, test) pair.") from None
    train, test = (
        _rows(part, weights, f"{name} set of split {k}")
        for part, name in ((train, "training"), (test, "test"))
    )
    if len(shared := np.intersect1d(train, test)):
        raise InputError(
            f"The training and test sets of split {k} overlap, in sample {shared[0]} for one."
        )
    if scoring != MSE and np.count_nonzero(weights[test]) < 2:
        raise InputError(
            f'scoring="{scoring}" needs at least two samples in each test set, but split {k} has '
            f'one. Use fewer folds, or "{MSE}".'
        )
    return train, test


def _rows(given: Any, weights: Array, name: str) -> Array:
    samples = len(weights)
    rows = np.arange(samples)[given] if isinstance(given, slice) else np.asarray(given)
    if rows.dtype == bool and rows.shape == (samples,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise InputError(f"The {name} is empty.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= samples:
        raise InputError(f"The {name} must be row numbers from 0 to {samples - 1}, or a mask.")
    if not weights[rows].any():
        raise InputError(f"The {name} is empty in effect: all its samples have weight 0.")
    return np.sort(rows).astype(np.int64)
