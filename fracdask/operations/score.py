"""How well a fitted model predicts new samples, without forming the predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, Workspace, column_lengths, ratio
from fracdask.numerics.centre import Centred, centre
from fracdask.numerics.cv.yardstick import SCORES, Yardstick, scores_of
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.kernel import Cost
from fracdask.operations.base import Outputs
from fracdask.operations.fitted_model import ApplyModel
from fracdask.operations.variables import STATUS, Status, Variable

CANCELS = 0.02


def scoring_geometry(problem: Problem) -> tuple[Array, dict[str, Any]]:
    """The matrix that takes coefficients to a prediction's coordinates, and `Score`'s fields.

    The last coordinate is along the mean, as far as the mean is not projected out.
    """
    _, _, remainder, lengths = remove_confounds(replace(problem, intercept=True))
    remainder[:, column_lengths(remainder) <= 64 * EPS64 * lengths] = 0
    basis, triangle = np.linalg.qr(remainder)
    fields = Yardstick.of(problem)._asdict() | {"basis": basis.T}
    return np.vstack([triangle, fields["mean_probe"] @ problem.matrix]), fields


@dataclass(frozen=True, eq=False)
class Score(ApplyModel):
    """Its last input is the new targets."""

    root_weights: Array
    nuisance_basis: Array
    basis: Array
    mean_probe: Array
    precision: float

    @property
    def variables(self) -> list[Variable]:
        variables = [Variable(name, self.sizes, self.dtype) for name in SCORES]
        if self.band_of is not None:
            sizes = {**dict(self.levels), "band": self.bands, "target": 1}
            variables.append(Variable("split_r2", sizes, self.dtype))
        return [*variables, STATUS]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        roots, tallies = self.root_weights.copy(), []
        for tile, image in self.images(inputs, np.dtype(np.float64), work):
            targets = inputs[-1][:, tile]
            predicted = image[..., :-1]
            variance = np.einsum("ftq,ftq->ft", predicted, predicted)
            for dtype in dict.fromkeys([self.dtype, "float64"]):
                nuisance, basis = self.once(("bases", dtype), partial(self._bases, dtype))
                centred = centre(targets, roots, True, nuisance, self.precision, work)
                actual = work.product("actual", centred.values.T, basis.T).astype(np.float64)
                covariance = np.einsum("ftq,tq->ft", predicted, actual) * centred.scale
                total = centred.total * centred.scale**2
                # A small error is a difference of large terms, which float32 does not hold.
                if not (
                    total - 2 * covariance + variance < CANCELS * centred.spread * centred.scale**2
                ).any():
                    break
            offset = self._along_mean(targets, centred.mean) - image[..., -1]
            offset -= self.mean_probe.sum() * inputs[0][:, tile].astype(np.float64)
            error = np.maximum(total - 2 * covariance + variance, 0) + offset**2

            varies, known = centred.total > centred.rounding, ~np.isnan(error)
            scores = scores_of(total, variance, covariance, error, varies, roots @ roots)
            for name, values in scores.items():
                np.atleast_2d(out[name])[:, tile] = np.where(known, values, np.nan)
            if self.band_of is not None:
                against = 2 * actual * centred.scale[:, None] - predicted
                parts = self._by_band(inputs[1][:, tile], against, total - error)
                split = np.where(known[:, None], ratio(parts, total, varies), np.nan)
                (out["split_r2"] if self.levels else out["split_r2"][None])[..., tile] = split
            status = np.where(varies, Status.ok, Status.constant)
            out["status"][tile] = np.where(known.all(axis=0), status, Status.non_finite)
            tallies.append(self.tested(tile, predicted, centred, out, work))
        return self.combined(tallies)

    def tested(
        self, tile: slice, predicted: Array, centred: Centred, out: Outputs, work: Workspace
    ) -> Array | None:
        """For a test of the scores. `predicted` (f, t, q) is in the terms of `basis`."""
        return None

    def _by_band(self, coef: Array, against: Array, explained: Array) -> Array:
        """(f, band, t): each band's prediction times twice the target less the whole prediction.

        What a wrong mean costs is shared among the bands in proportion to those parts' sizes.
        """
        assert self.band_of is not None
        members = self.band_of[:, None] == np.arange(self.bands)
        parts = ((against @ self.image[:, :-1].T * np.nan_to_num(coef)) @ members).swapaxes(1, 2)
        sizes = np.abs(parts) + ~parts.any(axis=1, keepdims=True)
        rest = explained[:, None] - parts.sum(axis=1, keepdims=True)
        return parts + rest * sizes / sizes.sum(axis=1, keepdims=True)

    def _bases(self, dtype: str) -> tuple[Array, Array]:
        return self.nuisance_basis.astype(dtype, copy=False), self.basis.astype(dtype, copy=False)

    def _along_mean(self, targets: Array, mean: Array) -> Array:
        if not len(self.nuisance_basis) or not self.mean_probe.any():
            return self.mean_probe.sum() * mean
        with np.errstate(invalid="ignore"):
            return self.mean_probe @ targets + 0 * mean

    @property
    def cost(self) -> Cost:
        base, (rank, samples) = super().cost, self.basis.shape
        return base._replace(
            shared_bytes=base.shared_bytes + 2 * (self.basis.nbytes + self.nuisance_basis.nbytes),
            work_bytes=base.work_bytes + 8 * (3 * samples + 2 * rank),
            tile=448,
            flops=base.flops + 2.0 * rank * samples,
        )
