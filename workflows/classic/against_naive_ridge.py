"""Time one factorisation for all fractions against one linear solve for each alpha.

python workflows/classic/against_naive_ridge.py [SAMPLES REGRESSORS TARGETS]
"""

import sys
from time import perf_counter

import numpy as np

from fracdask import fracridge

samples, regressors, targets = map(int, sys.argv[1:] or (1000, 3000, 300))
rng = np.random.default_rng(0)
X, y = rng.normal(size=(samples, regressors)), rng.normal(size=(samples, targets))
fracridge(X[:20], y[:20])  # loads the compiled loops

started = perf_counter()
_, alphas = fracridge(X, y, np.arange(1, 21) / 21)
ours, started = perf_counter() - started, perf_counter()
gram, products = X.T @ X, X.T @ y
for alpha in np.median(alphas, axis=1):
    np.linalg.solve(gram + alpha * np.eye(regressors), products)
print(
    f"20 fractions: {ours:.2f} s. 20 alphas, solved one by one: {perf_counter() - started:.2f} s."
)
