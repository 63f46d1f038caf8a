"""Held-out scores from the Gram matrix of each target's own test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import EXTRAPOLATION_LIMIT, Moments, Split
from fracdask.numerics.cv.scores import MSE, Candidates, FoldScores, Scored, Validation, Validator
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.kernel import CANCELLATION, GappedKernel, gains, is_clear
from fracdask.numerics.gaps.stacks import gram_without_gaps, squares, whitening
from fracdask.numerics.gaps.training import Spectra, Training, UnclearRankError
from fracdask.numerics.kernel import Cost, Kernel, Projected

# Singular values of an orthonormal basis at some rows: between these, its rank there is unclear.
ABSENT, PRESENT = 1e-11, 1e-3
# The test rows' Gram matrix loses eps × the squares of the training basis at those rows.
GROWTH_LIMIT = 1e7
# Shares of that growth, and of the target's squares, below which a prediction is nearly constant.
FLAT_BY_GROWTH, FLAT_BY_TARGET = 1e-9, 1e-20


class GappedFold:
    """Its test columns are: unseen nuisance, the training basis, null directions, and ones."""

    def __init__(self, problem: Problem, whole: Training, split: Split) -> None:
        self.training = training = Training(problem, split[0], whole.penalty.sums)
        self.rows, tested = np.array(split[1], np.int64), problem.subset(split[1]).weighted()
        confounds, remainder = training.confounds.evaluate(tested)
        basis = np.hstack([confounds, remainder @ training.coef_map.T])
        unseen, hidden = _unseen(whole, training, self.rows), remainder @ training.penalty.null.T
        self.unseen, self.size = unseen.shape[1], float(np.sum(basis**2))
        self.columns = np.ascontiguousarray(np.column_stack([unseen, basis, hidden, tested.ones]))
        self.gram = self.columns.T @ self.columns
        self.weights = problem.weights * training.penalty.repeats

    def score(
        self, kernel: GappedKernel, projected: Projected, alphas: Array, scores: FoldScores
    ) -> None:
        """Add this fold to `scores`, and mark the targets that it finds unusual as not finite."""
        centred, usual = projected.centred, projected.centred.finite
        spectra = self.training.spectra(kernel.present)
        confounds, z = self.training.coordinates(spectra, centred.values)
        raw = self._raw_grams(kernel.present, centred.values)
        growth = self.size * squares(spectra.projector)
        usual &= spectra.usual & (growth < GROWTH_LIMIT)
        usual &= raw[:, -1, -1] > CANCELLATION * self.gram[-1, -1]
        weight: Any = np.where(usual, raw[:, -1, -1], 1)
        grams = self._in_own_basis(raw, spectra, confounds)
        grams = self._without_unknown(grams, weight / (kernel.present @ self.weights), usual)
        grams[~usual] = 0

        along_mean = grams[:, :-1, -1] / np.sqrt(weight)[:, None]
        about_mean = grams[:, :-1, :-1] - along_mean[..., None] * along_mean[:, None]
        agreement, spread = about_mean[:, -1, :-1], about_mean[:, -1, -1]
        kept = gains(kernel.rates_of(spectra), alphas)
        kept *= z[:, None]
        moments = Moments(
            np.einsum("tfm,tfm->ft", kept @ about_mean[:, :-1, :-1], kept),
            np.matvec(kept, agreement).T,
            np.matvec(kept, along_mean[:, :-1]).T,
        )
        if scores.scoring != MSE:
            usual &= is_clear(spread, raw[:, -2, -2], centred)
        is_correlation = scores.scoring == "correlation"
        if is_correlation:
            lengths = np.einsum("tfm,tfm->ft", kept, kept)
            flat = FLAT_BY_GROWTH * growth * lengths + FLAT_BY_TARGET * centred.spread
            usual &= ((moments.variance > flat) | (lengths == 0)).all(axis=0)
        error = moments.error(spread, along_mean[:, -1])
        scores.add(weight, error, spread, moments if is_correlation else None)

    def _raw_grams(self, present: Array, values: Array) -> Array:
        """Of the test columns, with each target put in before the ones."""
        count, size, tested = len(present), len(self.gram), values[self.rows]
        shared, grams = np.empty((count, size, size)), np.empty((count, size + 1, size + 1))
        gram_without_gaps(self.gram, self.columns, self.rows, present, shared)
        sums = tested.T @ self.columns
        grams[:, :-2, :-2] = shared[:, :-1, :-1]
        grams[:, -1] = grams[:, :, -1] = np.insert(shared[:, -1], -1, sums[:, -1], axis=1)
        grams[:, -2] = grams[:, :, -2] = np.insert(sums, -1, (tested**2).sum(axis=0), axis=1)
        return grams

    def _in_own_basis(self, grams: Array, spectra: Spectra, confounds: Array) -> Array:
        """The target also loses the confounds that its training rows give."""
        first, stop = self.unseen, self.unseen + spectra.projector.shape[1]
        components = slice(first + confounds.shape[1], stop)
        change = np.zeros((len(grams), stop + 2, grams.shape[1]))
        change[:, :first, :first], change[:, -2:, -2:] = np.eye(first), np.eye(2)
        change[:, first:stop, first:stop] = spectra.projector
        change[:, components, stop:-2] = spectra.shifts
        change[:, -2] -= np.vecmat(confounds, change[:, first : components.start])
        return change @ grams @ change.mT

    def _without_unknown(self, grams: Array, weight_ratio: Array, usual: Array) -> Array:
        """Project out what training cannot see or only extrapolates, and drop the confounds."""
        first, count = self.unseen, self.training.confound_count
        if first:
            inverse, is_whole = whitening(grams[:, :first, :first])
            usual &= is_whole
            along = inverse @ grams[:, :first, first:]
            grams = grams[:, first:, first:] - along.mT @ along
        confounds, rest = grams[:, :count, :count], grams[:, count:, count:]
        limits = EXTRAPOLATION_LIMIT * np.maximum(weight_ratio, 1)
        far = np.flatnonzero(usual & (squares(confounds) > limits**2))
        if len(far):
            values, vectors = np.linalg.eigh(confounds[far])
            lengths = np.sqrt(np.where(values > limits[far, None], values, np.inf))
            along = (vectors / lengths[:, None]).mT @ grams[far, :count, count:]
            rest[far] -= along.mT @ along
        return rest


def _unseen(whole: Training, training: Training, test: Array) -> Array:
    """An orthonormal basis, at the test rows, of the nuisance that vanishes on the others."""
    confounds, seen = whole.columns[:, : whole.confound_count], training.confound_count
    _, trained, right = np.linalg.svd(np.linalg.qr(confounds[training.rows], mode="r"))
    left, tested, _ = np.linalg.svd(confounds[test] @ right[seen:].T, full_matrices=False)
    if (trained[seen:] > ABSENT).any() or ((tested > ABSENT) & (tested < PRESENT)).any():
        raise UnclearRankError
    return left[:, tested > ABSENT]


@dataclass(frozen=True, eq=False)
class GappedFolds(Validation):
    """Made for one batch and never stored. `batch_cost` covers its memory."""

    folds: tuple[GappedFold, ...]
    scoring: str

    def suits_float32(self, kernel: Kernel) -> bool:
        return False

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        return Cost()

    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        assert isinstance(kernel, GappedKernel)
        return _Validator(kernel, self.folds, self.scoring)


@dataclass(frozen=True, eq=False)
class _Validator:
    kernel: GappedKernel
    folds: tuple[GappedFold, ...]
    scoring: str

    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        projected = self.kernel.project(centred, work)
        alphas, centred = candidates(projected), projected.centred
        scores = FoldScores(self.kernel, centred, self.scoring, len(self.folds), alphas, work)
        for fold in self.folds:
            fold.score(self.kernel, projected, alphas, scores)
        result = scores.result()
        centred.finite[~is_clear(result.error[-1], centred.spread, centred)] = False
        return Scored(projected, alphas, result)
