"""Cross-validate each voxel over ten runs, and score it on the last two.

    python workflows/haxby_cv.py HAXBY_FOLDER

With himalaya installed (the `bench` extra), its held-out score is printed too.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut

import fracdask


def main(data: Path) -> None:
    inside = nibabel.load(data / "mask.nii.gz").get_fdata() > 0
    bold = nibabel.load(data / "bold.nii.gz").get_fdata()[inside].T
    matrix, runs = pd.read_csv(data / "design.csv"), pd.read_csv(data / "samples.csv")["run"]
    time = runs.groupby(runs).cumcount().to_numpy()[:, None]
    drift = np.hstack([pd.get_dummies(runs).to_numpy() * time**power for power in range(3)])
    train, test = (runs <= 10).to_numpy(), (runs > 10).to_numpy()

    old, new = (fracdask.Design(matrix[rows], nuisance=drift[rows]) for rows in (train, test))
    best = fracdask.fit_cv(old, bold[train], groups=runs[train])
    print(f"fracdask: median held-out R² {fracdask.score(best, new, bold[test]).r2.median():.5f}")

    if find_spec("himalaya"):
        from himalaya.ridge import RidgeCV

        # It has no nuisance option. Drift is fitted within runs, so removing it leaks nothing.
        x, y = (v - drift @ np.linalg.lstsq(drift, v)[0] for v in (matrix.to_numpy(), bold))
        folds = list(LeaveOneGroupOut().split(x[train], groups=runs[train]))
        peer = RidgeCV(np.logspace(-2, 6, 20), cv=folds).fit(x[train], y[train])
        scores = r2_score(y[test], peer.predict(x[test]), multioutput="raw_values")
        print(f"himalaya: median held-out R² {np.median(scores):.5f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
