"""Default `fit_cv` on encoding models, against himalaya. Each run has a process of its own."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from distributed import get_task_stream
from harness import alone, peak_bytes, print_row, shape_name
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

    @property
    def is_tall(self) -> bool:
        return self.samples > 1.5 * self.regressors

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
    # These were chosen after the code was tuned.
    Study(2400, 5000, 8000, 8, 2),
    Study(4200, 2600, 6000, 10, 2),
    Study(700, 12_000, 30_000, 7, 2),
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
    if study.is_tall:  # there it is the faster of the two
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
    small = small._replace(regressors=100) if study.is_tall else small
    solve(small, *data_of(small))
    data, times = data_of(study), []
    for _ in range(3 if study.samples < 2000 else 1):
        started = time.perf_counter()
        alphas = solve(study, *data)
        times.append(time.perf_counter() - started)
    return Run(min(times), peak_bytes(), alphas)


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


def serial_share(study: Study) -> None:
    """How long the driver works before the first block can be computed."""
    data = data_of(study)
    with tempfile.TemporaryDirectory() as folder, fracdask.local_cluster(2) as client:
        fracdask.fit_cv(*data_of(study._replace(samples=600, targets=2000)))
        with get_task_stream(client) as stream:
            started = time.time()
            design = fracdask.Design(data[0], standardize=study.standardize)
            fracdask.fit_cv(design, data[1], cv=study.splits(), out=f"{folder}/out")
            seconds = time.time() - started
    steps = [step for task in stream.data for step in task["startstops"]]
    on_workers = max(step["stop"] for step in steps) - min(step["start"] for step in steps)
    print(
        f"| {study}, two workers | {seconds:.1f} s, {1 - on_workers / seconds:.0%} of it serial |"
    )


def _very_wide(folder: str, keep: str) -> str:
    values, started = np.load(f"{folder}/y.npy"), time.perf_counter()
    design = f"{folder}/x.zarr" if keep == "scores" else f"{folder}/x.npy"
    fracdask.fit_cv(design, values, keep=keep, out=f"{folder}/{keep}", memory="2GB")
    seconds, peak = time.perf_counter() - started, peak_bytes()
    shutil.rmtree(f"{folder}/{keep}")
    return f"{Path(design).name}, {keep} | {seconds:.0f} s and {peak / 1e9:.2f} GB"


def _save_very_wide(folder: str) -> None:
    rng = np.random.default_rng(0)
    design = rng.standard_normal((2000, 500_000), "float32")
    np.save(f"{folder}/x.npy", design)
    np.save(f"{folder}/y.npy", responses(design[:, :5000], 500, rng))
    zarr.create_array(f"{folder}/x.zarr", data=design, chunks=(2000, 2000), compressors=None)


def very_wide() -> None:
    """It needs 16 GB of disk."""
    with tempfile.TemporaryDirectory() as folder:
        alone(_save_very_wide, folder)
        for keep in ("coef", "compact", "scores"):
            print(f"| `fit_cv`, 2,000 × 500,000 × 500 from {alone(_very_wide, folder, keep)} |")


def run() -> None:
    very_wide()
    serial_share(STUDIES[0])
    for study in STUDIES:
        compare(study)
