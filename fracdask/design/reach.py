"""Whether the training rows of any fold know the columns that its test rows use."""

from collections.abc import Iterator, Sequence

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.pieces import ALL, part_of
from fracdask.numerics.factor.problem import Problem

COLUMNS_AT_ONCE = 16
# A column that so few samples use, such as a rare word, is not expected in every fold.
FEWEST_USES = 3
MOSTLY = 0.8
SAMPLED_COLUMNS = 1000


def in_use(problem: Problem, stride: int = 1) -> Iterator[Array]:
    """For some penalised columns at a time, the samples at which each is off its usual value."""
    counted, penalised = problem.weights > 0, np.flatnonzero(problem.penalty_weights)[::stride]
    middle = counted.sum() // 2
    for first in range(0, len(penalised), COLUMNS_AT_ONCE):
        values = part_of(problem.matrix, ALL, penalised[first : first + COLUMNS_AT_ONCE])
        usual = np.partition(values[counted], middle, axis=0)[middle]
        used = (values != usual) & counted[:, None]
        yield used[:, used.any(axis=0)]


def _sharing(splits: Sequence[Split], used: Array) -> Array:
    """For each column, how many folds (up to three) have it in both of their sets."""
    folds = np.zeros(used.shape[1], int)
    for train, test in splits:
        folds += used[train].any(axis=0) & used[test].any(axis=0)
        if folds.min(initial=3) >= 3:
            break
    return folds


def are_blind(splits: Sequence[Split], problem: Problem) -> bool:
    """As with a column for each trial. A trial's response may still reach over a fold's end."""
    stride = (problem.matrix.shape[1] // SAMPLED_COLUMNS) | 1  # odd, so as to meet every lag
    columns, enough = problem.matrix.shape[1] // stride, min(3, len(splits))
    seen = touched = spread = lost = 0
    for used in in_use(problem, stride):
        folds = _sharing(splits, used)
        seen, touched = seen + len(folds), touched + int(np.sum(folds > 0))
        spread += int(np.sum(folds >= enough))
        lost += int(np.sum((folds == 0) & (used.sum(axis=0) >= FEWEST_USES)))
        # A formula's blocking factor, such as the subject, is held out whole on purpose.
        if spread and (problem.constraints is not None or seen - lost > (1 - MOSTLY) * columns):
            return False
    return lost > MOSTLY * seen if spread else touched < seen / 2


def are_spread(splits: Sequence[Split], problem: Problem) -> bool:
    """Whether most columns turn up in several folds."""
    folds = np.concatenate([_sharing(splits, used) for used in in_use(problem)])
    return bool(np.mean(folds >= min(3, len(splits))) >= 0.5)
