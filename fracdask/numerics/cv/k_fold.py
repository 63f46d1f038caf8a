"""Scores from folds that were each fitted on their own training rows."""

from dataclasses import dataclass, fields

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, in_type, select_rows
from fracdask.numerics.centre import Centred, remove
from fracdask.numerics.cv.folds import Evidence, Fold
from fracdask.numerics.cv.scores import Candidates, FoldScores, Scored, Validation, Validator
from fracdask.numerics.kernel import Cost, Kernel, Projected


@dataclass(frozen=True, eq=False)
class KFold(Validation):
    folds: tuple[Fold, ...]
    scoring: str
    solver_cost: tuple[int, int, int, float] = (0, 0, 0, 0)  # of all folds, beyond their products

    name = "each factored on its own"

    def suits_float32(self, kernel: Kernel) -> bool:
        return all(fold.suits_float32 for fold in self.folds)

    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        return _Validator(kernel, self)

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        (rank, samples), count = kernel.factors.basis.shape, len(self.folds)
        members = (getattr(fold, field.name) for fold in self.folds for field in fields(fold))
        arrays = [member for member in members if isinstance(member, np.ndarray)]
        rows = len(kernel.factors.nuisance_basis) + rank + 1
        bases = 1 + sum(len(fold.rows) for fold in self.folds if fold.from_sums) // samples
        values = 3 * samples + 10 * rows + min(count * rows, 4 * samples)
        values += FoldScores.values(count, self.scoring) * candidates
        own = Cost(
            shared_bytes=kernel.bytes_with_copy(*arrays) + bases * rows * samples * kernel.itemsize,
            work_bytes=values * kernel.itemsize,
            flops=2 * sum(array.size for array in arrays) + 10 * rank * candidates * count,
        )
        return own.plus(Cost(*self.solver_cost))


class _Validator:
    def __init__(self, kernel: Kernel, validation: KFold) -> None:
        self.kernel, self.scoring = kernel, validation.scoring
        # A fold that is kept in float32 is widened only while it is used.
        self.folds = [
            fold if fold.projector.dtype == np.float32 else in_type(fold, kernel.dtype)
            for fold in validation.folds
        ]
        summed = {k: fold.rows for k, fold in enumerate(self.folds) if fold.from_sums}
        self.uses_sums, self.is_partition = bool(summed), False
        if summed:
            self.basis = kernel.factors.whole_basis().astype(kernel.dtype)
            self.left_out_bases = {k: self.basis[:, rows] for k, rows in summed.items()}
            rank, samples = self.basis.shape
            left_out = np.sort(np.concatenate(list(summed.values())))
            is_small = len(summed) == len(self.folds) and len(summed) * rank <= 4 * samples
            self.is_partition = is_small and np.array_equal(left_out, np.arange(samples))

    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        values, coordinates = centred.values, None
        total, kept = self._sums(values, work)
        if total is not None:
            shape = len(self.kernel.rates), values.shape[1]
            coordinates = work("coordinates", shape, values.dtype)
            np.copyto(coordinates, total[len(total) - len(coordinates) :])
        projected = self.kernel.project(centred, work, coordinates)
        alphas = candidates(projected)

        scores = FoldScores(self.kernel, centred, self.scoring, len(self.folds), alphas, work)
        for k, fold in enumerate(self.folds):
            if fold.projector.dtype != values.dtype:
                fold = in_type(fold, values.dtype)
            if fold.from_sums:
                assert total is not None
                sums = kept[k] if kept else self._left_out_sums(k, values, "sums", work)
                source = np.subtract(total, sums, out=sums)
            else:
                source = select_rows(values, fold.rows, work)
            trained = work.product("trained", fold.projector, source)
            evidence = _evidence(fold, trained, projected, work)
            if self.scoring == "correlation":
                moments = fold.moments(evidence, alphas, work)
                error = moments.error(evidence.spread, evidence.offset)
                scores.add(fold.test_weight, error, evidence.spread, moments)
            else:
                scores.add(fold.test_weight, fold.errors(evidence, alphas, work), evidence.spread)
        return Scored(projected, alphas, scores.result())

    def _sums(self, values: Array, work: Workspace) -> tuple[Array | None, list[Array]]:
        """Over all rows, and over those of each fold if they add up to that."""
        if not self.is_partition:
            return work.product("total", self.basis, values) if self.uses_sums else None, []
        kept = [self._left_out_sums(k, values, f"sums {k}", work) for k in self.left_out_bases]
        total = work("total", kept[0].shape, values.dtype)
        np.copyto(total, kept[0])
        for sums in kept[1:]:
            total += sums
        return total, kept

    def _left_out_sums(self, k: int, values: Array, name: str, work: Workspace) -> Array:
        return work.product(
            name, self.left_out_bases[k], select_rows(values, self.folds[k].rows, work)
        )


def _evidence(fold: Fold, trained: Array, projected: Projected, work: Workspace) -> Evidence:
    confounds = len(trained) - len(fold.test_basis)
    tested = select_rows(projected.centred.values, fold.test, work)
    estimates = np.vstack([trained[:confounds], fold.test_probes @ tested])
    actual = work("actual", tested.shape, tested.dtype)
    spread = remove(tested, fold.test_confounds, estimates, actual, work)
    agreement = work.product("agreement", fold.test_basis, actual)
    offset = fold.test_offsets @ estimates
    return Evidence(projected, trained[confounds:], agreement, spread, offset)
