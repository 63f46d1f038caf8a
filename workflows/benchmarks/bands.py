"""Banded ridge against himalaya's random search, whose time is scaled from a few candidates."""

import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from encoding import ALPHAS, BATCHES, features, responses
from harness import best_time, check_close, peak_bytes, print_row
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from himalaya.ridge import GroupRidgeCV

import fracdask

CHECKED = 50


class Study(NamedTuple):
    samples: int
    widths: tuple[int, ...]
    targets: int
    folds: int
    goals: tuple[float, float]  # with our default search, and with the same candidates
    timed: int  # candidates

    def __str__(self) -> str:
        widths = ", ".join(f"{width:,}" for width in self.widths)
        return f"{self.samples:,} × ({widths}) × {self.targets:,}, {self.folds} folds"


STUDIES = [
    Study(1800, (40, 800, 2800), 10_000, 6, (12, 2.5), 10),
    Study(3000, (20, 120, 360), 10_000, 5, (60, 15), 10),
    Study(3600, (1000, 6500), 20_000, 12, (80, 5), 2),
]


def data_of(study: Study) -> tuple[dict[str, Any], Any]:
    rng = np.random.default_rng(0)
    bands = {
        f"band{b}": features(study.samples, width, rng) for b, width in enumerate(study.widths)
    }
    each = -(-study.targets // len(bands))
    values = np.hstack([responses(band, each, rng) for band in bands.values()])
    return bands, values[:, rng.permutation(study.targets)]


def himalaya(bands: dict[str, Any], values: Any, folds: int, candidates: Any) -> Any:
    """Each candidate's best score."""
    search = BATCHES | {"n_iter": candidates, "alphas": ALPHAS, "progress_bar": False}
    matrices = [band - band.mean(axis=0) for band in bands.values()]
    if sum(matrix.shape[1] for matrix in matrices) < len(values):
        model = GroupRidgeCV("input", solver_params=search, cv=folds, fit_intercept=True)
        return model.fit(matrices, values).cv_scores_
    kernels, mean = np.array([matrix @ matrix.T for matrix in matrices]), values.mean(axis=0)
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, cv=folds)
    return model.fit(kernels, values - mean).cv_scores_


def ours(bands: dict[str, Any], values: Any, folds: int, **model: Any) -> Any:
    return fracdask.fit_cv(fracdask.Design.from_bands(bands), values, cv=folds, **model)


def compare(study: Study) -> None:
    (bands, values), found = data_of(study), []
    weights = np.random.default_rng(0).dirichlet(np.ones(len(bands)), study.timed)
    theirs = best_time(lambda: found.append(himalaya(bands, values, study.folds, weights)), 1)
    some = ours(bands, values[:, :CHECKED], study.folds, band_weights=weights, alphas=ALPHAS)
    # It centres once, and not in each fold.
    check_close(some.candidate_score, found[0][:, :CHECKED], 5e-3)
    same = best_time(lambda: ours(bands, values, study.folds, band_weights=weights), 1)
    default, each = best_time(lambda: ours(bands, values, study.folds), 1), theirs / study.timed
    print_row(f"{study}, our search", "100 candidates", default, 100 * each, study.goals[0])
    print_row(f"{study}, our search", "20 candidates", default, 20 * each, None)
    print_row(f"{study}, {study.timed} candidates", "the same", same, theirs, study.goals[1])


def _on_small_workers(study: Study, out: Path) -> None:
    (bands, values), started = data_of(study), time.perf_counter()
    with fracdask.local_cluster(2, memory="2GB") as client:
        best = ours(bands, values, study.folds, out=out)
        peak, seconds = max(client.run(peak_bytes).values()), time.perf_counter() - started
    reused = "{reused_blocks} of {blocks} blocks reused".format_map(best.encoding)
    check_close(
        best.coef[:CHECKED], ours(bands, values[:, :CHECKED], study.folds).coef.values, 0.01
    )
    figures = f"{seconds:.0f} s, {reused}, {peak / 1e9:.2f} GB"
    print(f"| {study}, two workers of 2 GB, after a kill | {figures} |")


def killed_and_resumed(study: Study) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out, start = Path(folder, "out"), multiprocessing.get_context("spawn").Process
        (job := start(target=_on_small_workers, args=(study, out))).start()
        while job.is_alive() and not list(out.glob("_fracdask/receipts/0/[0-9]")):
            time.sleep(0.5)
        for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(True)]:
            os.kill(process.pid, signal.SIGKILL)
        job.join()
        _on_small_workers(study, out)


def run() -> None:
    for study in STUDIES:
        compare(study)
    killed_and_resumed(STUDIES[-1])
