"""R² on new data under the default search, against himalaya's with 100 random candidates."""

from typing import Any

import numpy as np
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from sklearn.metrics import r2_score

import fracdask

FITTED, NEW, TARGETS = 480, 1500, 400
# The search was tuned with seeds below 200.
SEEDS = {"sparse": 201, "graded": 202}


def simulated(bands: int, kind: str, seed: int) -> tuple[list[Any], Any]:
    """Bands of 5 to 400 correlated columns. A target follows a few, or all in falling shares."""
    rng, samples = np.random.default_rng([seed, bands]), FITTED + NEW
    common, matrices = rng.standard_normal((samples, 5)), []
    for width in rng.permutation(np.geomspace(5, 400, bands).astype(int)):
        own = rng.standard_normal((samples, width)) / np.arange(1, width + 1) ** rng.uniform(0, 0.7)
        own += 0.15 * own.std() * common @ rng.standard_normal((5, width))
        matrices.append(own / np.sqrt(own.var(axis=0).sum()))  # which suits the peer
    shares = rng.dirichlet(np.full(bands, 0.5 / bands if kind == "sparse" else 0.5), TARGETS).T
    signal = sum(
        matrix @ rng.standard_normal((matrix.shape[1], TARGETS)) * np.sqrt(share)
        for matrix, share in zip(matrices, shares, strict=True)
    )
    values = signal * rng.uniform(0.2, 1.2, TARGETS) + rng.standard_normal(signal.shape)
    return [matrix.astype("float32") for matrix in matrices], values.astype("float32")


def ours(matrices: list[Any], values: Any) -> float:
    old, new = (
        fracdask.Design.from_bands({f"b{b}": matrix[rows] for b, matrix in enumerate(matrices)})
        for rows in (slice(FITTED), slice(FITTED, None))
    )
    best = fracdask.fit_cv(old, values[:FITTED], cv=5)
    return fracdask.score(best, new, values[FITTED:]).r2.mean().item()


def theirs(matrices: list[Any], values: Any) -> float:
    centred = [matrix - matrix[:FITTED].mean(axis=0) for matrix in matrices]
    kernels, mean = (
        np.array([own @ own[:FITTED].T for own in centred]),
        values[:FITTED].mean(axis=0),
    )
    search = {"n_iter": 100, "alphas": np.logspace(-2, 4, 20), "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, cv=5, random_state=0)
    model.fit(kernels[:, :FITTED], values[:FITTED] - mean)
    return r2_score(values[FITTED:], model.predict(kernels[:, FITTED:]) + mean)


def run() -> None:
    for bands in (2, 3, 6, 12):
        for kind, seed in SEEDS.items():
            data = simulated(bands, kind, seed)
            mine, peer = ours(*data), theirs(*data)
            verdict = "" if mine > peer - 0.002 else " MISSED"
            print(f"| {bands} bands, {kind} | {mine:.4f} | {peer:.4f}{verdict} |", flush=True)
