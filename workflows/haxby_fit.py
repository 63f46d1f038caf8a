"""Take one slice of fMRI into Zarr, fit it on two worker processes, and query the result.

    python workflows/haxby_fit.py HAXBY_FOLDER OUT_FOLDER

The data is from Haxby et al. 2001, Science 293:2425, as shipped by PyMVPA (CC BY-SA 3.0).
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import xarray as xr

import fracdask


def main(data: Path, out: Path) -> None:
    inside = nibabel.load(data / "mask.nii.gz").get_fdata() > 0
    bold = np.asarray(nibabel.load(data / "bold.nii.gz").dataobj)[inside].T
    x, y, _ = np.nonzero(inside)
    voxels = xr.Dataset({"bold": (("time", "voxel"), bold)}, {"x": ("voxel", x), "y": ("voxel", y)})
    voxels.chunk(voxel=128).to_zarr(out / "bold.zarr", mode="w", consolidated=False)

    runs = pd.read_csv(data / "samples.csv")["run"]
    time = runs.groupby(runs).cumcount().to_numpy()[:, None]
    drift = np.hstack([pd.get_dummies(runs).to_numpy() * time**power for power in range(3)])
    design = fracdask.Design(data / "design.csv", nuisance=drift)

    with fracdask.local_cluster(workers=2):
        result = fracdask.fit(design, out / "bold.zarr", out=out / "fit.zarr").compute()

    r2 = result.r2.sel(fraction=1)
    print(f"Least-squares R² of {r2.size} voxels: median {r2.median():.5f}, maximum {r2.max():.5f}")
    shrunk = result.coef.sel(fraction=0.3)
    contrast = shrunk.sel(regressor="house_lag0") - shrunk.sel(regressor="face_lag0")
    print("Voxels that most prefer houses to faces, at fraction 0.3:")
    print(contrast.to_dataframe("contrast").nlargest(5, "contrast")[["x", "y", "contrast"]])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
