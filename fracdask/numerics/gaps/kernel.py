"""The steps of a ridge fit for one batch of targets, each with its own spectrum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.centre import Centred, centre
from fracdask.numerics.gaps.training import Spectra, Training
from fracdask.numerics.kernel import Projected, Summary
from fracdask.numerics.ridge.filters import gain
from fracdask.numerics.ridge.fractions import TOLERANCES, find_alphas
from fracdask.numerics.ridge.kernel import (
    MOST_PATH_STEPS,
    PATH_ENDS,
    PATH_STEPS_PER_DECADE,
    RidgeKernel,
)

# A difference of squares below this share of them has lost too many digits.
CANCELLATION = 1e-5
ROUNDING_MARGIN = 100


@dataclass(frozen=True, eq=False)
class GappedKernel(RidgeKernel):
    """`factors` are the complete design's. A target that it cannot vouch for stays not finite."""

    training: Training  # on all samples
    present: Array  # (t, n)
    spectra: Spectra

    @cached_property
    def own_units(self) -> Array:
        return 1 / self.spectra.inverse_eigenvalues[:, self.training.free]

    def rates_of(self, spectra: Spectra) -> Array:
        """(t, m), in each target's unit of alpha."""
        return (
            spectra.inverse_eigenvalues / self.spectra.inverse_eigenvalues[:, [self.training.free]]
        )

    @cached_property
    def own_rates(self) -> Array:
        return self.rates_of(self.spectra)

    def centre(self, targets: Array, work: Workspace) -> Centred:
        """The nuisance stays in. Gaps become 0."""
        roots, intercept = self.root_weights, self.factors.confounds.intercept
        filled = np.where(self.present.T, targets, np.float64(0))
        if intercept:  # a target's own mean in its gaps leaves that mean as it is
            means = roots**2 @ filled / (self.present @ roots**2)
            np.copyto(filled, means, where=~self.present.T)
        centred = centre(filled, roots, intercept, np.zeros((0, 0)), self.precision, work)
        np.copyto(centred.values, 0, where=~self.present.T)
        return centred

    def rotate(self, targets: Any, work: Workspace) -> Projected:
        return self.project(self.centre(targets, work), work)

    def project(
        self, centred: Centred, work: Workspace, coordinates: Array | None = None
    ) -> Projected:
        confounds, z = self.training.coordinates(self.spectra, centred.values)
        free, penalised = np.hsplit(z**2, [self.training.free])
        total = centred.spread - np.vecdot(confounds, confounds)
        usual = centred.finite & self.spectra.usual
        usual &= is_clear(total - free.sum(axis=1), centred.spread, centred)
        usual &= penalised.sum(axis=1) > CANCELLATION**2 * centred.spread
        shares = z**2 * self.own_rates
        length = shares.sum(axis=1)
        shares /= np.where(usual, length, np.inf)[:, None]
        centred, none = centred._replace(finite=usual, total=total), np.zeros_like(usual)
        return Projected(centred, z.T, shares.T, length, none, none.copy(), ~none)

    def alphas_for(self, fractions: Array, projected: Projected, work: Workspace) -> Array:
        alphas = np.empty((len(self.present), len(fractions), 1))
        shares = np.ascontiguousarray(projected.shares.T[..., None])
        levels, order = fractions.copy(), np.argsort(-fractions)
        _find_each(levels, np.ones(1), order, self.own_rates, shares, *TOLERANCES[8], alphas)
        return alphas[..., 0].T

    def fractions_at(self, alphas: Array, projected: Projected) -> Array:
        squares = np.matvec(gains(self.own_rates, alphas) ** 2, projected.shares.T).T
        return np.where(alphas == 0, 1, np.sqrt(np.minimum(squares, 1)))

    def alpha_unit(self, projected: Projected) -> Any:
        return self.own_units

    @cached_property
    def _path_lengths(self) -> Array:
        decades = np.log10(PATH_ENDS[1] / PATH_ENDS[0] * self.own_rates[:, -1])
        return np.minimum(MOST_PATH_STEPS, (PATH_STEPS_PER_DECADE * decades).astype(int) + 1)

    @property
    def path_length(self) -> int:
        return int(self._path_lengths.max())

    def path(self, projected: Projected) -> Array:
        """A shorter path repeats its last alpha."""
        along = np.minimum(np.arange(self.path_length)[:, None] / (self._path_lengths - 1), 1)
        weakest = PATH_ENDS[0] / self.own_rates[:, -1]
        return weakest * (PATH_ENDS[1] / weakest) ** along

    def summarise(self, projected: Projected, alphas: Array, work: Workspace) -> Summary:
        centred, z, passed = (
            projected.centred,
            projected.coordinates.T,
            gains(self.own_rates, alphas),
        )
        r2 = np.matvec(passed * (2 - passed), z**2).T / centred.total
        df = np.matvec(passed, np.sign(self.own_rates)).T
        penalty, at_mean = self.training.penalty, np.zeros(alphas.shape)
        if self.factors.confounds.intercept:
            means = penalty.sums(self.present, penalty.repeats)[0]
            at_mean = np.matvec(passed, np.matvec(self.spectra.coef_map, means) * z).T
        return Summary(centred.mean - centred.scale * at_mean, np.minimum(r2, 1), df)

    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None:
        z = (projected.coordinates * projected.centred.scale).T
        image = z[..., None] * self.spectra.coef_map
        np.matmul(gains(self.own_rates, alphas), image, out=out.transpose(1, 0, 2))


def is_clear(squares: Array, source: Array, centred: Centred) -> Array:
    """Whether squares that were left of `source` are exact, and more than the targets' rounding."""
    return squares > CANCELLATION * source + ROUNDING_MARGIN * centred.rounding


def gains(rates: Array, alphas: Array) -> Array:
    """The filters (t, f, m), from rates (t, m) and alphas (f, t)."""
    out = np.empty((len(rates), len(alphas), rates.shape[1]))
    _fill_gains(rates, np.ascontiguousarray(alphas), out)
    return out


@compiled
def _fill_gains(rates: Array, alphas: Array, out: Array) -> None:
    for t in range(len(rates)):
        for f in range(len(alphas)):
            alpha = alphas[f, t]
            for i in range(rates.shape[1]):
                out[t, f, i] = gain(alpha, rates[t, i], 1.0)


@compiled
def _find_each(
    fractions: Array,
    stretch: Array,
    order: Array,
    rates: Array,
    shares: Array,
    small_step: float,
    noise: float,
    alphas: Array,
) -> None:
    for t in range(len(rates)):
        find_alphas(fractions, stretch, order, rates[t], shares[t], small_step, noise, alphas[t])
