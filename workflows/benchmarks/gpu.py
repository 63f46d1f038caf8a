"""`fit_cv` against himalaya on the same GPU, from and to the host's memory.

It needs CuPy and PyTorch. The peer's time is its best over back ends and batch sizes.
"""

from functools import partial
from itertools import product
from typing import Any

import cupy
import numpy as np
import torch
from encoding import ALPHAS, features, responses
from harness import best_time, check_close, print_row, shape_name
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV, MultipleKernelRidgeCV
from himalaya.ridge import RidgeCV

import fracdask
from fracdask.engine.gpu import this_card

BACKENDS, BATCHES, CHECKED = ("torch_cuda", "cupy"), ((10_000, 5), (40_000, 20)), 200


def on_host(backend: Any, *arrays: Any) -> list[Any]:
    return [backend.to_numpy(array) for array in arrays]


def plain(design: Any, values: Any, folds: int, backend: Any, batches: dict[str, int]) -> Any:
    options = {"fit_intercept": True, "cv": folds, "solver_params": batches}
    if design.shape[1] < len(design):
        model = RidgeCV(ALPHAS, **options).fit(design, values)
        return on_host(backend, model.best_alphas_, model.coef_)
    model = KernelRidgeCV(ALPHAS, warn=False, **options).fit(design, values)
    # get_primal_coef would multiply on the host, which is several times slower.
    coef = backend.asarray(design - design.mean(axis=0)).T @ backend.asarray(model.dual_coef_)
    return on_host(backend, model.best_alphas_, coef)


def banded(
    bands: Any, values: Any, folds: int, weights: Any, backend: Any, batches: dict[str, int]
) -> Any:
    matrices = [backend.asarray(band - band.mean(axis=0)) for band in bands.values()]
    kernels = backend.stack([matrix @ matrix.T for matrix in matrices])
    search = batches | {"n_iter": weights, "alphas": ALPHAS, "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, cv=folds)
    return on_host(backend, model.fit(kernels, values).cv_scores_, model.dual_coef_)


def release() -> None:
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def fastest(peer: Any) -> tuple[float, str, Any]:
    runs = []
    for name, (targets, alphas) in product(BACKENDS, BATCHES):
        sizes = {"n_targets_batch": targets, "n_targets_batch_refit": targets}
        call = partial(peer, set_backend(name), sizes | {"n_alphas_batch": alphas})
        release()
        found = [own[..., :CHECKED].copy() for own in call()]
        runs.append((best_time(call, 2), f"`{name}`, {targets:,} at once", found))
    release()
    return min(runs, key=lambda run: run[0])


def timed(call: Any) -> float:
    call()
    return best_time(call, 2)


def run() -> None:
    rng, gpu = np.random.default_rng(0), {"device": "cuda"}
    print(f"| {this_card().name} |")
    for samples, regressors, targets, folds in ((3600, 6820, 80_000, 12), (3000, 500, 200_000, 5)):
        design = features(samples, regressors, rng)
        values = responses(design, targets, rng)
        theirs, peer, (alphas, coef) = fastest(partial(plain, design, values, folds))
        some = fracdask.fit_cv(design, values[:, :CHECKED], alphas=ALPHAS, cv=folds, **gpu)
        same = np.isclose(some.best_alpha, alphas, rtol=1e-3)
        assert same.mean() > 0.9
        check_close(some.coef[same], coef.T[same], 2e-3)
        ours = timed(partial(fracdask.fit_cv, design, values, cv=folds, **gpu))
        work = f"`fit_cv`, {shape_name(samples, regressors, targets)}, {folds} folds"
        print_row(work, peer, ours, theirs, 3)

    bands = {"small": features(3600, 1000, rng), "large": features(3600, 6500, rng)}
    values = np.hstack([responses(band, 40_000, rng) for band in bands.values()])
    values -= values.mean(axis=0)
    weights = np.array([[0.5, 0.5], [0.1, 0.9], [0.9, 0.1]])
    theirs, peer, (scores, _) = fastest(partial(banded, bands, values, 12, weights))
    design, model = fracdask.Design.from_bands(bands), {"alphas": ALPHAS, "band_weights": weights}
    some = fracdask.fit_cv(design, values[:, :CHECKED], cv=12, **model, **gpu)
    check_close(some.candidate_score, scores, 5e-3)
    ours = timed(lambda: fracdask.fit_cv(fracdask.Design.from_bands(bands), values, cv=12, **gpu))
    work = "`fit_cv`, 3,600 × (1,000, 6,500) × 80,000, 12 folds"
    print_row(work, f"{peer}, 100 candidates scaled from 3", ours, theirs * 100 / 3, 20)
