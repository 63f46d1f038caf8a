"""Three feature spaces with lags, leave-one-run-out, and each one's part of a held-out score.

python workflows/banded_encoding.py HAXBY_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fracdask

data, out = map(Path, sys.argv[1:])
samples = pd.read_csv(data / "samples.csv")
files = sorted(data.glob("runs/run*_bold.nii.gz"))

categories = pd.get_dummies(samples["stimulus"], dtype=float).drop(columns="rest")
changes = categories.sum(axis=1).groupby(samples["run"]).diff().fillna(0)
edges = pd.DataFrame({"onset": changes > 0, "offset": changes < 0})
motion = np.vstack([np.loadtxt(file) for file in sorted(data.glob("runs/run*_motion.txt"))])
spaces = {
    "category": (categories, range(4)),
    "transient": (edges, range(6)),
    "motion": (pd.DataFrame(motion).add_prefix("motion"), range(2)),
}


def session(first: int, last: int) -> tuple[fracdask.Design, object]:
    runs = samples["run"][samples["run"].between(first, last)]
    bands = {
        name: fracdask.lagged(table.loc[runs.index], lags, runs)
        for name, (table, lags) in spaces.items()
    }
    bold = fracdask.open_targets(files[first - 1 : last], mask=data / "mask.nii.gz")
    return fracdask.Design.from_bands(bands, nuisance=fracdask.drift(runs, 2)), bold


best = fracdask.fit_cv(*session(1, 10), out=out / "fit.zarr")  # each run is held out once
scores = fracdask.score(best, *session(11, 12), split=True)
fracdask.export(scores, "split_r2", out / "split_r2.nii.gz", overwrite=True)
fracdask.write_report(scores, out / "report.html", overwrite=True)

top = scores.isel(target=np.argsort(-scores.r2.to_numpy())[:50])
print(f"Folds: {best.attrs['folds']}. Median held-out R²: {scores.r2.median():.4f}")
print("Mean parts of R² in the 50 best voxels:")
print(top.split_r2.mean("target").to_series().round(3).to_string())
