"""Make a synthetic store, fit it, and query the result."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.api.fit import fit
from fracdask.cli.summary import closing_summary
from fracdask.errors import StoreError

SAMPLES, TARGETS, CHUNK = 300, 20_000, 2_500
REGRESSORS = ["face", "house", "cat", "shoe", "chair", "bottle", "scissors", "scrambled"]
FACE_TARGETS = 500


def run_demo(folder: Path) -> Iterator[str]:
    """Yield the text to print, step by step."""
    design, store = folder / "design.csv", folder / "targets.zarr"
    mark = folder / ".fracdask-demo"
    if folder.exists() and not mark.exists() and (folder.is_file() or any(folder.iterdir())):
        raise StoreError(f"{folder} exists and is not the demo's. Give --out a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
    except OSError as error:
        raise StoreError(
            f"{folder} cannot be written ({error}). Give --out another folder."
        ) from None
    _write_data(design, store)
    yield f"Wrote {TARGETS:,} synthetic targets to {store}."
    yield f"The first {FACE_TARGETS} respond to faces.\n"

    started = perf_counter()
    result = fit(design, store, out=folder / "fit.zarr", overwrite=True)
    yield closing_summary(result, perf_counter() - started)

    yield f'\n>>> result = fracdask.open_result("{folder / "fit.zarr"}")'
    yield '>>> result.coef.sel(fraction=0.3, regressor="face").to_series().nlargest(5)'
    yield result.coef.sel(fraction=0.3, regressor="face").to_series().nlargest(5).to_string()


def _write_data(design: Path, store: Path) -> None:
    rng = np.random.default_rng(0)
    matrix = pd.DataFrame(rng.standard_normal((SAMPLES, len(REGRESSORS))), columns=REGRESSORS)
    matrix.to_csv(design, index=False)
    values = rng.standard_normal((SAMPLES, TARGETS), np.float32)
    values[:, :FACE_TARGETS] += np.outer(matrix["face"], rng.uniform(0.5, 2, FACE_TARGETS))
    xr.Dataset({"signal": (("sample", "target"), values)}).to_zarr(
        store, mode="w", consolidated=False, encoding={"signal": {"chunks": (SAMPLES, CHUNK)}}
    )
