"""Fit targets in a bucket into a bucket. Run it again after an interruption, and it resumes.

    python workflows/s3_to_s3.py DESIGN s3://BUCKET/targets.zarr s3://BUCKET/fit.zarr

Keys, and AWS_ENDPOINT_URL for a server other than Amazon's, come from the environment.
"""

import sys

import fracdask

design, targets, out = sys.argv[1:]
print(fracdask.dry_run(fracdask.fit_cv, design, targets, keep="compact", out=out))
result = fracdask.fit_cv(design, targets, keep="compact", out=out)
print(
    f"{result.count_ok:,} targets fitted; median fraction "
    f"{result.best_fraction.compute().median():.2f}"
)
