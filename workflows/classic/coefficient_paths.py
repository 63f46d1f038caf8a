"""Even steps in the fraction cover the path evenly. Even steps in log alpha do not.

python workflows/classic/coefficient_paths.py PICTURE.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from fracdask import fit, plots

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 8)) + rng.normal(size=(200, 1))
y = X @ rng.normal(size=8) + rng.normal(size=200)
figure, columns = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
for (top, bottom), levels in zip(columns.T, ({}, {"alphas": np.logspace(-4, 8, 20)}), strict=True):
    result = fit(X, y, **levels)
    plots.plot_path(result, 0, top).set_title("")
    plots.plot_length(result, bottom).get_legend().remove()
figure.savefig(sys.argv[1], dpi=80)
