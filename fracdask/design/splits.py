"""From `cv` and `groups` to checked lists of training and test rows."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.folds import assign_folds, folds_across
from fracdask.design.reach import are_blind, are_spread
from fracdask.design.rows import Rows
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.scores import MSE
from fracdask.numerics.factor.problem import Problem
from fracdask.options import checked_whole

CLOSED_FORMS = {"loo": "leave one out", "gcv": "generalised cross-validation"}
MOST_FOLDS = 10_000


class Splits(NamedTuple):
    method: str  # "folds", or the name of a closed form
    listed: list[Split]
    description: str


def checked_splits(
    cv: Any,
    groups: Any,
    problem: Problem,
    scoring: str,
    runs: Array | None = None,
    shuffle_seed: int | None = None,
) -> Splits:
    if problem.samples < 2:
        raise InputError("Cross-validation needs at least two samples.")
    codes = None if groups is None else group_codes(groups, len(problem.matrix))
    is_count = cv is None or isinstance(cv, int | np.integer)
    _check_seed(shuffle_seed, is_count)
    if isinstance(cv, str):
        return Splits(_closed_form(cv, codes, scoring), [], CLOSED_FORMS[cv])
    if is_count and codes is None:
        fold_of, description = assign_folds(cv, problem, runs, shuffle_seed)
        splits = _held_out_in_turn(fold_of)
    elif is_count:
        splits, description = _of_groups(cv, codes, problem.weights, shuffle_seed)
    else:
        splits = _given(cv, codes, problem.matrix)
        source = f"from {type(cv).__name__}" if hasattr(cv, "split") else "as listed"
        description = f"{len(splits)}, {source}"
    listed = list(islice(splits, MOST_FOLDS + 1))
    if not 0 < len(listed) <= MOST_FOLDS:
        raise InputError(
            f'cv must give 1 to {MOST_FOLDS:,} splits. For leave-one-out, use cv="loo".'
        )
    listed = [_checked(split, k, problem.weights, scoring) for k, split in enumerate(listed)]
    if codes is not None and not is_count:
        refuse_cut_groups(listed, groups, problem.weights, type(cv).__name__)
    if not are_blind(listed, problem):
        return Splits("folds", listed, description)
    if is_count and codes is None and (across := _second_try(cv, problem, runs)):
        return across
    raise InputError(
        "No fold can choose a penalty: the columns that its test rows use are zero, or constant, "
        'in its training rows, as with a column for each trial or each group. Use cv="gcv", or '
        "folds that cut across those columns, such as shuffled ones (`shuffle_seed`)."
    )


def among_rows_in_use(cv: Any, rows: Rows) -> Any:
    """Listed folds number the design's rows as they were given."""
    if not rows.left_out or isinstance(cv, str) or not isinstance(cv, Iterable):
        return cv
    kept, ones = rows.kept, np.ones(rows.labels.size)
    listed = [_checked(split, k, ones, MSE) for k, split in enumerate(islice(cv, MOST_FOLDS + 1))]
    highest = max((part.max() for split in listed for part in split), default=0)
    if highest == len(kept) - 1 < kept[-1]:
        raise InputError(
            f"The folds count {len(kept):,} samples, as many as are in use. They must number all "
            f"{rows.labels.size:,} rows of the design, those that are left out included."
        )
    return [
        [np.searchsorted(kept, part[np.isin(part, kept)]) for part in split] for split in listed
    ]


def _check_seed(seed: Any, is_count: bool) -> None:
    if seed is None:
        return
    checked_whole(seed, "shuffle_seed", 0)
    if not is_count:
        raise InputError("shuffle_seed has no effect on this cv. Give a number of folds.")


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


def group_codes(groups: Any, samples: int) -> Array:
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


def _given(cv: Any, codes: Array | None, matrix: Array) -> list[Any]:
    if hasattr(cv, "split"):
        try:
            with warnings.catch_warnings():
                # Whether it has kept the groups whole is checked afterwards.
                warnings.filterwarnings("ignore", "The groups parameter is ignored")
                return list(islice(cv.split(matrix, groups=codes), MOST_FOLDS + 1))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{type(cv).__name__} cannot split these samples ({error}). Change it, or give "
                "its splits as a list."
            ) from None
    if not isinstance(cv, Iterable):
        raise InputError(f"cv must be a whole number, a splitter or a list of splits, not {cv!r}.")
    if codes is not None:
        raise InputError("groups has no effect on a list of splits. Give one or the other.")
    return list(islice(cv, MOST_FOLDS + 1))


def _of_groups(
    cv: Any, codes: Any, weights: Array, seed: int | None
) -> tuple[Iterable[Split], str]:
    counted = np.flatnonzero(weights)
    present = np.unique(codes[counted])
    folds = len(present) if cv is None else int(cv)
    if not 2 <= folds <= len(present):
        raise InputError(
            f"cv asks for {folds} folds, but there are {len(present)} groups. Give 2 to "
            f"{len(present)}."
        )
    fold_of_group = np.zeros(codes.max() + 1, np.int64)
    if folds == len(present):
        fold_of_group[present], kind = np.arange(folds), "one for each group"
    else:
        from sklearn.model_selection import GroupKFold

        splitter = GroupKFold(folds, shuffle=seed is not None, random_state=seed)
        for k, (_, test) in enumerate(splitter.split(counted, groups=codes[counted])):
            fold_of_group[codes[counted[test]]] = k
        kind = "of whole groups" if seed is None else f"of whole groups, shuffled with seed {seed}"
    return _held_out_in_turn(fold_of_group[codes]), f"{folds}, {kind}"


def _held_out_in_turn(fold_of: Array) -> Iterable[Split]:
    for k in range(fold_of.max() + 1):
        yield np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)


def refuse_cut_groups(splits: Sequence[Split], groups: Any, weights: Array, splitter: str) -> None:
    groups, codes = np.asarray(groups), group_codes(groups, len(weights))
    for k, split in enumerate(splits):
        train, test = (rows[weights[rows] > 0] for rows in split)
        if len(cut := test[np.isin(codes[test], codes[train])]):
            raise InputError(
                f"Split {k} of {splitter} has group {str(groups[cut[0]])!r} in both its training "
                "and its test set. Give a number of folds or a splitter that keeps groups whole, "
                "such as GroupKFold, or leave `groups` out."
            )


def _second_try(count: int | None, problem: Problem, runs: Array | None) -> Splits | None:
    """Folds that cut across the columns, as across conditions that each run has for itself."""
    for fold_of, description in folds_across(count, problem, runs):
        splits = list(_held_out_in_turn(fold_of))
        if are_spread(splits, problem):
            return Splits("folds", splits, description)
    return None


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
