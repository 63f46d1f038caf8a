"""Decode what was seen from single-trial responses: single_trials.py HAXBY_FOLDER OUT_FOLDER"""

import sys
from pathlib import Path

from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import fracdask

haxby, out = map(Path, sys.argv[1:])
events = haxby / "runs/run*_events.tsv"
bold = fracdask.open_targets(haxby / "runs/run*_bold.nii.gz", mask=haxby / "mask.nii.gz")

plain = fracdask.fit_trials(events, bold, tr=2.5, hrf="canonical", denoise=False, fractions=1)
trials = fracdask.fit_trials(events, bold, tr=2.5, out=out / "trials.zarr")
fracdask.export(trials, "beta", out / "betas.nii.gz", overwrite=True)
fracdask.write_report(trials, out / "trials.html", overwrite=True)

# The conditions of all runs helped to choose the fractions, so the second figure is a little high.
for name, result in (("Least squares", plain), ("All steps", trials)):
    betas, seen, runs = result.beta.values.T, result.condition.values.tolist(), result.run.values
    hits = cross_val_score(RidgeClassifier(), betas, seen, groups=runs, cv=LeaveOneGroupOut())
    print(f"{name}: {hits.mean():.2f} of the held-out blocks are decoded")
