"""Sums over the spectrum of the ridge filter 1 / (1 + alpha × rate), at each target's alphas.

Shapes: rates (m,), coordinates (m, t), alphas and results (f, t).
"""

from typing import Any

from fracdask.numerics.arrays import Array, compiled


@compiled
def gain(alpha: Any, rate: Any, one: Any) -> Any:
    """The filter. An unpenalised component passes whole, even at an infinite alpha."""
    return one / (one + alpha * rate) if rate > 0 else one


@compiled
def shrink(rates: Array, coordinates: Array, alphas: Array, out: Array) -> None:
    """Filtered coordinates, (f, m, t)."""
    one = out.dtype.type(1)
    for f in range(alphas.shape[0]):
        for i in range(len(rates)):
            rate = rates[i]
            for t in range(alphas.shape[1]):
                out[f, i, t] = coordinates[i, t] * gain(alphas[f, t], rate, one)


@compiled
def gains_by_target(rates: Array, alphas: Array, out: Array) -> None:
    """The filters themselves, (t, f, m)."""
    one = out.dtype.type(1)
    for f in range(alphas.shape[0]):
        for i in range(len(rates)):
            rate = rates[i]
            for t in range(alphas.shape[1]):
                out[t, f, i] = gain(alphas[f, t], rate, one)


@compiled
def quadratic_sums(rates: Array, square: Array, linear: Array, alphas: Array, out: Array) -> None:
    """Σ square × gain² + linear × gain."""
    one = out.dtype.type(1)
    for f in range(alphas.shape[0]):
        for t in range(alphas.shape[1]):
            out[f, t] = 0
        for i in range(len(rates)):
            rate = rates[i]
            for t in range(alphas.shape[1]):
                passed = gain(alphas[f, t], rate, one)
                out[f, t] += passed * (square[i, t] * passed + linear[i, t])


@compiled
def summarise(rates: Array, coordinates: Array, offsets: Array, alphas: Array, out: Array) -> None:
    """Explained squares, degrees of freedom and the fit at the mean row: (3, f, t)."""
    one, two = out.dtype.type(1), out.dtype.type(2)
    for f in range(alphas.shape[0]):
        explained, freedom, at_mean = out[0, f], out[1, f], out[2, f]
        for t in range(alphas.shape[1]):
            explained[t] = freedom[t] = at_mean[t] = 0
        for i in range(len(rates)):
            rate, offset = rates[i], offsets[i]
            counted = out.dtype.type(rate > 0)
            for t in range(alphas.shape[1]):
                coordinate = coordinates[i, t]
                passed = gain(alphas[f, t], rate, one)
                kept = passed * coordinate
                explained[t] += kept * (two * coordinate - kept)
                freedom[t] += counted * passed
                at_mean[t] += offset * kept
