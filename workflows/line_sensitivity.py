"""Fit a line at several penalties, and show which points drive its slope.

    python workflows/line_sensitivity.py PICTURE.png

The problem is that of DiffOpt.jl's "Sensitivity Analysis of Ridge Regression". Its penalty of 0.4
on the mean squared error of 150 points is alpha = 60 here.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fracdask
from fracdask import plots

rng = np.random.default_rng(0)
x = rng.normal(size=150)
y = 1.5 * x + 0.5 + 0.8 * rng.normal(size=150)
lines = fracdask.fit(x, y, alphas=[0, 15, 60, 300]).isel(target=0, regressor=0)
slopes = fracdask.sensitivity(x, y, of=0, alpha=60)

figure, (left, *others) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
left.scatter(x, y, 8, "grey")
for alpha in lines.alpha.values:
    line = lines.sel(alpha=alpha)
    left.axline(
        (0, line.intercept.item()),
        slope=line.coef.item(),
        color=f"C{len(left.lines)}",
        label=f"alpha {alpha:g}",
    )
left.legend()
line = lines.sel(alpha=60)
for ax, name, by in zip(others, ("d_design", "d_targets"), "xy", strict=True):
    plots.plot_sensitivity(x, y, slopes[name], (line.intercept, line.coef), ax)
    ax.set_title(f"Change in the slope as a point's {by} moves")
figure.savefig(sys.argv[1], dpi=80)
