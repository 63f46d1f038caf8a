"""The jobs whose results `stored/` keeps. Their inputs draw no random numbers, and never change."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.model_selection import KFold

import fracdask
from fracdask import Design, fit, fit_cv

STEPS = np.arange(1.0, 13)
DESIGN = pd.DataFrame({"rise": STEPS, "wave": np.sin(STEPS), "step": STEPS > 5})
TARGETS = xr.DataArray(
    np.cos(np.outer(STEPS, np.arange(6))).reshape(12, 2, 3), {"x": [5, 7]}, ["time", "x", "y"]
)
OF_0_1_0 = {
    "fit": partial(fit, DESIGN, TARGETS, fractions=[0, 0.5, 1]),
    "compact_cv": partial(fit_cv, DESIGN, TARGETS, alphas=[1, 9], keep="compact", cv=KFold(5)),
}


def waves(samples, columns, pitch):
    return np.sin(pitch * np.outer(np.arange(1, samples + 1) ** 1.5, np.arange(1, columns + 1)))


X, NEW, WIDE = waves(48, 3, 0.7), waves(48, 3, 0.9), waves(48, 60, 1.9)
Y = waves(48, 6, 1.3) + X @ waves(3, 6, 2.0)
MONTHS = pd.date_range("2000-01", periods=48, freq="MS")
SHEET = pd.DataFrame({"dose": X[:, 0], "diet": list("abc") * 16}, MONTHS)
FIELD = xr.DataArray(
    Y.reshape(48, 2, 3), {"time": MONTHS, "lat": [0.0, 5], "lon": [10.0, 15, 20]}
).where(lambda field: field < 2)
EVENTS = {"onset": [2, 12, 22, 32], "duration": [3] * 4, "trial_type": list("abab")}
FOLDS = {"cv": KFold(4), "fractions": [0.2, 0.6, 0.9]}


def narrow_bands():
    return Design.from_bands({"a": X[:, :1], "b": X[:, 1:]})


def wide_bands():
    return Design.from_bands({"lagged": fracdask.lagged(X, [0, 1]), "wide": WIDE})


def by_formula():
    return Design.from_formula("~ dose * diet", SHEET)


def banded(**run):
    return fit_cv(narrow_bands(), Y, band_weights=[[1, 1], [1, 9]], **FOLDS, **run)


def half():
    return fit(X, Y, fractions=0.5)


# What each was fitted on, if it can predict.
DESIGNS = {
    "bands": narrow_bands,
    "wide_bands": wide_bands,
    "bands_at_fractions": narrow_bands,
    "dated_field": by_formula,
    "hemispheres": X.copy,
}
OF_0_2_0 = {
    "bands": banded,
    "wide_bands": lambda **run: fit_cv(
        wide_bands(), Y, band_weights=[[1, 1], [9, 1]], keep="compact", **FOLDS, **run
    ),
    "bands_at_fractions": lambda **run: fit(
        narrow_bands(), Y, band_weights=[1, 3], keep="compact", fractions=0.5, **run
    ),
    "dated_field": lambda **run: fit(
        by_formula(), FIELD[3:], join="inner", missing="drop", fractions=0.5, **run
    ),
    "hemispheres": partial(fit, X, {"left": Y[:, :3], "right": Y[:, 3:]}, fractions=0.5),
    "split_prediction": lambda **run: fracdask.predict(banded(), narrow_bands(), split=True, **run),
    "split_score": lambda **run: fracdask.score(banded(), narrow_bands(), Y, split=True, **run),
    "permutations": lambda **run: fracdask.score(half(), NEW, Y, permutations=99, block=1, **run),
    "residuals": lambda **run: fracdask.residuals(half(), X, Y, **run),
    "nested": partial(fracdask.nested_cv, X, Y, outer=KFold(3), keep="predictions", **FOLDS),
    "contrast": partial(fracdask.contrast, X, Y, of=0, groups=np.arange(48) % 6),
    "ceiling": partial(fracdask.noise_ceiling, Y, np.arange(48) % 12),
    "trials": partial(fracdask.fit_trials, [EVENTS] * 2, np.split(100 + Y, 2), tr=2, denoise=False),
}
