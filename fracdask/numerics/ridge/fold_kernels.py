"""Wide folds whose columns have their own scales: each one's kernel is solved at a few alphas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, precision_of
from fracdask.numerics.cv.at_nodes import AtNodes, NodeFold
from fracdask.numerics.cv.folds import Split, Tested
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.positive import solve_in_place
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.wide import Piece, WideDesign
from fracdask.numerics.factor.workers import map_folds
from fracdask.numerics.kernel import Kernel
from fracdask.numerics.ridge.held_out import HeldOut
from fracdask.numerics.ridge.nodes import Nodes

# Allows for the "n − 1" in a fold's deviations.
DEVIATION_MARGIN = 1.1


@dataclass(frozen=True, eq=False)
class FoldKernels(AtNodes):
    name = "each from its own kernel"
    gives_errors = False
    targets_at_once = 480

    def sources(self, kernel: Kernel, targets: Array, coordinates: Array, work: Workspace) -> Array:
        return targets[:, None]


def from_fold_kernels(
    problem: Problem,
    factors: Factors,
    splits: Sequence[Split],
    held: Sequence[HeldOut],
    scoring: str,
    tolerance: float,
    dtype: str,
) -> FoldKernels | None:
    """None if the kernels' own rounding could move a score by `tolerance` of the variance."""
    # No column's variance in a fold is more than this many times the whole design's.
    growth = problem.weights.sum() / min(problem.weights[train].sum() for train, _ in splits)
    highest = DEVIATION_MARGIN * growth * max(fold.highest_rate for fold in held)
    gain = max(fold.noise_gain for fold in held)
    if highest * gain * 1e-15 > tolerance:
        return None
    stored = dtype if gain < 100 else "float64"
    build = partial(_fold, problem, factors.alpha_unit, highest, tolerance / gain, stored)
    trained = [(train, fold) for (train, _), fold in zip(splits, held, strict=True)]
    largest = max(len(train) for train, _ in splits)
    return FoldKernels(tuple(map_folds(build, trained, 8 * 6 * largest**2)), scoring)


def _fold(
    problem: Problem,
    alpha_unit: float,
    highest: float,
    tolerance: float,
    dtype: str,
    fold: tuple[Array, HeldOut],
) -> NodeFold:
    train, held = fold
    design, test = WideDesign(problem, train), held.tested.rows
    free = Tested.of(problem.columns(design.free_columns), design.free_confounds, test)
    free_test = design.free.coef_map @ free.remainder.T

    def kernels(span: slice, piece: Piece) -> tuple[Array, Array]:
        tested = Tested.of(problem.piece(span), piece.confounds, test).remainder
        tested -= free_test.T @ piece.free_loadings
        return piece.values @ piece.values.T, (tested * piece.inverse_scales) @ piece.values.T

    kernel, across = design.total(kernels)
    largest = float(np.linalg.norm(kernel)) / alpha_unit or 1.0  # no less than its eigenvalue
    # Rounded, so that most folds have the same nodes.
    lowest = 2 ** -np.ceil(np.log2(largest))
    nodes = Nodes.over(lowest, highest, tolerance, bool(len(design.free_columns)))
    operators = np.empty((len(nodes.alphas), *across.T.shape), dtype)
    operators[...] = design.free.basis.T @ free_test
    work, size = Workspace(), len(kernel)
    for alpha, operator in zip(nodes.alphas[: len(nodes.poles)], operators, strict=False):
        is_benign = precision_of(dtype) * (1 + largest / alpha) < 3 * tolerance
        stacked = work("stacked", (size + len(across), size), dtype if is_benign else "float64")
        np.divide(kernel, alpha_unit, out=stacked[:size], casting="same_kind")
        np.divide(across, alpha_unit, out=stacked[size:], casting="same_kind")
        stacked.reshape(-1)[: size**2 : size + 1] += alpha
        operator += solve_in_place(stacked).T
    return held.as_fold(nodes, train, operators)
