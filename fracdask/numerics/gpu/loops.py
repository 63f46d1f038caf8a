"""The compiled loops, for a GPU. Each has the name and the arguments of the host's.

Those that would otherwise make an array for every alpha and component are fused, with a thread for
each alpha of each target. The others are array expressions.
"""

from typing import Any

import cupy
import numpy as np

from fracdask.numerics.arrays import EPS64
from fracdask.numerics.ridge.fractions import HALLEY_STEPS, MAX_STEPS

GAIN = """
template <typename T> __device__ T gain(T alpha, T rate) {
    return rate > 0 ? T(1) / (T(1) + alpha * rate) : T(1);
}
"""


def _fused(name: str, inputs: str, outputs: str, body: str) -> Any:
    """Its last two inputs are the number of rates and of targets. `t` is the thread's target."""
    inputs, body = (
        f"{inputs}, int64 rank, int64 targets",
        f"const long long t = i % targets; {body}",
    )
    return cupy.ElementwiseKernel(inputs, outputs, body, f"fracdask_{name}", preamble=GAIN)


_quadratic_sums = _fused(
    "quadratic_sums",
    "T alpha, raw T rates, raw T square, raw T linear",
    "T sum",
    """
    T total = 0;
    for (long long j = 0; j < rank; ++j) {
        const T passed = gain(alpha, rates[j]);
        total += passed * (square[j * targets + t] * passed + linear[j * targets + t]);
    }
    sum = total;
    """,
)
_summarise = _fused(
    "summarise",
    "T alpha, raw T rates, raw T coordinates, raw T offsets",
    "T explained, T freedom, T at_mean",
    """
    T squares = 0, passes = 0, mean = 0;
    for (long long j = 0; j < rank; ++j) {
        const T coordinate = coordinates[j * targets + t], passed = gain(alpha, rates[j]);
        const T kept = passed * coordinate;
        squares += kept * (2 * coordinate - kept);
        passes += rates[j] > 0 ? passed : T(0);
        mean += offsets[j] * kept;
    }
    explained = squares; freedom = passes; at_mean = mean;
    """,
)
_add_pairs = _fused(
    "add_pairs",
    "T alpha, raw T rates, raw int64 pairs, raw T products, raw T z",
    "T sum",
    """
    for (long long pair = 0; pair < rank; ++pair) {
        const long long j = pairs[pair], k = pairs[rank + pair];
        const T both = gain(alpha, rates[j]) * gain(alpha, rates[k]);
        sum += products[pair] * z[j * targets + t] * z[k * targets + t] * both;
    }
    """,
)
# The host's steps, but each fraction starts from 0, so that all are found side by side.
_find_alphas = _fused(
    "find_alphas",
    "T fraction, T stretch, raw T rates, raw T shares, T small_step, T noise",
    "T found",
    f"""
    const T smallest = rank && rates[rank - 1] > 0 ? 1 / rates[rank - 1] : T(1);
    T at = 0, lower = 0;
    for (int step = 0; step < {MAX_STEPS} && fraction < 1; ++step) {{
        double m0 = 0, m1 = 0, m2 = 0;
        for (long long j = 0; j < rank; ++j) {{
            const T passed = gain(at, rates[j]), slope = rates[j] * passed;
            const T term = shares[j * targets + t] * passed * passed;
            m0 += term; m1 += term * slope; m2 += term * slope * slope;
        }}
        if (fraction == 0) {{
            at = m0 > 0 ? __longlong_as_double(0x7ff0000000000000LL) : 0.0;
            break;
        }}
        const double miss = sqrt(m0) / fraction * stretch - 1, newton = miss * m0 / m1;
        const double damping = 1 - (step < {HALLEY_STEPS} ? 1.5 : 0) * (newton * m2 / m1 - miss);
        const bool close = fabs(newton) <= small_step * (at + smallest);
        if (!(m1 > 0 && (close || fabs(miss) > noise))) break;
        lower = fmax(at + newton, (double) lower);
        at = fmax(at + newton / fmax(damping, 0.5), (double) lower);
        if (close) break;
    }}
    found = at;
    """,
)


def quadratic_sums(rates: Any, square: Any, linear: Any, alphas: Any, out: Any) -> None:
    _quadratic_sums(alphas, rates, square, linear, *square.shape, out)


def summarise(rates: Any, coordinates: Any, offsets: Any, alphas: Any, out: Any) -> None:
    _summarise(alphas, rates, coordinates, offsets, *coordinates.shape, *out)


def add_pairs(rates: Any, pairs: Any, products: Any, z: Any, alphas: Any, out: Any) -> None:
    _add_pairs(alphas, rates, cupy.asarray(pairs), products, z, len(products), z.shape[1], out)


def find_alphas(
    fractions: Any, stretch: Any, _: Any, rates: Any, shares: Any, step: Any, noise: Any, out: Any
) -> None:
    levels, stretch = cupy.asarray(fractions)[:, None], cupy.asarray(stretch)
    _find_alphas(levels, stretch, rates, shares, step, noise, *shares.shape, out)


def _gains(alphas: Any, rates: Any) -> Any:
    return cupy.where(rates > 0, 1 / (1 + alphas * rates), 1).astype(rates.dtype, copy=False)


def shrink(rates: Any, coordinates: Any, alphas: Any, out: Any) -> None:
    cupy.multiply(coordinates, _gains(alphas[:, None], rates[:, None]), out=out)


def gains_by_target(rates: Any, alphas: Any, out: Any) -> None:
    out[...] = _gains(alphas.T[..., None], rates)


def split_by_node(coordinates: Any, weights: Any, out: Any) -> None:
    cupy.multiply(cupy.ascontiguousarray(coordinates.T)[:, None], weights, out=out)


def share_length(rates: Any, coordinates: Any, shares: Any, total: Any) -> None:
    cupy.multiply(coordinates * coordinates, rates[:, None], out=shares)
    total += shares.sum(axis=0, dtype=float)
    shares *= cupy.where(total > 1e-36, 1 / total, 0).astype(shares.dtype)


def subtract(values: Any, fitted: Any, squares: Any) -> None:
    values -= fitted
    squares += cupy.square(values, dtype=float).sum(axis=0)


def centre_in_place(
    values: Any, root_weights: np.ndarray, intercept: bool, mean: Any, scale: Any, spread: Any
) -> None:
    roots, wide = cupy.asarray(root_weights), values.astype(float)
    origin = wide[int(root_weights.argmax())].copy() if intercept else 0
    wide -= origin
    shift = roots**2 / float(root_weights @ root_weights) @ wide
    finite = cupy.isfinite(shift)
    mean[...] = cupy.where(finite, shift + origin if intercept else 0, np.nan)
    scale[...] = cupy.where(finite, cupy.abs(wide * roots[:, None]).max(axis=0), 1)
    varies = finite & (scale > 1e-300)
    cupy.subtract(values, mean, out=wide)
    wide *= roots[:, None]
    wide = cupy.where(varies, wide / scale, 0)
    values[...], spread[...] = wide, cupy.square(wide).sum(axis=0)


def rounding_of(weight: float, precision: float, mean: Any, scale: Any, spread: Any) -> Any:
    raw = spread + weight * (mean / scale) ** 2
    return cupy.where(spread > 0, (2 * precision) ** 2 * raw + (1e3 * EPS64) ** 2 * spread, 0)


def terms(
    z: Any, diagonal: Any, agreement: Any, means: Any, offset: Any, square: Any, linear: Any
) -> None:
    cupy.multiply(diagonal[:, None] * z, z, out=square)
    linear[...] = 2 * z * (linear - agreement - means[:, None] * offset)


def barycentric(inverses: Any, poles: Any, residues: Any, alphas: Any, out: Any) -> None:
    count, finite = len(poles), cupy.isfinite(alphas)
    inverses, poles, residues = (
        cupy.asarray(a[:count, None, None]) for a in (inverses, poles, residues)
    )
    distances = 1 - alphas * inverses
    distances = cupy.where(distances == 0, 1e-17, distances)
    common = (distances / (1 + alphas * poles)).prod(axis=0)
    weights = cupy.where(finite, common * residues / distances, 0)
    out[:count], out[count:] = weights, 1 - weights.sum(axis=0)


def mean_and_se(scores: Any, mean: Any, se: Any) -> None:
    folds = len(scores)
    mean[...] = scores.sum(axis=0, dtype=float) / folds
    se[...] = cupy.sqrt(cupy.square(scores - mean).sum(axis=0) / (folds * (folds - 1.0)))


def choose(mean: Any, se: Any, strengths: Any, one_se: bool) -> Any:
    def strongest(bar: Any) -> Any:
        return cupy.where(mean >= bar, strengths, -np.inf).argmax(axis=0)

    best = cupy.where(cupy.isnan(mean), -np.inf, mean).max(axis=0)
    chosen = strongest(best)
    if not one_se:
        return chosen
    bar = best - se[chosen, cupy.arange(len(chosen))]
    return strongest(cupy.where(cupy.isnan(bar), best, bar))


def divide(errors: Any, outside: Any, divisors: Any, slack: Any) -> None:
    errors += outside
    errors /= divisors + slack


def add_powers(errors: Any, first: int, squares: Any, fourths: Any) -> None:
    own, squared = slice(first, first + errors.shape[1]), errors * errors
    squares[:, own] += squared.sum(axis=2, dtype=float)
    fourths[:, own] += (squared * squared).sum(axis=2, dtype=float)
