"""What every kind of fold shares: its test rows, less the confounds that its training rows give."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths
from fracdask.numerics.factor.confounds import Confounds
from fracdask.numerics.factor.decomposition import decompose
from fracdask.numerics.factor.problem import Problem, Rows
from fracdask.numerics.kernel import Projected

Split = tuple[Array, Array]

# What is left of an estimable nuisance column is far below this share of its length.
UNSEEN_CUTOFF = 1e-8
# Nuisance is only extrapolated if its estimate adds this many samples' noise to the test rows.
# It is not a round number, which a ratio of two counts could equal but for rounding.
EXTRAPOLATION_LIMIT = 7.07
WILD = 1e6


class Tested(NamedTuple):
    """A fold's test rows, with what training cannot estimate (u) projected out."""

    rows: Array
    confounds: Array  # (test, c): the basis that is orthonormal on the training rows
    remainder: Array  # (test, p): the matrix, less its fit on those
    unknown: Array  # (test, u)
    mean: Array  # (test,), of length 1
    weight: float

    @classmethod
    def of(cls, problem: Problem, trained: Confounds, test: Array) -> "Tested":
        tested = problem.subset(test).weighted()
        trusted = _without_wild(trained, tested)
        confounds, remainder = trusted.evaluate(tested)
        unknown = _unknown_nuisance(problem, trusted, tested, confounds)
        if unknown.size:
            confounds -= unknown @ (unknown.T @ confounds)
            remainder -= unknown @ (unknown.T @ remainder)
        weight = float(tested.ones @ tested.ones)
        return cls(test, confounds, remainder, unknown, tested.ones / np.sqrt(weight), weight)

    def fields(self) -> dict[str, Any]:
        """Those of a `Fold` that describe its test rows."""
        removed = np.hstack([self.confounds, self.unknown])
        along_mean = self.mean @ removed
        centred = removed - np.outer(self.mean, along_mean)
        return {
            "test": self.rows,
            "test_weight": self.weight,
            "test_probes": np.vstack([self.unknown.T, self.mean]),
            "test_confounds": np.column_stack([centred, self.mean]),
            "test_offsets": np.append(-along_mean, 1.0),
        }


class Evidence(NamedTuple):
    """What one fold knows of a tile of targets."""

    projected: Projected
    z: Array  # (m, t): their coordinates in the training rows
    agreement: Array  # (m, t): the test basis times their centred test rows
    spread: Array  # (t,): the squares of those
    offset: Array  # (t,): their test rows along the mean


class Moments(NamedTuple):
    """Of a fold's predictions, (candidate, target)."""

    variance: Array
    covariance: Array
    mean: Array

    def error(self, spread: Array, offset: Array) -> Array:
        return spread - 2 * self.covariance + self.variance + (offset - self.mean) ** 2


@dataclass(frozen=True, kw_only=True)
class Fold(ABC):
    """A model that was fitted on the training rows alone."""

    rows: Array  # the training rows or, if `from_sums`, all the others
    from_sums: bool  # whether `projector` acts on sums over the training rows, or on those rows
    projector: Array  # (c + m, ·): to the coordinates of c confounds, then to z
    test: Array  # row numbers
    test_weight: float
    test_probes: Array  # (u + 1, test): what training cannot estimate, then the test rows' mean
    test_confounds: Array  # (test, c + u + 1): all that is removed from the test rows
    test_offsets: Array  # (c + u + 1,): what is left along the test rows' mean
    test_basis: Array  # (m, test)
    basis_means: Array  # (m,): the basis along the test rows' mean

    @property
    def suits_float32(self) -> bool:
        return False

    @abstractmethod
    def moments(self, evidence: Evidence, alphas: Array, work: Workspace) -> Moments: ...

    def errors(self, evidence: Evidence, alphas: Array, work: Workspace) -> Array:
        return self.moments(evidence, alphas, work).error(evidence.spread, evidence.offset)


def _without_wild(confounds: Confounds, tested: Rows) -> Confounds:
    """Directions that grow too much to be projected out again without rounding count as unseen."""
    growth = column_lengths(confounds.centred_nuisance(tested) @ confounds.directions)
    return replace(confounds, directions=confounds.directions * (growth < WILD * confounds.values))


def _unknown_nuisance(problem: Problem, confounds: Confounds, tested: Rows, basis: Array) -> Array:
    """A basis (test, u) of the nuisance that the training rows cannot see, or only extrapolate.

    `basis` is that of the confounds, orthonormal on the training rows, at the test rows.
    """
    nuisance, known = confounds.centred_nuisance(tested), confounds.directions
    rounding = problem.cutoff * problem.coarseness(problem.nuisance_precision)
    # Centring a column that is constant in training leaves rounding of its whole length.
    is_used = known.any(axis=1) | (confounds.nuisance_means != 0)
    lengths = np.maximum(column_lengths(nuisance), is_used)
    lengths *= np.maximum(rounding / UNSEEN_CUTOFF, 1)
    unknown = nuisance - (nuisance @ known) @ known.T
    unseen = decompose(unknown, lengths, UNSEEN_CUTOFF, gram=False).left
    assert unseen is not None
    left, values, _ = np.linalg.svd(basis - unseen @ (unseen.T @ basis), full_matrices=False)
    usual = max(1.0, tested.ones @ tested.ones / confounds.total_weight)
    return np.linalg.qr(np.hstack([unseen, left[:, values**2 > EXTRAPOLATION_LIMIT * usual]]))[0]
