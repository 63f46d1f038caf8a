"""Arrays in MATLAB files."""

from typing import IO, Any

import numpy as np

from fracdask.errors import InputError
from fracdask.extras import require

NUMERIC_CLASSES = {
    "double",
    "single",
    "logical",
    *(f"{u}int{b}" for u in ("", "u") for b in (8, 16, 32, 64)),
}


def is_hdf5_based(file: IO[bytes]) -> bool:
    file.seek(0)
    version = file.read(10)
    file.seek(0)
    return version == b"MATLAB 7.3"


def shapes_in(file: IO[bytes]) -> dict[str, tuple[int, ...]]:
    from scipy.io.matlab import MatReadError, whosmat

    if is_hdf5_based(file):
        with require("h5py", "hdf5").File(file) as opened:
            kinds = {name: item.attrs.get("MATLAB_class", b"") for name, item in opened.items()}
            numeric = [
                n
                for n, kind in kinds.items()
                if np.asarray(kind).astype(str) in list(NUMERIC_CLASSES)
            ]
            return {
                name: opened[name].shape[::-1] for name in numeric if hasattr(opened[name], "shape")
            }
    try:
        return {
            name: shape
            for name, shape, kind in whosmat(file)
            if kind in {*NUMERIC_CLASSES, "sparse"}
        }
    except (MatReadError, TypeError, IndexError) as error:
        raise InputError(
            f"The MATLAB file is truncated or damaged ({error}). Save it again."
        ) from None


def load(file: IO[bytes], name: str) -> Any:
    from scipy.io import loadmat

    if is_hdf5_based(file):
        with require("h5py", "hdf5").File(file) as opened:
            return opened[name][...].T
    return loadmat(file, variable_names=[name], mat_dtype=True, spmatrix=False)[name]
