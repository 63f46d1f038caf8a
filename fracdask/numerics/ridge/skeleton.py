"""A few rates whose ridge filters, mixed, reproduce the filters of a whole spectrum."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fracdask.numerics.arrays import Array

# By item size: the relative error allowed in any filter value.
TOLERANCES = {4: 1e-6, 8: 1e-10}
# SciPy's elliptic functions switch to a rough formula for wider intervals.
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
    from scipy.special import ellipj, ellipk

    positive = rates > 0
    spectrum = rates[positive]
    if not len(spectrum) or spectrum.max() > WIDEST_RATIO * spectrum.min():
        return None
    parameter = 1 - spectrum.min() / spectrum.max()
    period = ellipk(parameter)
    decay = math.pi * ellipk(1 - parameter) / period
    count = max(1, math.ceil(math.log(4 / TOLERANCES[np.dtype(dtype).itemsize]) / decay))
    if count + (not positive.all()) > most:
        return None
    sn, cn, dn, _ = ellipj((np.arange(count) + 0.5) * period / count, parameter)
    nodes, poles = spectrum.max() * dn**2, spectrum.max() * (cn / sn) ** 2

    weights = np.zeros((count, len(rates)))
    for k, node in enumerate(nodes):
        others = np.arange(count) != k
        ratios = (node + poles) / (spectrum[:, None] + poles)
        ratios[:, others] *= (spectrum[:, None] - nodes[others]) / (node - nodes[others])
        weights[k, positive] = ratios.prod(axis=1)
    if not positive.all():
        nodes, weights = np.append(nodes, 0), np.vstack([weights, ~positive])
    return Skeleton(nodes.astype(dtype), weights.astype(dtype))
