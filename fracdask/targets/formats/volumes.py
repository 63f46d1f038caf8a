"""The axes and the geometry of a volume, whatever its format."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.targets.formats.surfaces import side_in_name, surface_geometry
from fracdask.targets.source import Axes

# NIfTI's codes.
ALIGNED = 2
METRES, MILLIMETRES, MICRONS = 1, 2, 3


def four_axes(shape: tuple[int, ...], where: object) -> tuple[int, ...]:
    """A single volume is one sample. Some programs put the samples on the fifth axis."""
    shape = tuple(map(int, shape))
    beyond = [size for size in shape[3:] if size > 1] or [1]
    if len(beyond) > 1:
        raise InputError(f"{where} has shape {shape}. Give an image with three or four axes.")
    return (*(*shape, 1, 1)[:3], *beyond)


def nifti_geometry(header: Any) -> dict[str, Any]:
    affine = header.get_best_affine()
    qform, code = affine, 0
    with suppress(ValueError):  # a quaternion that is not in use may hold anything
        qform, code = header.get_qform(), int(header["qform_code"])
    return {
        "affine": affine.tolist(),
        "qform": qform.tolist(),
        "codes": [code, int(header["sform_code"])],
        "unit": int(header["xyzt_units"]) % 8,
    }


def affine_geometry(affine: Any) -> dict[str, Any]:
    """In NIfTI's terms, for a format that has nothing but an affine."""
    rows = np.asarray(affine, float).tolist()
    return {"affine": rows, "qform": rows, "codes": [0, ALIGNED], "unit": MILLIMETRES}


def volume_axes(
    geometry: dict[str, Any], shape: tuple[int, ...], name: str, is_mgh: bool = False
) -> Axes:
    """FreeSurfer keeps a surface as a volume with a single row."""
    if shape[1:3] == (1, 1) and (is_mgh or side_in_name(name, is_surface=True)):
        geometry = geometry | surface_geometry(name)
    return Axes(("x", "y", "z", "time"), sample_axis=3, geometry=geometry)


def affine_in_millimetres(geometry: Mapping[str, Any]) -> np.ndarray:
    scale = {METRES: 1e3, MICRONS: 1e-3}.get(geometry["unit"], 1)
    return np.diag([scale, scale, scale, 1.0]) @ geometry["affine"]
