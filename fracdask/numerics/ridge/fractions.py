"""From fractions of the least-squares length to alphas, and back."""

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.ridge.filters import quadratic_sums

# By item size: the relative step whose cubic remainder is negligible, and the noise of a length.
TOLERANCES = {4: (4e-3, 1e-6), 8: (1e-4, 2e-14)}
HALLEY_STEPS = 12
MAX_STEPS = 200


def length_shares(rates: Array, coordinates: Array, work: Workspace) -> tuple[Array, Array]:
    """Each component's share (m, t) of the squared least-squares length, and that square (t,)."""
    shares = work("shares", coordinates.shape, coordinates.dtype)
    squared_length = np.zeros(coordinates.shape[1])
    share_length(rates, coordinates, shares, squared_length)
    return shares, squared_length


def alphas_for(
    fractions: Array, rates: Array, shares: Array, work: Workspace, stretch: Array | None = None
) -> Array:
    """The alphas (f, t) that reach fractions ÷ stretch. A target of no length gets 0."""
    alphas = work("alphas", (len(fractions), shares.shape[1]), shares.dtype)
    step, noise = (shares.dtype.type(limit) for limit in TOLERANCES[shares.itemsize])
    order = np.argsort(-fractions)
    stretch = np.ones(shares.shape[1]) if stretch is None else stretch
    find_alphas(
        fractions.astype(shares.dtype),
        stretch.astype(shares.dtype),
        order,
        rates,
        shares,
        step,
        noise,
        alphas,
    )
    return alphas


def alphas_for_each(fractions: Array, rates: Array, shares: Array, work: Workspace) -> Array:
    """The alpha (t,) at which each target reaches its own fraction."""
    stretch = 0.5 / np.where(fractions > 0, fractions, 1)
    alphas = alphas_for(np.array([0.5]), rates, shares, work, stretch)[0]
    alphas[fractions == 0], alphas[fractions == 1] = np.inf, 0
    return alphas


def fractions_at(alphas: Array, rates: Array, shares: Array) -> Array:
    """The fractions (f, t) that the alphas reach. A target of no length gets 0."""
    squares = np.empty_like(alphas)
    quadratic_sums(rates, shares, np.zeros_like(shares), alphas, squares)
    return np.where((alphas == 0) & (squares > 0), 1, np.sqrt(np.minimum(squares, 1)))


@compiled
def share_length(rates: Array, coordinates: Array, shares: Array, total: Array) -> None:
    for i in range(len(rates)):
        rate = rates[i]
        for t in range(len(total)):
            shares[i, t] = coordinates[i, t] * coordinates[i, t] * rate
            total[t] += shares[i, t]
    inverse = np.zeros(len(total), shares.dtype)
    for t in range(len(total)):
        inverse[t] = 1 / total[t] if total[t] > 1e-36 else 0
    for i in range(len(rates)):
        for t in range(len(total)):
            shares[i, t] *= inverse[t]


@compiled
def _moments(rates: Array, shares: Array, alpha: Array, m0: Array, m1: Array, m2: Array) -> None:
    """The squared fraction, and its first two derivatives divided by −2 and 6."""
    one = shares.dtype.type(1)
    for t in range(len(alpha)):
        m0[t] = m1[t] = m2[t] = 0
    for i in range(len(rates)):
        rate = rates[i]
        for t in range(len(alpha)):
            passed = one / (one + alpha[t] * rate)
            term = shares[i, t] * passed * passed
            slope = rate * passed
            m0[t] += term
            m1[t] += term * slope
            m2[t] += term * slope * slope


@compiled
def find_alphas(
    fractions: Array,
    stretch: Array,
    order: Array,
    rates: Array,
    shares: Array,
    small_step: float,
    noise: float,
    alphas: Array,
) -> None:
    """Halley's method on 1 / fraction, from each fraction down to the next.

    That function is concave in alpha, so a Newton step from anywhere is a lower bound on the
    root, and Newton's method alone converges if Halley's should stall.
    """
    real = shares.dtype.type
    zero, half, one = real(0), real(0.5), real(1)
    targets = shares.shape[1]
    state = np.zeros((5, targets), shares.dtype)
    at, lower, m0, m1, m2 = state[0], state[1], state[2], state[3], state[4]
    smallest = one / rates[-1] if len(rates) and rates[-1] > 0 else one
    _moments(rates, shares, at, m0, m1, m2)
    for f in order:
        fraction, found = fractions[f], alphas[f]
        if fraction == 0 or fraction == 1:
            for t in range(targets):
                found[t] = np.inf if fraction == 0 and m0[t] > 0 else 0
            continue
        inverse = one / fraction
        for step in range(MAX_STEPS):
            curved = real(1.5 if step < HALLEY_STEPS else 0)
            unsettled = 0
            for t in range(targets):
                miss = np.sqrt(m0[t]) * inverse * stretch[t] - one
                reach = m0[t] / m1[t]
                newton = miss * reach
                damping = one - curved * (newton * m2[t] / m1[t] - miss)
                halley = at[t] + newton / (damping if damping > half else half)
                close = abs(newton) <= small_step * (at[t] + smallest)
                moving = (m1[t] > zero) & (close | (abs(miss) > noise))
                bound = at[t] + newton
                bound = bound if moving & (bound > lower[t]) else lower[t]
                lower[t] = bound
                found[t] = (halley if halley > bound else bound) if moving else at[t]
                unsettled += moving & (not close)
            if unsettled == 0:
                break
            for t in range(targets):
                at[t] = found[t]
            _moments(rates, shares, at, m0, m1, m2)
