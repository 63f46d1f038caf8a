"""A few alphas, whose predictions mix to give those at any other."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.ridge.skeleton import zolotarev


@dataclass(frozen=True)
class Nodes:
    """1 / (1 + a × rate) ≈ Σ weight(a) / (1 + node × rate), relatively, for a range of rates.

    The interpolant is rational in a, with its poles at −1 / `poles`.
    """

    alphas: Array  # (K,), ascending; then infinity, if some of the model is unpenalised
    poles: Array  # (K,)
    residues: Array  # (K,)

    @classmethod
    def over(cls, lowest: float, highest: float, tolerance: float, unpenalised: bool) -> "Nodes":
        poles, inverses = zolotarev(lowest, max(highest, 2 * lowest), tolerance)
        alphas = 1 / inverses
        factors = (1 + np.outer(alphas, poles)) / (
            1 - np.outer(alphas, inverses) + np.eye(len(poles))
        )
        return cls(np.append(alphas, [np.inf] * unpenalised), poles, factors.prod(axis=1))

    def weights(self, alphas: Array, work: Workspace) -> Array:
        """(t, candidate, node) for alphas (candidate, t)."""
        weights = work("node weights", (len(self.alphas), *alphas.shape), alphas.dtype)
        _barycentric(1 / self.alphas, self.poles, self.residues, alphas, weights)
        out = work("weights by target", weights.T.shape, alphas.dtype)
        np.copyto(out, weights.T)
        return out


@compiled
def _barycentric(inverses: Array, poles: Array, residues: Array, alphas: Array, out: Array) -> None:
    count, targets = len(poles), alphas.shape[1]
    common, rest = np.empty(targets), np.empty(targets)
    for c in range(len(alphas)):
        for t in range(targets):
            common[t] = rest[t] = 1
        for k in range(count):
            for t in range(targets):
                common[t] *= _distance(alphas[c, t], inverses[k]) / (1 + alphas[c, t] * poles[k])
        for k in range(count):
            for t in range(targets):
                weight = common[t] * residues[k] / _distance(alphas[c, t], inverses[k])
                weight = weight if alphas[c, t] < np.inf else 0.0
                out[k, c, t] = weight
                rest[t] -= weight
        if len(out) > count:
            for t in range(targets):
                out[count, c, t] = rest[t]


@compiled
def _distance(alpha: float, inverse: float) -> float:
    """Never quite 0, since it divides itself at a node."""
    distance = 1 - alpha * inverse
    return distance if distance != 0 else 1e-17
