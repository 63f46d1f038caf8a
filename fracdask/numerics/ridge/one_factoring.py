"""All folds from the whole design's factors: the general form of leave-one-out.

If R maps targets to their residuals, the errors on held-out rows g are R[g, g]⁺ (R y)[g].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, Workspace, in_type, precision_of
from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.centre import remove
from fracdask.numerics.cv.at_nodes import AtNodes, NodeFold
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.positive import positive_inverse
from fracdask.numerics.kernel import Cost, Kernel
from fracdask.numerics.ridge.held_out import HeldOut, Outside
from fracdask.numerics.ridge.nodes import Nodes
from fracdask.numerics.ridge.residuals import (
    PARTS_BYTES,
    Stretch,
    block_at_nodes,
    residuals_at_nodes,
    stretches_of,
)

# The rounding of a long product, in units of its type's.
PRODUCT_ROUNDING = 2


@dataclass(frozen=True, eq=False)
class OneFactoring(AtNodes):
    stretches: tuple[Stretch, ...]
    spare_basis: Array | None  # as in `Outside`

    name = "all from one factoring"
    gives_errors = True
    targets_at_once = 240

    def sources(self, kernel: Kernel, targets: Array, coordinates: Array, work: Workspace) -> Array:
        stretches = tuple(in_type(stretch, targets.dtype) for stretch in self.stretches)
        residuals = residuals_at_nodes(stretches, kernel.basis, coordinates, work)
        if self.spare_basis is None:
            outside = work("outside", targets.shape, targets.dtype)
            remove(targets, kernel.basis.T, coordinates, outside, work)
            residuals += outside[:, None]
        elif len(self.spare_basis):
            basis = self.spare_basis.astype(targets.dtype)
            residuals += work.product("outside", basis.T, basis @ targets)[:, None]
        return residuals

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        samples, nodes = len(kernel.root_weights), len(self.folds[0].operators)
        filtered = sum(stretch.filters.size for stretch in self.stretches)
        values = (nodes + 2) * samples + filtered
        own = Cost(
            thread_bytes=min(PARTS_BYTES, 2**16 * samples)
            + self.targets_at_once * values * kernel.itemsize,
            flops=2.0 * samples * sum(stretch.cost for stretch in self.stretches),
        )
        return own.plus(super().cost(kernel, candidates))


def from_one_factoring(
    factors: Factors,
    outside: Outside,
    held: Sequence[HeldOut],
    scoring: str,
    tolerance: float,
    dtype: str,
) -> OneFactoring | None:
    """None if rounding could move a score by `tolerance` of the variance, even in float64."""
    interpolation = tolerance / max(fold.noise_gain for fold in held)
    highest = max(fold.highest_rate for fold in held)
    nodes = Nodes.over(1, highest, interpolation, bool(factors.unpenalised))
    # A strongly penalised prediction is a small difference, of which a correlation sees all.
    filtering = (
        1e-4 * interpolation if scoring == "correlation" else (tolerance * interpolation) ** 0.5
    )
    stretches = stretches_of(factors.rates, factors.unpenalised, nodes.alphas, filtering)
    sizes = _residual_sizes(factors, outside, nodes)
    for stored in dict.fromkeys([dtype, "float64"]):
        rounding = max(PRODUCT_ROUNDING * precision_of(stored), _defect(factors, outside))
        build = partial(_fold, factors, outside, stretches, nodes, stored)
        is_exact = partial(_is_exact, rounding * sizes, tolerance)
        # The first shows, for a small part of the cost, whether this precision will do.
        if is_exact(first := build(held[0]), held[0]):
            folds = (first, *map_on_cores(build, held[1:]))
            if all(map(is_exact, folds, held)):
                return OneFactoring(folds, scoring, stretches, outside.basis)
    return None


def _fold(
    factors: Factors,
    outside: Outside,
    stretches: tuple[Stretch, ...],
    nodes: Nodes,
    dtype: str,
    held: HeldOut,
) -> NodeFold:
    basis = factors.basis[:, held.rows]
    blocks = block_at_nodes(stretches, basis)
    spare, unseen = outside.block(held.rows, basis[factors.unpenalised :]), held.unseen
    operators = np.empty((len(blocks), *held.to_actual.shape), dtype)
    for block, operator in zip(blocks, operators, strict=True):
        block += spare
        if unseen.size:  # any weight serves, since these directions are projected out
            block += (block.diagonal().mean() or 1) * unseen @ unseen.T
        operator[...] = held.on_test_rows(positive_inverse(block))
    return held.as_fold(nodes, held.rows, operators)


def _residual_sizes(factors: Factors, outside: Outside, nodes: Nodes) -> Array:
    """At each node, the typical size of the terms that a residual is summed from."""
    if outside.basis is None:
        return np.ones(len(nodes.alphas))
    left = 1 / (1 + 1 / np.outer(nodes.alphas, factors.rates[factors.unpenalised :]))
    return np.sqrt((np.sum(left**2, axis=1) + len(outside.basis)) / factors.samples)


def _defect(factors: Factors, outside: Outside) -> float:
    """How far the basis is from orthonormal, where a difference depends on that."""
    if outside.basis is not None:
        return EPS64
    probe = np.random.default_rng(0).normal(size=len(factors.rates))
    return float(np.std(factors.basis @ (probe @ factors.basis) - probe))


def _is_exact(rounding: Array, tolerance: float, fold: NodeFold, held: HeldOut) -> bool:
    """Rounding adds noise to each error, which mostly averages out of their squares."""
    tested = len(fold.mean)
    norms = np.array([float(np.linalg.norm(operator)) for operator in fold.operators])
    noise = float(np.max(rounding * norms)) / tested**0.5
    in_squares = 10 * precision_of(fold.operators.dtype) * held.noise_gain
    return noise * (noise + 2 * (held.noise_gain / tested) ** 0.5) + in_squares <= tolerance
