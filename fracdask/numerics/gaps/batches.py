"""What the batches of one job share, and the memory that they take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.folds import GappedFold
from fracdask.numerics.gaps.kernel import GappedKernel
from fracdask.numerics.gaps.penalty import ColumnSums
from fracdask.numerics.gaps.training import Training, UnclearRankError
from fracdask.numerics.kernel import Cost, Kernel
from fracdask.numerics.ridge.kernel import RidgeKernel

# Beyond these, factoring a pattern costs little more, or the folds' bases take too much memory.
MOST_COLUMNS, MOST_SHARED_BYTES = 256, 2**26


class Batches(NamedTuple):
    whole: Training
    folds: tuple[GappedFold, ...]

    def kernel(self, complete: Kernel, targets: Array) -> GappedKernel:
        present = np.ascontiguousarray(np.isfinite(targets).T)
        spectra = self.whole.spectra(present)
        return GappedKernel(complete.factors, complete.precision, self.whole, present, spectra)


def prepare_batches(problem: Problem, splits: Sequence[Split]) -> Batches | None:
    try:
        whole = Training(problem, np.arange(len(problem.matrix)), ColumnSums(problem))
        return Batches(whole, tuple(GappedFold(problem, whole, split) for split in splits))
    except UnclearRankError:
        return None


def batch_cost(
    kernel: Kernel, problem: Problem, splits: Sequence[Split], candidates: int
) -> Cost | None:
    """`work_bytes` is for each target of a batch. None if batches do not suit the model."""
    samples, regressors = problem.matrix.shape
    size = regressors + problem.nuisance.shape[1] + 3
    constraints = 0 if problem.constraints is None else len(problem.constraints.members)
    rows = 3 * samples + sum(len(train) + len(test) for train, test in splits)
    shared = 8 * size * (rows + (1 + len(splits)) * 5 * size) + 16 * samples * len(splits)
    is_small = size <= min(samples, MOST_COLUMNS) and shared <= MOST_SHARED_BYTES
    if not (is_small and isinstance(kernel, RidgeKernel) and problem.tol is None):
        return None
    matrices = size * ((14 if splits else 10) * size + 4 * constraints)
    values = 5 * samples + matrices + candidates * (3 * regressors + 12)
    return Cost(shared_bytes=shared, thread_bytes=8 * 8 * samples * size, work_bytes=8 * values)
