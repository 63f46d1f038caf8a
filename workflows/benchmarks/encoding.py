"""Default `fit_cv` on encoding models, against himalaya. Each run has a process of its own."""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
from harness import print_row, shape_name
from scipy.signal import lfilter
from sklearn.model_selection import KFold, ShuffleSplit

import fracdask

ALPHAS = np.logspace(0, 6, 20)
BATCHES = {"n_targets_batch": 2000, "n_alphas_batch": 10, "n_targets_batch_refit": 2000}
LAGS, COMPARED = 4, 40


class Study(NamedTuple):
    samples: int
    regressors: int
    targets: int
    folds: int
    goal: float
    resampled: bool = False
    keep: str = "coef"
    standardize: bool = False

    def __str__(self) -> str:
        kind = "resamples of a fifth" if self.resampled else "runs"
        notes = [", scores only"] * (self.keep == "scores") + [", standardised"] * self.standardize
        return f"`fit_cv`, {shape_name(*self[:3])}, {self.folds} {kind}{''.join(notes)}"

    def splits(self) -> list[Any]:
        resamples = ShuffleSplit(self.folds, test_size=0.2, random_state=0)
        return list((resamples if self.resampled else KFold(self.folds)).split(range(self.samples)))


STUDIES = [
    Study(3600, 6820, 20_000, 12, 6),
    Study(3720, 3940, 10_000, 15, 3, resampled=True),
    Study(1800, 3600, 10_000, 6, 2.5),
    Study(1000, 40_000, 5000, 5, 2),
    Study(1000, 40_000, 5000, 5, 2, keep="scores"),
    Study(9000, 2048, 20_000, 5, 9.5),
    Study(3600, 6820, 20_000, 12, 2, standardize=True),
]


def features(samples: int, columns: int, rng: Any) -> Any:
    """Four lags of autocorrelated columns whose variances decay."""
    count = columns // LAGS
    series = lfilter([0.8], [1, -0.6], rng.standard_normal((samples + LAGS, count)), axis=0)
    series = (series / np.arange(1, count + 1) ** 0.35).astype("float32")
    return np.hstack([series[LAGS - lag : samples + LAGS - lag] for lag in range(LAGS)])


def responses(design: Any, targets: int, rng: Any) -> Any:
    """From pure noise to half signal."""
    values = rng.standard_normal((len(design), targets), "float32")
    for first in range(0, targets, 500):
        some = values[:, first : first + 500]
        signal = design @ rng.standard_normal((design.shape[1], some.shape[1]), "float32")
        some += signal * (rng.uniform(size=some.shape[1]) / signal.std(axis=0))
    return values


def data_of(study: Study) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    design = features(study.samples, study.regressors, rng)
    return design, responses(design, study.targets, rng)


def ours(study: Study, design: Any, values: Any) -> Any:
    own = fracdask.Design(design, standardize=study.standardize)
    return fracdask.fit_cv(own, values, cv=study.splits(), keep=study.keep).best_alpha.values


def himalaya(study: Study, design: Any, values: Any) -> Any:
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    if study.standardize:
        design = design / design.std(axis=0, ddof=1)
    options = {"fit_intercept": True, "cv": study.splits(), "solver_params": BATCHES}
    if study.regressors < study.samples:
        return RidgeCV(ALPHAS, **options).fit(design, values).best_alphas_
    model = KernelRidgeCV(ALPHAS, warn=False, **options).fit(design, values)
    if study.keep == "coef":
        model.get_primal_coef()
    return model.best_alphas_


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    alphas: Any


def _measured(solve: Callable[..., Any], study: Study) -> Run:
    # Imports and compiled loops are loaded first, by a job that takes the same path.
    small = study._replace(samples=600, regressors=7200, targets=2000)
    small = small._replace(regressors=100) if study.regressors < study.samples else small
    solve(small, *data_of(small))
    data, times = data_of(study), []
    for _ in range(3 if study.samples < 2000 else 1):
        started = time.perf_counter()
        alphas = solve(study, *data)
        times.append(time.perf_counter() - started)
    return Run(min(times), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, alphas)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _check_agreement(study: Study, our_alphas: Any, their_alphas: Any) -> None:
    """The grids differ, so the two choices must be as good as each other on the same folds."""
    design, values = data_of(study)
    chosen = np.array([our_alphas[:COMPARED], their_alphas[:COMPARED]], float)
    alphas, position = np.unique(chosen, return_inverse=True)
    own = fracdask.Design(design, standardize=study.standardize)
    model = {"alphas": alphas, "cv": study.splits(), "keep": "scores"}
    scores = fracdask.fit_cv(own, values[:, :COMPARED], **model).cv_score.values
    at_ours, at_theirs = scores[position.reshape(2, -1), np.arange(COMPARED)]
    np.testing.assert_allclose(at_ours, at_theirs, rtol=0.01)


def compare(study: Study) -> None:
    mine, theirs = (alone(_measured, solve, study) for solve in (ours, himalaya))
    alone(_check_agreement, study, mine.alphas, theirs.alphas)
    peaks = f"{mine.peak_bytes / 1e9:.2f} GB against {theirs.peak_bytes / 1e9:.2f}"
    print_row(f"{study} ({peaks})", "himalaya", mine.seconds, theirs.seconds, study.goal)


def run() -> None:
    for study in STUDIES:
        compare(study)
