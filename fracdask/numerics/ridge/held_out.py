"""What the whole design's factors say of a fold, before anything is fitted to it."""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.at_nodes import NodeFold
from fracdask.numerics.cv.folds import Split, Tested
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.ridge.nodes import Nodes

# Of a direction's squared length, the training rows have either next to nothing or a fair share.
# Between these, only a factoring of the fold can tell it from rounding.
NONE, SOME = 1e-11, 1e-5
# So few directions outside the design's span get a basis of their own.
FEW_SPARE = 64
WIDEST_FOR_POWER = 1e12
POWER_STEPS, POWER_MARGIN, PROBES = 12, 1.5, 4


class HeldOut(NamedTuple):
    rows: Array  # g: all the rows that count and are not trained on
    tested: Tested
    position: Array  # of the test rows among those
    unseen: Array  # (g, u): the confounds that lie wholly in g
    to_actual: Array  # (g, test): from centred targets to the test rows less the fold's confounds
    highest_rate: float  # no less than the fold's own
    noise_gain: float  # the fold's least-squares error ÷ the variance, for pure noise

    def on_test_rows(self, operators: Array) -> Array:
        """(…, g, g) to (…, g, test), without what training cannot estimate."""
        return _on_test_rows(operators, self.position, self.tested.unknown)

    def as_fold(self, nodes: Nodes, rows: Array, operators: Array) -> NodeFold:
        to_actual, tested = self.to_actual.astype(operators.dtype), self.tested
        return NodeFold(nodes, self.rows, to_actual, tested.mean, tested.weight, rows, operators)


def _on_test_rows(operators: Array, position: Array, unknown: Array) -> Array:
    own = operators if len(position) == operators.shape[-1] else operators[..., position]
    if unknown.size:
        own -= own @ unknown @ unknown.T
    return own


class Outside(NamedTuple):
    """The directions among the samples that the design does not span."""

    removed: Array  # (c + f, n): the confounds and the unpenalised components
    basis: Array | None  # (spare, n), if they are few

    @classmethod
    def of(cls, factors: Factors) -> "Outside":
        roots, free, spare = factors.root_weights, factors.unpenalised, factors.spare_samples
        parts = [factors.confounds.offset(roots), factors.nuisance_basis, factors.basis[:free]]
        removed = np.vstack(parts)
        if spare > max(FEW_SPARE, len(factors.rates) // 8):
            return cls(removed, None)
        basis = np.random.default_rng(0).normal(size=(spare, len(roots))) * (roots > 0)
        for _ in range(2 if spare else 0):
            for spanned in (removed, factors.basis[free:]):
                basis -= basis @ spanned.T @ spanned
            basis = np.linalg.qr(basis.T)[0].T
        return cls(removed, basis)

    def block(self, rows: Array, penalised: Array) -> Array:
        """Their projector among some rows, at which the penalised basis is `penalised`."""
        if self.basis is not None:
            return self.basis[:, rows].T @ self.basis[:, rows]
        removed = self.removed[:, rows]
        return np.eye(len(rows)) - removed.T @ removed - penalised.T @ penalised


def held_out(problem: Problem, factors: Factors, outside: Outside, split: Split) -> HeldOut | None:
    """None if the fold cannot be had from these factors exactly."""
    (train, test), counted, free = split, np.flatnonzero(problem.weights), factors.unpenalised
    rows, test = np.setdiff1d(counted, train), test[problem.weights[test] > 0]
    removed = outside.removed[:, rows]
    confounds = _restricted(removed[: len(removed) - free])
    with_free = _restricted(removed) if free else confounds
    # A fold gives 0 to an unpenalised column that it never sees, and does not project it out.
    if confounds is None or with_free is None or with_free[0].shape != confounds[0].shape:
        return None
    spectrum = _fold_spectrum(factors, outside, rows, confounds[0])
    if spectrum is None:
        return None
    bare = problem.columns(slice(0))
    tested = Tested.of(bare, remove_confounds(bare.subset(train))[0], test)
    position = np.searchsorted(rows, test)
    to_actual = _on_test_rows(confounds[1], position, tested.unknown)
    return HeldOut(rows, tested, position, confounds[0], to_actual, *spectrum)


def _restricted(removed: Array) -> tuple[Array, Array] | None:
    """The null space of I − removedᵀ removed, and its inverse elsewhere."""
    _, values, vectors = np.linalg.svd(removed, full_matrices=False)
    left = 1 - values**2
    if _is_unclear(left):
        return None
    seen = vectors[left > NONE]
    inverse = np.eye(removed.shape[1]) + seen.T * (1 / left[left > NONE] - 1) @ seen
    return vectors[left <= NONE].T, inverse


def _is_unclear(shares: Array) -> bool:
    return bool(((shares > NONE) & (shares < SOME)).any())


def _fold_spectrum(
    factors: Factors, outside: Outside, rows: Array, unseen: Array
) -> tuple[float, float] | None:
    """A bound on the fold's rates, and its gain of noise."""
    rates = factors.rates[factors.unpenalised :]
    basis = factors.basis[factors.unpenalised :, rows]
    kept, lost = np.zeros(0), basis
    if factors.spare_samples or unseen.size:
        shares, vectors = np.linalg.eigh(outside.block(rows, basis) + unseen @ unseen.T)
        if _is_unclear(shares):
            return None
        kept, lost = shares[shares > NONE], basis @ vectors[:, shares <= NONE]
    highest, gain = rates[-1], 1 + float(np.sum(1 / kept - 1)) / len(rows)
    if lost.size:
        # The weakest directions go first, so a wide fold is better conditioned than the whole.
        roots = np.sqrt(rates)[:, None]
        lost = lost * roots
        inverse = np.linalg.inv(lost.T @ lost)
        probes = np.random.default_rng(0).normal(size=(len(rates), PROBES))
        errors = inverse @ (lost.T @ (roots * probes))
        gain *= max(1, float(np.sum(errors**2)) / (PROBES * len(rows)))
        if lost.shape[1] < len(rates) and highest < WIDEST_FOR_POWER:
            for _ in range(POWER_STEPS):
                probes = rates[:, None] * (probes / np.linalg.norm(probes))
                probes -= lost @ (inverse @ (lost.T @ probes))
            highest = min(highest, POWER_MARGIN * float(np.linalg.norm(probes)))
    return float(highest / kept.min(initial=1)), gain
