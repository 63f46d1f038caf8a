"""Each interface, on small and odd shapes, and from a cold start."""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import fracridge
import numpy as np
import path
from harness import (
    FRACTIONS,
    best_time,
    check_against_fracridge,
    check_close,
    print_row,
    race,
    regression,
    shape_name,
)
from sklearn.metrics import r2_score

import fracdask

PACKAGE_SCRIPT = """
import sys, fracridge, numpy as np
coef, _ = fracridge.fracridge(np.load(sys.argv[1]), np.load(sys.argv[2]), np.arange(1, 21) / 20)
np.save(sys.argv[3], coef)
"""


def checked_calls(design: Any, values: Any) -> list[Any]:
    calls = [partial(package.fracridge, design, values) for package in (fracdask, fracridge)]
    check_against_fracridge(*(np.squeeze(call()[0]) for call in calls))
    return calls


def function() -> None:
    path.compare("`fracridge()`", lambda x, y: fracdask.fracridge(x, y, FRACTIONS)[0])
    for shape, goal in [
        ((100, 10, 1), 1),
        ((40, 90, 3), 2),
        ((250, 30, 200), 2),
        ((50_000, 40, 300), 2),
        ((700, 650, 2500), 2),
    ]:
        data = regression(*shape, "float64")
        number = max(1, 10**7 // (shape[0] * shape[1] * (shape[1] + shape[2]) + 10**5))
        calls = checked_calls(*data)
        ours, theirs = (
            np.array(race(*(partial(timeit.timeit, call, number=number) for call in calls)))
            / number
        )
        print_row(f"`fracridge()`, {shape_name(*shape)}", "fracridge", ours, theirs, goal)
    design, values = regression(2000, 150, 8000, "float32")
    design = np.cumsum(design, axis=1) * np.geomspace(1, 1e-3, 150, dtype="float32")
    # The package's float32 SVD is not exact enough here, so we are checked against its float64.
    checked_calls(design.astype(float), values[:, :200].astype(float))
    ours, theirs = race(*(partial(p.fracridge, design, values) for p in (fracdask, fracridge)))
    print_row("`fracridge()`, 2,000 × 150 × 8,000, ill-conditioned", "fracridge", ours, theirs, 2)


def estimators() -> None:
    data = regression(1000, 100, 5000, "float64")
    for name, goal in (("FracRidgeRegressor", 2), ("FracRidgeRegressorCV", 30)):
        models = [getattr(package, name)() for package in (fracdask, fracridge)]
        ours, theirs = race(*(partial(model.fit, *data) for model in models))
        check_close(*(model.coef_ for model in models), 0.03)  # it misses the length by that
        print_row(f"`{name}`, 1,000 × 100 × 5,000", "fracridge", ours, theirs, goal)


def scoring() -> None:
    design, values = regression(800, 120, 60_000, "float32")
    best = fracdask.fit_cv(design, values)

    def plain() -> Any:
        return design @ best.coef.values.T + best.intercept.values

    check_close(fracdask.predict(best, design), plain(), 1e-5)
    check_close(
        fracdask.score(best, design, values).r2,
        r2_score(values, plain(), multioutput="raw_values"),
        1e-4,
    )
    work = "800 × 120 × 60,000"
    print_row(
        f"`predict`, {work}",
        "NumPy's product",
        best_time(partial(fracdask.predict, best, design)),
        best_time(plain),
        None,
    )
    theirs = best_time(lambda: r2_score(values, plain(), multioutput="raw_values"))
    print_row(
        f"`score`, {work}",
        "the product and `r2_score`",
        best_time(partial(fracdask.score, best, design, values)),
        theirs,
        2,
    )


def commands(folder: Path) -> None:
    def timed(*arguments: Any, repeats: int = 5, **variables: str) -> float:
        command = partial(
            subprocess.run, check=True, capture_output=True, cwd=folder, env=os.environ | variables
        )
        return best_time(partial(command, [sys.executable, *arguments]), repeats)

    for shape in [(200, 12, 500), (600, 60, 150_000)]:
        for name, array in zip("xy", regression(*shape, "float32"), strict=True):
            np.save(folder / name, array)
        command = ["fit", "x.npy", "y.npy", "--no-intercept", "--out", "out", "--overwrite"]
        ours = timed("-m", "fracdask", *command)
        theirs = timed("-c", PACKAGE_SCRIPT, "x.npy", "y.npy", "coef.npy")
        coef = fracdask.open_result(folder / "out").coef[:, :200].values.transpose(2, 0, 1)
        check_against_fracridge(coef, np.load(folder / "coef.npy", "r"))
        print_row(
            f"`fracdask fit`, {shape_name(*shape)}, start to finish",
            "a fracridge script",
            ours,
            theirs,
            2,
        )
    print_row("`fracdask --help`", "the limit", timed("-m", "fracdask", "--help"), 0.5, 1)
    first = timed("-m", "fracdask", "demo", repeats=1, NUMBA_CACHE_DIR=str(folder / "cache"))
    print_row("`fracdask demo`, compilation included", "the limit", first, 15, 1)
    design, values = regression(100, 10, 1_000_000, "float32")
    fracdask.fit_cv(design, values.reshape(100, 125, 200, 40), out=folder / "cv")
    seconds = timed("-m", "fracdask", "report", "cv", "--out", "report.html", repeats=1)
    megabytes = (folder / "report.html").stat().st_size / 1e6
    print_row(
        f"`fracdask report`, a million targets ({megabytes:.1f} MB)", "the limit", seconds, 20, 1
    )


def run() -> None:
    function()
    estimators()
    scoring()
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder))
