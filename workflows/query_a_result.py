"""Ask a large cross-validated result questions, reading only the chunks that each needs.

python workflows/query_a_result.py RESULT
"""

import sys

import numpy as np

import fracdask

result = fracdask.open_result(sys.argv[1])
# One number for each target is small enough to load, even for millions.
good = np.flatnonzero(result.cv_r2.values > 0.1)
print(f"{len(good):,} of {result.sizes['target']:,} targets have cv_r2 above 0.1")
print(
    "Their mean coefficients:", result.coef.isel(target=good).mean("target").to_series(), sep="\n"
)
