"""Without standardising, a column's units decide how hard it is shrunk."""

import numpy as np

from fracdask import fracridge

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 2))
y = X.sum(axis=1) + rng.normal(size=300) + 10
units = np.array([1, 1000])
for mode, name in ((1, "as given"), (2, "standardised")):
    coef, _, offset = fracridge(X * units, y, 0.5, standardizemode=mode, return_offset=True)
    print(
        f"{name}: the two equal effects are {(coef * units).round(2)}, offset {offset.item():.1f}"
    )
