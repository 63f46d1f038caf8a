"""Noise that voxels share: which voxels hold it, its components, and how many of those help."""

import warnings
from typing import NamedTuple

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, ratio
from fracdask.numerics.trials.runs import CUTOFF, Detrended, Run, Solver

CANDIDATES = 10
BRIGHT_PERCENTILE, BRIGHT_SHARE = 99, 0.1
NEARLY_BEST = 1.05
# Data is centred if hardly any voxel's mean is this many times its deviation.
CLEAR_MEAN, HARDLY_ANY = 3, 0.05
# Of most voxels without a response, one regressor explains less than this ÷ the volumes.
MOST_NOISE = 4
QUANTILES = 2000


class Survey(NamedTuple):
    """Of all voxels with finite values."""

    mean: Array
    deviation: Array  # 0 if the voxel is dead
    r2: Array

    @property
    def is_centred(self) -> bool:
        live = self.deviation > 0
        clear = np.abs(self.mean[live]) > CLEAR_MEAN * self.deviation[live]
        return bool(clear.sum() < HARDLY_ANY * live.sum())

    def pool(self, components: int, volumes: int) -> tuple[float, float]:
        """The mean above which, and the R² below which, a voxel is in the pool."""
        live, bright, tail, quiet = self.deviation > 0, -np.inf, 0.0, 0
        if live.sum() > components:
            if not self.is_centred:
                bright = BRIGHT_SHARE * float(np.percentile(self.mean, BRIGHT_PERCENTILE))
            tail = start_of_tail(self.r2[live])
            is_quiet = self.r2 < min(tail, MOST_NOISE / volumes)
            quiet = int(np.sum(live & (self.mean > bright) & is_quiet))
        if quiet < components:
            raise InputError(
                f"The noise pool is empty or nearly so: {quiet} of {live.sum():,} voxels are "
                f"bright and do not respond, and {components} components need as many. Use a "
                "wider mask, such as the whole brain, or give denoise=False."
            )
        return bright, tail


def start_of_tail(values: Array) -> float:
    """Where the upper of two Gaussians that are fitted to the values becomes the likelier."""
    from sklearn.mixture import GaussianMixture  # slow to import

    points = np.quantile(values, (np.arange(QUANTILES) + 0.5) / QUANTILES)[:, None]
    scale = points.std() or 1.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a tail that is not Gaussian converges slowly
        mixture = GaussianMixture(2, tol=1e-7, reg_covar=1e-9, random_state=0).fit(points / scale)
    means = mixture.means_[:, 0]
    grid = np.linspace(means.min(), max(means.max(), np.quantile(points, 0.99) / scale), QUANTILES)
    is_lower = mixture.predict(grid[:, None]) != means.argmax()
    return float(scale * grid[is_lower].max(initial=grid[0]))


def pool_products(found: Detrended, in_pool: Array, runs: tuple[Run, ...]) -> Array:
    """Each run's volumes × volumes products of the pool's series of length 1, as a triangle."""
    parts = []
    for run, squares in zip(runs, found.squares[:, in_pool], strict=True):
        series = found.values[run.rows].compress(in_pool, axis=1)
        series *= ratio(np.ones(1), np.sqrt(squares), squares > 0).astype(series.dtype)
        parts.append((series @ series.T)[np.tri(len(series), dtype=bool)])
    return np.concatenate(parts)


def components_of(products: Array, runs: tuple[Run, ...], count: int) -> Array:
    """(component, volume): each run's own, of length 1 within it, or 0 if it has too few."""
    found, first = np.zeros((count, runs[-1].rows.stop)), 0
    for run in runs:
        triangle = np.tri(len(run.on_off), dtype=bool)
        square, last = np.zeros(triangle.shape), first + triangle.sum()
        square[triangle], first = products[first:last], last
        values, vectors = (own[..., : -count - 1 : -1] for own in np.linalg.eigh(square))
        vectors = vectors[:, values > 1e-5 * values[0]]
        # Rounding in the products leaves a trace of the confounds.
        vectors = np.linalg.qr(vectors - run.confounds.T @ (run.confounds @ vectors))[0]
        found[: vectors.shape[1], run.rows] = vectors.T
    return found


class Additions(NamedTuple):
    """How one run's least-squares responses change as each component joins the model."""

    projector: Array  # (trial + component, volume): the responses without any, then each's weight
    changes: Array  # (component, trial)

    @classmethod
    def of(cls, design: Array, components: Array, dtype: str) -> "Additions":
        basis, _, to_trials = Solver.of(design, components[:0])
        along = basis @ components.T
        left, triangle = np.linalg.qr(components.T - basis.T @ along)
        is_new = np.abs(triangle.diagonal()) > CUTOFF
        triangle[~is_new, ~is_new] = 1
        changes = np.linalg.solve(triangle.T, (to_trials @ along).T) * is_new[:, None]
        return cls(np.vstack([to_trials @ basis, left.T]).astype(dtype), changes.astype(dtype))

    def responses(self, values: Array, out: Array) -> None:
        """(1 + component, trial, t)."""
        out[0], weights = np.split(self.projector @ values, [out.shape[1]])
        for count, (change, weight) in enumerate(zip(self.changes, weights, strict=True)):
            np.subtract(out[count], change[:, None] * weight, out=out[count + 1])


def chosen_count(curve: Array) -> int:
    """The fewest components whose gain is nearly the best."""
    gains = curve[0] - curve
    return int(np.argmax(NEARLY_BEST * gains >= gains.max()))
