"""A few rates whose ridge filters, mixed, reproduce the filters of a whole spectrum."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fracdask.numerics.arrays import Array

# By item size: the relative error allowed in any filter value.
TOLERANCES = {4: 1e-6, 8: 1e-10}
# A wider spectrum needs more nodes than it has solutions to save.
WIDEST_RATIO = 1e8


class Skeleton(NamedTuple):
    """1 / (1 + a × rates) ≈ (1 / (1 + a × nodes)) @ weights, for every a ≥ 0."""

    nodes: Array  # (K,)
    weights: Array  # (K, m)


def skeleton(rates: Array, dtype: DTypeLike, most: int) -> Skeleton | None:
    """Interpolate the filter at no more than `most` nodes, if that is enough.

    With nodes x_k and poles −s_k, the relative error in 1 / (x + s) is exactly the product of
    Π (x − x_k) / (x + s_k) and Π (s − s_k) / (s + x_k). Zolotarev's points minimise its maximum.
    """
    positive = rates > 0
    spectrum = rates[positive]
    if not len(spectrum) or spectrum.max() > WIDEST_RATIO * spectrum.min():
        return None
    tolerance = TOLERANCES[np.dtype(dtype).itemsize]
    nodes, poles = zolotarev(spectrum.min(), spectrum.max(), tolerance)
    if (count := len(nodes)) + (not positive.all()) > most:
        return None

    weights = np.zeros((count, len(rates)))
    for k, node in enumerate(nodes):
        others = np.arange(count) != k
        ratios = (node + poles) / (spectrum[:, None] + poles)
        ratios[:, others] *= (spectrum[:, None] - nodes[others]) / (node - nodes[others])
        weights[k, positive] = ratios.prod(axis=1)
    if not positive.all():
        nodes, weights = np.append(nodes, 0), np.vstack([weights, ~positive])
    return Skeleton(nodes.astype(dtype), weights.astype(dtype))


def zolotarev(lowest: float, highest: float, tolerance: float) -> tuple[Array, Array]:
    """The points x_k in [lowest, highest] and s_k > 0 that interpolate 1 / (x + s) this well."""
    from scipy.special import ellipj, ellipk, ellipkm1

    narrowness = lowest / highest
    period = ellipkm1(narrowness)
    decay = math.pi * ellipk(narrowness) / period
    count = max(1, math.ceil(math.log(4 / tolerance) / decay))
    # SciPy's functions are rough in the second half of a long period, which mirrors the first.
    sn, cn, dn, _ = ellipj((np.arange((count + 1) // 2) + 0.5) * period / count, 1 - narrowness)
    upper = highest * np.array([dn, cn / sn]) ** 2
    inside, outside = np.hstack([upper, lowest * highest / upper[:, : count // 2][:, ::-1]])
    return inside, outside
