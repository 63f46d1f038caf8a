"""A fit from each kind of brain image, against nibabel's reading and our fit in memory."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np
from harness import check_close, print_machine, print_row, race, regression, shape_name

import fracdask

REGRESSORS = 20
# (sample, x, y, z). A compressed file is smaller, since unpacking it takes most of the time.
LARGE, PACKED, BZIP2 = (300, 50, 50, 30), (300, 40, 25, 20), (200, 25, 20, 20)
SURFACES = (200, 2, 10_242)


def write_volumes(kind: Any, path: Path, volumes: Any) -> Path:
    kind(np.moveaxis(volumes, 0, -1), np.eye(4)).to_filename(path)
    return path


def write_afni(path: Path, volumes: Any) -> Path:
    """nibabel writes neither AFNI nor MINC."""
    path.with_suffix(".BRIK").write_bytes(np.moveaxis(volumes, 0, -1).astype("<f4").tobytes("F"))
    attributes = {
        "DATASET_RANK": ("integer", [3, len(volumes)]),
        "DATASET_DIMENSIONS": ("integer", volumes.shape[1:]),
        "BRICK_TYPES": ("integer", [3] * len(volumes)),
        "DELTA": ("float", [1, 1, 1]),
        "IJK_TO_DICOM_REAL": ("float", np.eye(3, 4).ravel()),
        "BYTEORDER_STRING": ("string", ["'LSB_FIRST~"]),
    }
    entries = [
        f"type = {kind}-attribute\nname = {name}\ncount = {len(own)}\n{' '.join(map(str, own))}"
        for name, (kind, own) in attributes.items()
    ]
    path.write_text("\n\n".join(entries))
    return path


def write_minc2(path: Path, volumes: Any) -> Path:
    names = ["time", "zspace", "yspace", "xspace"]
    with h5py.File(path, "w") as file:
        image = file.create_group("minc-2.0/image/0")
        image["image"], image["image-min"], image["image-max"] = volumes, 0, 1
        image["image"].attrs["dimorder"] = np.bytes_(",".join(names))
        for name in names:
            file[f"minc-2.0/dimensions/{name}"] = 0
            file[f"minc-2.0/dimensions/{name}"].attrs["spacing"] = np.bytes_("regular__")
    return path


def write_hemispheres(path: Path, values: Any) -> list[Path]:
    files = [path.with_name(f"{side}.{path.name}") for side in ("lh", "rh")]
    for file, own in zip(files, values.swapaxes(0, 1), strict=True):
        if file.suffix == ".gii":
            nibabel.GiftiImage(darrays=list(map(nibabel.gifti.GiftiDataArray, own))).to_filename(
                file
            )
        else:
            write_volumes(nibabel.MGHImage, file, own[..., None, None])
    return files


def read(source: Path | list[Path]) -> Any:
    """As (sample, target)."""
    if isinstance(source, list):
        return np.hstack([read(file) for file in source])
    image = nibabel.load(source, mmap=False)
    if source.suffix == ".gii":
        return np.array([array.data for array in image.darrays])
    values = np.asarray(image.dataobj, np.float32)
    values = values if source.suffix == ".mnc" else np.moveaxis(values, -1, 0)
    return values.reshape(len(values), -1)


CASES = {
    "MGH": ("y.mgh", LARGE, partial(write_volumes, nibabel.MGHImage)),
    "MGZ": ("y.mgz", PACKED, partial(write_volumes, nibabel.MGHImage)),
    "a NIfTI pair": ("y.img", LARGE, partial(write_volumes, nibabel.Nifti1Pair)),
    "`.nii.bz2`": ("y.nii.bz2", BZIP2, partial(write_volumes, nibabel.Nifti1Image)),
    "AFNI": ("y+orig.HEAD", LARGE, write_afni),
    "MINC 2": ("y.mnc", LARGE, write_minc2),
    "two GIFTI hemispheres": ("y.func.gii", SURFACES, write_hemispheres),
    "two MGZ hemispheres": ("y.mgz", SURFACES, write_hemispheres),
}


def fits(name: str, folder: Path) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """From the file, and from what nibabel reads."""
    file, shape, write = CASES[name]
    design, values = regression(shape[0], REGRESSORS, int(np.prod(shape[1:])), "float32")
    source = write(folder / file, values.reshape(shape))
    fit = partial(fracdask.fit, design, progress=False)
    return partial(fit, source), lambda: fit(read(source))


def run() -> None:
    for name, (_, shape, _) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            calls = fits(name, Path(folder))
            check_close(*(call().coef.values[-1] for call in calls), 1e-4)
            work = f"`fit` from {name}, {shape_name(shape[0], REGRESSORS, np.prod(shape[1:]))}"
            print_row(work, "nibabel, then our `fit`", *race(*calls), 1 / 1.5)


if __name__ == "__main__":
    print_machine()
    run()
