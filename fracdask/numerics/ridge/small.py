"""A whole small fit in one compiled call, where NumPy's own overhead would be most of the time."""

import numpy as np

from fracdask.numerics.arrays import Array, compiled
from fracdask.numerics.factor.gram import GRAM_CONDITION_LIMIT
from fracdask.numerics.ridge.filters import shrink
from fracdask.numerics.ridge.fractions import TOLERANCES, find_alphas, share_length

# Samples × regressors × (rank + targets) up to which this is the faster way.
SMALL_WORK = 300_000
# So it is for few coefficients of a very tall design, since it never forms the basis.
FEW_COEFFICIENTS, VERY_TALL = 50_000, 200
SMALL_STEP, NOISE = TOLERANCES[8]


def is_small(matrix: Array, targets: Array) -> bool:
    samples, regressors = matrix.shape
    if regressors * targets.size + matrix.size * min(samples, regressors) <= SMALL_WORK:
        return True
    is_few = regressors * targets.size <= FEW_COEFFICIENTS * samples
    return is_few and samples >= VERY_TALL * regressors and targets.dtype == np.float64


@compiled
def fit_small(matrix: Array, targets: Array, fractions: Array, coef: Array, alphas: Array) -> bool:
    """Fill coef (f, p, t) and alphas (f, t), without an intercept.

    False if anything is unusual. The general path then solves the problem, or says what is wrong.
    """
    tall = matrix.shape[0] >= matrix.shape[1]
    gram = matrix.T @ matrix if tall else matrix @ matrix.T
    usual = 1e-24 < np.trace(gram) < 1e24  # so that alphas fit float32
    if not (usual and fractions.min() >= 0 and fractions.max() <= 1):
        return False
    eigenvalues, vectors = np.linalg.eigh(gram)
    if eigenvalues[0] * GRAM_CONDITION_LIMIT < eigenvalues[-1]:
        return False
    eigenvalues, vectors = eigenvalues[::-1].copy(), vectors[:, ::-1].copy()
    coef_map = vectors / np.sqrt(eigenvalues) if tall else matrix.T @ (vectors / eigenvalues)
    coordinates = coef_map.T @ (matrix.T @ targets) if tall else vectors.T @ targets
    rates = eigenvalues[0] / eigenvalues
    shares, lengths = np.empty_like(coordinates), np.zeros(targets.shape[1])
    share_length(rates, coordinates, shares, lengths)
    if not ((lengths > 1e-30) & (lengths < 1e30)).all():  # or a target has NaN or infinity
        return False
    find_alphas(
        fractions,
        np.ones(len(lengths)),
        np.argsort(-fractions),
        rates,
        shares,
        SMALL_STEP,
        NOISE,
        alphas,
    )
    shrunk = np.empty((len(fractions), len(rates), len(lengths)))
    shrink(rates, coordinates, alphas, shrunk)
    for f in range(len(fractions)):
        coef[f] = coef_map @ shrunk[f]
    alphas *= eigenvalues[0]
    return True
