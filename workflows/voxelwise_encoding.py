"""Lags, drift, leave-one-run-out, a held-out score, a NIfTI map and a report.

python workflows/voxelwise_encoding.py HAXBY_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

import fracdask

data, out = map(Path, sys.argv[1:])
samples = pd.read_csv(data / "samples.csv")
stimuli = pd.get_dummies(samples["stimulus"]).drop(columns="rest")
files = sorted(data.glob("runs/run*_bold.nii.gz"))


def session(first: int, last: int) -> tuple[fracdask.Design, object, pd.Series]:
    runs = samples["run"][samples["run"].between(first, last)]
    matrix = fracdask.lagged(stimuli.loc[runs.index], range(4), runs)
    bold = fracdask.open_targets(files[first - 1 : last], mask=data / "mask.nii.gz")
    return fracdask.Design(matrix, nuisance=fracdask.drift(runs, 2)), bold, runs


design, bold, runs = session(1, 10)
best = fracdask.fit_cv(design, bold, groups=runs, out=out / "fit.zarr")
scores = fracdask.score(best, *session(11, 12)[:2])
fracdask.export(scores, "r2", out / "held_out_r2.nii.gz", overwrite=True)
fracdask.write_report(best, out / "report.html", overwrite=True)
print(f"Held-out R²: median {scores.r2.median():.5f}, maximum {scores.r2.max():.5f}")
