"""Timing and printing for the benchmarks."""

import platform
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from threadpoolctl import threadpool_info

FRACTIONS = np.arange(1, 21) / 20


def best_time(call: Callable[[], Any], repeats: int = 5, before: Callable[[], Any] = list) -> float:
    """The best of several runs, or of fewer once they have taken ten seconds."""
    times: list[float] = []
    while len(times) < repeats and (sum(times) < 10 or len(times) < min(2, repeats)):
        before()
        time.sleep(0.15)  # BLAS threads spin for a while after their last job
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def race(
    ours: Callable[[], Any], theirs: Callable[[], Any], before: Callable[[], Any] = list
) -> tuple[float, float]:
    """Each side's best of equally many runs, taken in turn: five, or two if they are long."""
    times: list[list[float]] = []
    while len(times) < 2 or (len(times) < 5 and np.sum(times) < 15):
        times.append([best_time(call, 1, before) for call in (ours, theirs)])
    return tuple(np.min(times, axis=0))


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def check_close(ours: Any, theirs: Any, share: float) -> None:
    """The two answers may differ by this share of their length."""
    difference = np.linalg.norm(np.asarray(ours, float) - theirs) / np.linalg.norm(theirs)
    assert difference <= share, f"The answers differ by {difference:.2g} of their length."


def check_against_fracridge(ours: Any, theirs: Any) -> None:
    """Of coefficients (p, f, t). The package interpolates its alphas and misses each length by a
    few percent, so our path is compared with it at the lengths that it reached."""
    both = (np.atleast_3d(own)[..., :50].astype(float).T for own in (ours, theirs))
    for mine, peer in zip(*both, strict=True):
        lengths = [np.linalg.norm(path, axis=1) for path in (mine, peer)]
        check_close(*lengths, 0.1)
        check_close(CubicSpline(lengths[0], mine)(lengths[1]), peer, 0.01)


def peak_bytes() -> int:
    """The most memory that this process has held, mapped files included. It needs Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@cache
def peak_flops(dtype: str) -> float:
    square = np.ones((2000, 2000), dtype)
    return 2 * 2000**3 / best_time(lambda: square @ square)


def regression(samples: int, regressors: int, targets: int, dtype: str) -> tuple[Any, Any]:
    """A Gaussian design, and targets that are half signal and half noise."""
    rng = np.random.default_rng(0)
    design = rng.standard_normal((samples, regressors), dtype)
    weights = rng.standard_normal((regressors, targets), dtype) / regressors**0.5
    values = rng.standard_normal((samples, targets), dtype)
    values += design @ weights
    return design, values


def shape_name(*shape: int) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def print_machine() -> None:
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(
        f"Python {platform.python_version()}, NumPy {np.__version__}, {blas['num_threads']} cores, "
        f"{blas['internal_api']} with {blas.get('architecture')} kernels. Matrix-product peak: "
        f"{peak_flops('float32') / 1e9:.0f} GFLOP/s in float32, "
        f"{peak_flops('float64') / 1e9:.0f} in float64.\n"
    )
    print("| Work | Peer | Ours (s) | Peer (s) | Ratio | Goal | Share of peak |")
    print("|---|---|---|---|---|---|---|")


def print_row(
    work: str, peer: str, ours: float, theirs: float, goal: float | None, share: float | None = None
) -> None:
    ratio = theirs / ours
    verdict = "" if goal is None else f"{goal:.3g}×" + ("" if ratio >= goal else " MISSED")
    peak = "" if share is None else f"{share:.0%}"
    print(
        f"| {work} | {peer} | {ours:.3g} | {theirs:.3g} | {ratio:.3g}× | {verdict} | {peak} |",
        flush=True,
    )
