"""K-fold scores at a cost, for each alpha, that grows with the rank and not its square."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled, for_blas
from fracdask.numerics.centre import Centred, remove
from fracdask.numerics.cv.folds import Fold, whole_basis
from fracdask.numerics.cv.scores import MSE, Scores, over_folds, ratio
from fracdask.numerics.ridge.filters import gain, quadratic_sums
from fracdask.numerics.ridge.fractions import alphas_for, length_shares
from fracdask.numerics.ridge.kernel import Projected, RidgeKernel

# Below this many units of rounding, a fold's targets or predictions count as constant.
FLAT = 30


def _select(values: Array, rows: Array, work: Workspace) -> Array:
    if len(rows) and (np.diff(rows) == 1).all():
        return values[rows[0] : rows[-1] + 1]
    out = work("rows", (len(rows), values.shape[1]), values.dtype)
    return np.take(values, rows, axis=0, out=out, mode="clip")


def _in_type(fold: Fold, dtype: np.dtype) -> Fold:
    members = ((field.name, getattr(fold, field.name)) for field in fields(fold))
    floats = {n: v for n, v in members if isinstance(v, np.ndarray) and v.dtype.kind == "f"}
    return replace(fold, **{name: for_blas(value, dtype) for name, value in floats.items()})  # type: ignore[arg-type]


class FoldValidator:
    def __init__(
        self, kernel: RidgeKernel, folds: Sequence[Fold], scoring: str, own_fractions: Array | None
    ) -> None:
        self.own_fractions = own_fractions
        self.kernel, self.scoring, dtype = kernel, scoring, kernel.dtype
        self.folds = [_in_type(fold, dtype) for fold in folds]
        summed = [fold for fold in folds if fold.from_sums]
        samples = len(kernel.root_weights)
        self.mean_weight = float(np.mean(kernel.root_weights**2))
        self.partition = False
        if summed:
            self.basis = whole_basis(kernel.factors).astype(dtype)
            self.left_out_bases = [
                self.basis[:, fold.rows] if fold.from_sums else None for fold in folds
            ]
            left_out = np.concatenate([fold.rows for fold in summed])
            once = np.array_equal(np.sort(left_out), np.arange(samples))
            self.partition = (
                once and len(summed) == len(folds) and len(folds) * len(self.basis) <= 4 * samples
            )
        self.uses_sums = bool(summed)

    def score(
        self, centred: Centred, candidates: Callable[[Projected], Array], work: Workspace
    ) -> tuple[Projected, Array, Scores]:
        values, dtype = centred.values, self.kernel.dtype
        total, coordinates, kept = None, None, []
        if self.partition:  # the folds' own sums add up to the whole, so one pass gives both
            kept = [
                self._left_out_sums(k, values, f"sums {k}", work) for k in range(len(self.folds))
            ]
            total = work("total", kept[0].shape, dtype)
            np.copyto(total, kept[0])
            for sums in kept[1:]:
                total += sums
        elif self.uses_sums:
            total = work.product("total", self.basis, values)
        if total is not None:
            coordinates = work("coordinates", (len(self.kernel.rates), values.shape[1]), dtype)
            np.copyto(coordinates, total[len(total) - len(coordinates) :])
        projected = self.kernel.project(centred, work, coordinates)
        alphas = candidates(projected)

        scores = work("fold scores", (len(self.folds), *alphas.shape), dtype)
        pooled = work("pooled", alphas.shape, dtype)
        pooled[...] = 0
        errors = work("fold errors", scores.shape, dtype) if self.scoring == "correlation" else None
        for k, fold in enumerate(self.folds):
            if fold.from_sums:
                sums = kept[k] if kept else self._left_out_sums(k, values, "sums", work)
                source = np.subtract(total, sums, out=sums)  # type: ignore[arg-type]
            else:
                source = _select(values, fold.rows, work)
            trained = work.product("trained", fold.projector, source)
            error = self._score_fold(fold, trained, projected, alphas, scores[k], work)
            pooled += error
            if errors is not None:
                np.multiply(error, -self.mean_weight / fold.test_weight, out=errors[k])
        found = over_folds(scores, pooled, work)
        if errors is not None:
            found = found._replace(by_error=over_folds(errors, pooled, work.of("errors")))
        return projected, alphas, found

    def _left_out_sums(self, k: int, values: Array, name: str, work: Workspace) -> Array:
        basis = self.left_out_bases[k]
        assert basis is not None
        return work.product(name, basis, _select(values, self.folds[k].rows, work))

    def _score_fold(
        self,
        fold: Fold,
        trained: Array,
        projected: Projected,
        alphas: Array,
        out: Array,
        work: Workspace,
    ) -> Array:
        """Write the fold's scores to `out`, and return its squared errors."""
        centred, dtype = projected.centred, trained.dtype
        confounds = len(trained) - len(fold.test_basis)
        z, tested = trained[confounds:], _select(centred.values, fold.test, work)
        estimates = np.vstack([trained[:confounds], fold.test_probes @ tested])
        actual = work("actual", tested.shape, dtype)
        spread = remove(tested, fold.test_confounds, estimates, actual, work)
        offset = fold.test_offsets @ estimates
        agreement = work.product("agreement", fold.test_basis, actual)
        error = work("error", alphas.shape, dtype)
        if self.own_fractions is not None:
            own = work.of("fold")
            alphas = alphas_for(
                self.own_fractions, fold.rates, length_shares(fold.rates, z, own)[0], own
            )
        if fold.lasso is not None:
            coef = fold.lasso.solve(z, alphas, projected.converged)[0]
            variance = np.einsum("tfp,tfp->ft", coef @ fold.cross, coef)
            covariance, mean = np.einsum("tfp,pt->ft", coef, agreement), (coef @ fold.basis_means).T
        elif self.scoring == "correlation":
            variance, covariance, mean = work("moments", (3, *alphas.shape), dtype)
            none = np.zeros_like(z)
            _prediction_squares(fold, z, none, 0 * offset, alphas, variance, work)
            quadratic_sums(fold.rates, none, agreement * z, alphas, covariance)
            quadratic_sums(fold.rates, none, fold.basis_means[:, None] * z, alphas, mean)
        if fold.lasso is not None or self.scoring == "correlation":
            error[...] = spread - 2 * covariance + variance + (offset - mean) ** 2
        else:
            _prediction_squares(fold, z, agreement, offset, alphas, error, work)
            error += (spread + offset**2).astype(dtype)
        np.maximum(error, 0, out=error)

        if self.scoring == MSE:
            np.multiply(error, -self.mean_weight / fold.test_weight, out=out)
            return error
        share = fold.test_weight / (self.mean_weight * len(centred.values))
        floor = share * ((FLAT * np.finfo(dtype).eps) ** 2 * centred.spread + centred.rounding)
        varies = spread > floor
        if self.scoring == "r2":
            out[...] = ratio(spread - error, spread, varies)
        else:
            defined = varies & (variance > 1e-24 * share * centred.total)
            out[...] = ratio(covariance, np.sqrt(np.abs(variance * spread)), defined).clip(-1, 1)
        return error


def _prediction_squares(
    fold: Fold,
    z: Array,
    agreement: Array,
    offset: Array,
    alphas: Array,
    out: Array,
    work: Workspace,
) -> None:
    """The prediction's squared length, less twice its product with the test rows."""
    square, linear = work("square", z.shape, z.dtype), work.product("linear", fold.cross, z)
    _terms(z, fold.diagonal, agreement, fold.basis_means, offset, square, linear)
    quadratic_sums(fold.rates, square, linear, alphas, out)
    if len(fold.pair_products):
        _add_pairs(fold.rates, fold.pairs, fold.pair_products, z, alphas, out)


@compiled
def _terms(
    z: Array,
    diagonal: Array,
    agreement: Array,
    means: Array,
    offset: Array,
    square: Array,
    linear: Array,
) -> None:
    """`linear` comes in as cross @ z."""
    for i in range(len(z)):
        own, mean = diagonal[i], means[i]
        for t in range(z.shape[1]):
            square[i, t] = own * z[i, t] * z[i, t]
            linear[i, t] = (z[i, t] + z[i, t]) * (linear[i, t] - agreement[i, t] - mean * offset[t])


@compiled
def _add_pairs(
    rates: Array, pairs: Array, products: Array, z: Array, alphas: Array, out: Array
) -> None:
    one = out.dtype.type(1)
    for f in range(len(alphas)):
        for pair in range(len(products)):
            i, j = pairs[0, pair], pairs[1, pair]
            product, first, second = products[pair], rates[i], rates[j]
            for t in range(z.shape[1]):
                both = gain(alphas[f, t], first, one) * gain(alphas[f, t], second, one)
                out[f, t] += product * z[i, t] * z[j, t] * both
