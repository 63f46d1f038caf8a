"""The exact lasso under equality constraints, by a primal active-set method.

It minimises ½ βᵀGβ − cᵀβ + α Σ w|β| subject to Cβ = 0. The unknowns are the constraints'
multipliers, which come first and are always active, and then β. The active set always holds enough
coefficients to determine the multipliers, even if the constraints pin those at zero.
"""

from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, compiled, compiled_sum

# Relative to the largest gradient at β = 0.
GRADIENT_TOLERANCE = 2e-15
ZERO = 1e-13
# Stands in for the curvature along a column that the active ones reproduce.
SMALLEST_PIVOT = 1e-11
WEAK_PIVOT = 1e-4
STEPS_PER_UNKNOWN = 60
# Least squares is approached by decades, down to this share of the alpha at which the most
# penalised coefficient could enter.
LAST_DECADE = 13
LENGTH_TOLERANCE = 1e-11

# The state of a search is a tuple of: the active unknowns in order, their count, the inverse of
# their part of the system, all unknowns' values, their signs (0 if inactive), and three vectors.
State = Any


@compiled
def start(
    system: Array, constraints: int, first: Array, first_inverse: Array, state: State
) -> None:
    active, count, inverse, values, signs, _, _, _ = state
    size = count[0] = constraints + len(first)
    for i in range(len(system)):
        values[i] = signs[i] = 0
    for i in range(size):
        active[i] = i if i < constraints else first[i - constraints]
        signs[active[i]] = 1
        for j in range(size):
            inverse[i, j] = first_inverse[i, j]


@compiled_sum
def _times_inverse(inverse: Array, size: int, vector: Array, out: Array) -> None:
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += inverse[i, j] * vector[j]
        out[i] = total


@compiled
def _rank_one(inverse: Array, size: int, vector: Array, factor: float) -> None:
    for i in range(size):
        scaled = vector[i] * factor
        for j in range(size):
            inverse[i, j] += scaled * vector[j]


@compiled
def _add(system: Array, new: int, state: State) -> bool:
    """Returns whether the inverse is still accurate."""
    active, count, inverse, _, _, _, column, solved = state
    size, pivot = count[0], system[new, new]
    for i in range(size):
        column[i] = system[new, active[i]]
    _times_inverse(inverse, size, column, solved)
    for i in range(size):
        pivot -= column[i] * solved[i]
        inverse[i, size] = inverse[size, i] = 0
    inverse[size, size], solved[size] = 0, -1
    _rank_one(inverse, size + 1, solved, 1 / max(pivot, SMALLEST_PIVOT))
    active[size], count[0] = new, size + 1
    return pivot > WEAK_PIVOT


@compiled
def _drop(system: Array, place: int, accurate: bool, state: State) -> None:
    active, count, inverse, values, signs, _, column, _ = state
    last = count[0] = count[0] - 1
    values[active[place]] = signs[active[place]] = 0
    active[place] = active[last]
    if accurate and inverse[place, place] < 1 / WEAK_PIVOT:
        for i in range(last + 1):
            column[i] = inverse[place, i]
        _rank_one(inverse, last + 1, column, -1 / column[place])
        for i in range(last + 1):
            inverse[place, i] = inverse[last, i]
        for i in range(last + 1):
            inverse[i, place] = inverse[i, last]
    else:
        _invert(system, state)


@compiled
def _invert(system: Array, state: State) -> None:
    """Start the inverse afresh, where updating it has cost too many digits."""
    active, count, inverse, _, _, _, _, _ = state
    part = np.empty((count[0], count[0]))
    for i in range(count[0]):
        for j in range(count[0]):
            part[i, j] = system[active[i], active[j]] + (i == j) * 1e-15
    part = np.linalg.inv(part)
    for i in range(count[0]):
        for j in range(count[0]):
            inverse[i, j] = part[i, j]


@compiled
def _residual(system: Array, linear: Array, weights: Array, alpha: float, state: State) -> float:
    """Update the gradient and the active unknowns' residuals, and return the largest of those."""
    active, count, _, values, signs, gradient, residual, _ = state
    for j in range(len(linear)):
        gradient[j] = linear[j]
    for i in range(count[0]):
        row, value = system[active[i]], values[active[i]]
        for j in range(len(linear)):
            gradient[j] -= row[j] * value
    worst = 0.0
    for i in range(count[0]):
        residual[i] = gradient[active[i]] - alpha * weights[active[i]] * signs[active[i]]
        worst = max(worst, abs(residual[i]))
    return worst


@compiled
def _tolerance(size: float, state: State) -> float:
    active, count, _, values, _, _, _, _ = state
    for i in range(count[0]):
        size = max(size, abs(values[active[i]]))
    return GRADIENT_TOLERANCE * size


@compiled
def minimise(
    system: Array, linear: Array, weights: Array, alpha: float, size: float, state: State
) -> bool:
    """Move from the present state to the minimiser at alpha. `size` is the largest of `linear`."""
    active, count, inverse, values, signs, gradient, residual, step = state
    accurate, refinements = True, 0
    for _ in range(STEPS_PER_UNKNOWN * len(linear)):
        worst, tolerance = _residual(system, linear, weights, alpha, state), _tolerance(size, state)
        if worst <= tolerance or (refinements > 3 and worst <= 1e5 * tolerance):
            new, excess = -1, 4 * max(tolerance, worst)
            for j in range(len(linear)):
                if signs[j] == 0 and abs(gradient[j]) - alpha * weights[j] > excess:
                    new, excess = j, abs(gradient[j]) - alpha * weights[j]
            if new < 0:
                return True
            signs[new] = np.sign(gradient[new])
            accurate, refinements = _add(system, new, state) and accurate, 0
            for i in range(count[0]):
                residual[i] = 0
            residual[count[0] - 1] = excess * signs[new]
        elif refinements and (refinements > 1 or not accurate):
            _invert(system, state)
            accurate = True
        _times_inverse(inverse, count[0], residual, step)

        # Go as far as the signs allow.
        share, blocking, longest = 1.0, -1, 0.0
        for i in range(count[0]):
            longest = max(longest, abs(step[i]))
        for i in range(count[0]):
            j = active[i]
            # A coefficient that the constraints pin moves only by rounding, and must stay active.
            if weights[j] > 0 and step[i] * signs[j] < -1e-9 * longest and inverse[i, i] > 1e-10:
                reach = max(values[j] * signs[j], 0.0) / abs(step[i])
                if reach < share:
                    share, blocking = reach, i
        for i in range(count[0]):
            values[active[i]] += share * step[i]
        refinements += 1
        if blocking >= 0:
            _drop(system, blocking, accurate, state)
            accurate, refinements = True, 0
    return False


@compiled
def _length_and_slope(weights: Array, state: State) -> tuple[float, float]:
    """Σ w|β|, and how fast it grows as alpha falls. Leaves β's own rate in the last vector."""
    active, count, inverse, values, signs, _, pull, rate = state
    length = slope = 0.0
    for i in range(count[0]):
        pull[i] = weights[active[i]] * signs[active[i]]
    _times_inverse(inverse, count[0], pull, rate)
    for i in range(count[0]):
        length += pull[i] * values[active[i]]
        slope += pull[i] * rate[i]
    return length, slope


@compiled
def _record(constraints: int, ahead: float, size: float, state: State, out: Array) -> int:
    """Write β, carried `ahead` along its present piece, and return the degrees of freedom."""
    active, count, inverse, values, _, _, _, rate = state
    for j in range(len(out)):
        out[j] = 0
    for i in range(constraints, count[0]):
        value = values[active[i]] + ahead * rate[i] if ahead else values[active[i]]
        if inverse[i, i] > 1e-10 and abs(value) > ZERO * size:
            out[active[i] - constraints] = value
    return count[0] - 2 * constraints


@compiled
def solve_paths(
    system: Array,
    weights: Array,
    first: Array,
    first_inverse: Array,
    linear: Array,
    fractions: Array,
    alphas: Array,
    coef: Array,
    freedom: Array,
    converged: Array,
) -> None:
    """For targets `linear` (t, c + p), fill coef (t, f, p) and freedom (t, f).

    With `fractions` (f,), also find `alphas` (t, f). With none, the alphas are given.
    """
    unknowns, constraints = len(system), len(first)
    vectors = np.zeros((5, unknowns))
    state = (
        np.zeros(unknowns, np.int64),
        np.zeros(1, np.int64),
        np.zeros((unknowns, unknowns)),
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
    )
    for t in range(len(linear)):
        own, size, top = linear[t], 0.0, 0.0
        for j in range(unknowns):
            size = max(size, abs(own[j]))
            top = max(top, 1 / weights[j] if weights[j] > 0 else 0.0)
        top, ok, whole = top * size, True, 0.0
        end = size / weights.max() * 10.0**-LAST_DECADE if top else 0.0
        if len(fractions):
            start(system, constraints, first, first_inverse, state)
            last = _least_squares(system, own, weights, top, size, state, end)
            length, slope = _length_and_slope(weights, state)
            ok, whole = not np.isnan(last), length + last * slope
            for f in range(len(fractions)):
                alphas[t, f] = 0 if fractions[f] == 1 or not whole > 0 else np.inf
                if alphas[t, f] == 0:
                    freedom[t, f] = _record(constraints, last, size, state, coef[t, f])
        start(system, constraints, first, first_inverse, state)
        alpha = 1e3 * top
        for f in np.argsort(fractions if len(fractions) else -alphas[t]):
            if len(fractions) and alphas[t, f] == 0:
                continue
            ahead = 0.0
            if len(fractions) and fractions[f] > 0:
                goal = fractions[f] * whole
                alpha = alphas[t, f] = _reach(
                    system, own, weights, goal, whole, min(alpha, top), size, state
                )
                ok &= not np.isnan(alpha)
            elif alphas[t, f] < end:
                last = _least_squares(system, own, weights, min(alpha, top), size, state, end)
                _length_and_slope(weights, state)
                ok, ahead, alpha = ok and not np.isnan(last), last - alphas[t, f], last
            else:
                alpha = min(alphas[t, f], 1e3 * top)
                ok &= minimise(system, own, weights, alpha, size, state)
            freedom[t, f] = _record(constraints, ahead, size, state, coef[t, f])
            if not ok:
                break
        converged[t] &= ok


@compiled
def _least_squares(
    system: Array,
    linear: Array,
    weights: Array,
    alpha: float,
    size: float,
    state: State,
    end: float,
) -> float:
    """Descend to the path's last piece, and return an alpha on it, or NaN on failure."""
    while True:
        alpha = max(alpha / 10, end)
        if not minimise(system, linear, weights, alpha, size, state):
            return np.nan
        # With every unknown active and no sign about to change, no piece is left.
        active, count, _, values, signs, _, _, rate = state
        _length_and_slope(weights, state)
        last = count[0] == len(linear)
        for i in range(count[0]):
            j = active[i]
            last &= weights[j] == 0 or (values[j] + alpha * rate[i]) * signs[j] > 0
        if alpha == end:
            return alpha
        alpha = end if last else alpha


@compiled
def _reach(
    system: Array,
    linear: Array,
    weights: Array,
    goal: float,
    whole: float,
    alpha: float,
    size: float,
    state: State,
) -> float:
    """The alpha at which Σ w|β| is `goal`. On the right piece, Newton's step is exact."""
    low, high = 0.0, np.inf
    for _ in range(200):
        if not minimise(system, linear, weights, alpha, size, state):
            break
        length, slope = _length_and_slope(weights, state)
        if abs(length - goal) <= LENGTH_TOLERANCE * whole or high - low <= 1e-14 * alpha:
            return alpha
        if abs(length - goal) * weights.max() <= 100 * _tolerance(size, state) * slope:
            # So small a step is within the search's tolerance, so take it along the piece.
            active, count, _, values, _, _, _, rate = state
            for i in range(count[0]):
                values[active[i]] += (goal - length) / slope * rate[i]
            return max(alpha + (length - goal) / slope, 0.0)
        low, high = (alpha, high) if length > goal else (low, alpha)
        newton = alpha + (length - goal) / slope if slope > 0 else np.nan
        if max(low, alpha / 10) < newton < high:
            alpha = newton
        else:
            alpha = 2 * alpha if high == np.inf else (low + high) / 2 if low else high / 10
    return np.nan
