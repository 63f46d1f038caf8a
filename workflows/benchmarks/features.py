"""Each feature through Python, the command line and a cluster, on a small and a large study."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr
from harness import best_time, regression, shape_name

import fracdask

SHAPES = [(96, 6, 300), (720, 46, 60_000)]
RUNS = 4


def save_study(samples: int, regressors: int, targets: int) -> Any:
    design, values = regression(samples, regressors, targets, "float32")
    runs, rng = np.arange(samples) * RUNS // samples, np.random.default_rng(0)
    designs = {"x": design, "new": design[::-1], "a": design[:, :2], "b": design[:, 2:]}
    for name, array in designs.items():
        np.save(name, array)
    gapped = np.where(rng.random(values.shape, "f4") < 0.002, np.nan, values)
    for name, array in {"y": values, "gaps": gapped, "counts": np.exp(values).round()}.items():
        zarr.create_array(f"{name}.zarr", data=array, chunks=(samples, 2000))
    pd.DataFrame({"run": runs, "item": np.arange(samples) % 12}).to_csv("s.csv", index=False)
    for run in range(RUNS):
        np.save(f"run{run}.npy", 100 + values[runs == run])
        onsets = np.arange(2, 2 * samples // RUNS - 16, 9.0)
        events = {"onset": onsets, "duration": 2, "trial_type": rng.permutation(len(onsets))}
        pd.DataFrame(events).to_csv(f"run{run}.tsv", sep="\t", index=False)
    return fracdask.fit_cv("x.npy", "y.zarr", out="best.zarr", progress=False)


def in_bands(**run: Any) -> Any:
    return fracdask.fit_cv(
        fracdask.Design.from_bands({"a": "a.npy", "b": "b.npy"}), "y.zarr", **run
    )


def of_counts(**run: Any) -> Any:
    return fracdask.fit_cv(
        "x.npy", fracdask.open_targets("counts.zarr", transform="log_cpm"), **run
    )


PLAIN, FITTED = ("x.npy", "y.zarr"), ("best.zarr", "x.npy", "y.zarr")
FEATURES = {
    "fit x.npy y.zarr": partial(fracdask.fit, *PLAIN),
    "fit x.npy y.zarr --cv 5": partial(fracdask.fit_cv, *PLAIN),
    "fit a=a.npy,b=b.npy y.zarr --cv 5": in_bands,
    "fit x.npy gaps.zarr --cv 5 --missing drop": partial(
        fracdask.fit_cv, "x.npy", "gaps.zarr", missing="drop"
    ),
    "fit x.npy counts.zarr --cv 5 --transform log_cpm": of_counts,
    "fit x.npy y.zarr --penalty lasso --fractions 0.3": partial(
        fracdask.fit, *PLAIN, penalty="lasso", fractions=0.3
    ),
    "predict best.zarr x.npy": partial(fracdask.predict, *FITTED[:2]),
    "score best.zarr x.npy y.zarr": partial(fracdask.score, *FITTED),
    "score best.zarr new.npy y.zarr --permutations 1000": partial(
        fracdask.score, "best.zarr", "new.npy", "y.zarr", permutations=1000
    ),
    "residuals best.zarr x.npy y.zarr": partial(fracdask.residuals, *FITTED),
    "nested x.npy y.zarr": partial(fracdask.nested_cv, *PLAIN),
    "contrast x.npy y.zarr --of 0 --groups s.csv:run": partial(
        fracdask.contrast, *PLAIN, of=0, groups="s.csv:run"
    ),
    "contrast x.npy gaps.zarr --of 0 --groups none --missing drop": partial(
        fracdask.contrast, "x.npy", "gaps.zarr", of=0, groups=None, missing="drop"
    ),
    "ceiling y.zarr --conditions s.csv:item": partial(
        fracdask.noise_ceiling, "y.zarr", "s.csv:item"
    ),
    "sensitivity x.npy y.zarr --of 0 --fraction 0.5 --top 5": partial(
        fracdask.influence, *PLAIN, of=0, fraction=0.5
    ),
    "trials run*.tsv run*.npy --tr 2": partial(fracdask.fit_trials, "run*.tsv", "run*.npy", tr=2),
}


def run() -> None:
    clear, found = partial(shutil.rmtree, "out", True), {command: [] for command in FEATURES}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            save_study(*shape)
            for command, function in FEATURES.items():
                line = [sys.executable, "-m", "fracdask", *command.split(), "--out", "out"]
                calls = (
                    partial(function, out="out"),
                    partial(subprocess.run, line, check=True, capture_output=True),
                )
                repeats = 2 if shape == SHAPES[0] else 1  # the first run loads the compiled loops
                found[command] += [
                    best_time(calls[0], repeats, clear),
                    best_time(calls[1], 1, clear),
                ]
            with fracdask.local_cluster(2):
                for command, function in FEATURES.items():
                    found[command].append(best_time(partial(function, out="out"), 2, clear))
    shapes = " and then ".join(shape_name(*shape) for shape in SHAPES)
    print(f"\nSeconds in Python, as a command and on two workers, for {shapes}\n")
    for command, seconds in found.items():
        print(f"| `{command}` | {' | '.join(f'{own:.2g}' for own in seconds)} |")
