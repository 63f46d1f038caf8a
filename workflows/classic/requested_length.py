"""The solution's length is the requested fraction of the least-squares length."""

import numpy as np

from fracdask import fracridge, vec_len

rng = np.random.default_rng(0)
X, y = rng.normal(size=(100, 10)), rng.normal(size=100)
whole = vec_len(np.linalg.lstsq(X, y)[0])
for fraction in (0.1, 0.3, 0.9):
    coef, alpha = fracridge(X, y, fraction)
    print(f"asked for {fraction}, reached {vec_len(coef) / whole:.10f} at alpha {alpha.item():.2f}")
