"""Scores from each fold's predictions at a few alphas, which mix to give those at any other."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, select_rows
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import Moments
from fracdask.numerics.cv.scores import Candidates, FoldScores, Scored, Validation, Validator
from fracdask.numerics.factor.pieces import spans
from fracdask.numerics.kernel import Cost, Kernel, Projected
from fracdask.numerics.ridge.nodes import Nodes

# Predictions that vary less than this share of the target count as constant.
NO_PREDICTION = 1e-9


@dataclass(frozen=True)
class NodeFold:
    """Its operators are kept once, in the working precision."""

    nodes: Nodes
    held_out: Array  # row numbers
    to_actual: Array  # (held out, test)
    mean: Array  # (test,), of length 1
    weight: float
    rows: Array  # those that `operators` acts on
    operators: Array  # (node, rows, test)


@dataclass(frozen=True, eq=False)
class AtNodes(Validation):
    folds: tuple[NodeFold, ...]
    scoring: str

    # Whether a fold's operators give its errors, and not its predictions.
    gives_errors: ClassVar[bool]
    targets_at_once: ClassVar[int]

    @abstractmethod
    def sources(self, kernel: Kernel, targets: Array, coordinates: Array, work: Workspace) -> Array:
        """(sample, node or 1, target): what the folds' operators act on."""

    def suits_float32(self, kernel: Kernel) -> bool:
        return all(fold.operators.dtype == np.float32 for fold in self.folds)

    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        return _Validator(kernel, self)

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        nodes = max(len(fold.operators) for fold in self.folds) + 2
        rows = max(len(fold.rows) for fold in self.folds) * (nodes if self.gives_errors else 1)
        at_once = self.targets_at_once * (rows + nodes * max(len(fold.mean) for fold in self.folds))
        values = len(self.folds) * nodes**2
        values += (4 * nodes + FoldScores.values(len(self.folds), self.scoring)) * candidates
        return Cost(
            shared_bytes=sum(f.operators.nbytes + f.to_actual.nbytes for f in self.folds),
            thread_bytes=8 * (at_once + max(fold.operators[0].size for fold in self.folds)),
            work_bytes=values * kernel.itemsize,
            flops=2.0 * sum(fold.operators.size + fold.to_actual.size for fold in self.folds),
        )


@dataclass(frozen=True)
class _Validator:
    kernel: Kernel
    validation: AtNodes

    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        kernel, folds, scoring = self.kernel, self.validation.folds, self.validation.scoring
        projected = kernel.project(centred, work)
        alphas = candidates(projected)
        all_products, offsets = self._all_products(projected, work)
        scores, nodes = FoldScores(kernel, centred, scoring, len(folds), alphas, work), None
        for fold, products, offset in zip(folds, all_products, offsets, strict=True):
            if nodes is None or not np.array_equal(fold.nodes.alphas, nodes.alphas):
                nodes, weights = fold.nodes, fold.nodes.weights(alphas, work)
            moments, spread = _moments(products, weights, work), products[:, -2, -2]
            error = moments.error(spread, offset)
            if scoring == "correlation":
                floor = np.abs(weights).sum(axis=2).T ** 2 * centred.total * NO_PREDICTION**2
                moments.variance[moments.variance < floor + 1e-12 * moments.mean**2] = 0
                scores.add(fold.weight, error, spread, moments)
            else:
                scores.add(fold.weight, error, spread)
        return Scored(projected, alphas, scores.result())

    def _all_products(self, projected: Projected, work: Workspace) -> tuple[list[Array], Array]:
        validation, values = self.validation, projected.centred.values
        count, dtype = values.shape[1], values.dtype
        sizes = [len(fold.operators) + 2 for fold in validation.folds]
        products = [
            work(f"products {k}", (count, size, size), dtype) for k, size in enumerate(sizes)
        ]
        offsets = work("offsets", (len(sizes), count), dtype)
        for some in spans(count, validation.targets_at_once):
            targets, coordinates = values[:, some], projected.coordinates[:, some]
            sources = validation.sources(self.kernel, targets, coordinates, work.of("sources"))
            for k, fold in enumerate(validation.folds):
                offsets[k, some] = self._products(fold, targets, sources, products[k][some], work)
        return products, offsets

    def _products(
        self, fold: NodeFold, targets: Array, sources: Array, out: Array, work: Workspace
    ) -> Array:
        """Fill in each target's Gram matrix of its predictions, its centred test rows and their
        mean direction. Return its test rows along that."""
        count, dtype = len(fold.operators), targets.dtype
        stack = work("stack", (count + 2, targets.shape[1], len(fold.mean)), dtype)
        predictions, actual = stack[:count], stack[count]
        np.matmul(select_rows(targets, fold.held_out, work).T, fold.to_actual, out=actual)
        own = select_rows(sources, fold.rows, work).transpose(1, 2, 0)
        for node, operator in enumerate(fold.operators):  # so that only one is widened at a time
            np.matmul(own[node % len(own)], operator, out=predictions[node])
            if self.validation.gives_errors:
                np.subtract(actual, predictions[node], out=predictions[node])
        stack[-1] = fold.mean
        offset = actual @ stack[-1, 0]
        actual -= offset[:, None] * stack[-1]
        by_target = stack.swapaxes(0, 1)
        np.matmul(by_target, by_target.swapaxes(1, 2), out=out)
        return offset


def _moments(products: Array, weights: Array, work: Workspace) -> Moments:
    targets, candidates, count = weights.shape
    mixed = work("mixed", (targets, candidates, count + 2), weights.dtype)
    np.matmul(weights, products[:, :count], out=mixed)
    covariance, mean = mixed[..., count].T.copy(), mixed[..., count + 1].T.copy()
    squares = np.einsum("tck,tck->tc", mixed[..., :count], weights).T.copy()
    return Moments(squares - mean**2, covariance, mean)
