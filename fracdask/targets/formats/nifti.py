"""NIfTI volumes and CIFTI surfaces."""

import base64
import zlib
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.files.location import Location
from fracdask.files.npy import Header
from fracdask.targets.formats.packed import Packing
from fracdask.targets.formats.raw import RawSource, unpacked
from fracdask.targets.source import ArraySource, Axes, Coordinate, Source

CIFTI_EXTENSION = 32
NIFTI2_HEADER_BYTES = 540


def open_nifti(location: Location) -> tuple[Source, Axes]:
    nibabel = require("nibabel", "nifti")
    with unpacked(location) as file:
        size = file.read(4)
        file.seek(0)
        second = NIFTI2_HEADER_BYTES in (int.from_bytes(size, "little"), int.from_bytes(size))
        try:
            header = (nibabel.Nifti2Header if second else nibabel.Nifti1Header).from_fileobj(file)
        except (nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError) as error:
            raise InputError(f"{location} is truncated, or is not NIfTI ({error}).") from None
    shape = tuple(map(int, header.get_data_shape()))
    surfaces = [part for part in header.extensions if part.get_code() == CIFTI_EXTENSION]
    if surfaces:
        shape, axes = shape[4:], _cifti_axes(nibabel.cifti2, surfaces[0].get_object(), location)
    else:
        shape, axes = _four_axes(shape, location), volume_axes(header)
    slope, intercept = header.get_slope_inter()
    packing = Packing(slope or 1.0, intercept or 0.0)
    offset = max(header.get_data_offset(), header.single_vox_offset)
    stored = Header(offset, shape, header.get_data_dtype(), fortran=True)
    return RawSource(location, stored, packing), axes


def open_image(image: Any) -> tuple[Source, Axes]:
    """A nibabel image, whose affine may have changed since it was loaded."""
    is_volume = hasattr(image.header, "get_qform")
    if not image.in_memory and image.get_filename():
        source, axes = open_nifti(Location(image.get_filename()))
        if not is_volume:
            return source, axes
    elif is_volume:
        shape = _four_axes(image.shape, "The image")
        source = ArraySource(np.asarray(image.dataobj).reshape(shape))
    else:
        raise InputError("Save this image as NIfTI or CIFTI, and give its path.")
    # A new image has a copy of the header, brought into line with the affine as on saving.
    return source, volume_axes(type(image)(image.dataobj, image.affine, image.header).header)


def _four_axes(shape: tuple[int, ...], where: object) -> tuple[int, ...]:
    """A single volume is one sample. Some programs put the samples on the fifth axis."""
    beyond = [size for size in shape[3:] if size > 1] or [1]
    if len(beyond) > 1:
        raise InputError(f"{where} has shape {shape}. Give a NIfTI file with three or four axes.")
    return (*(*shape, 1, 1)[:3], *beyond)


def volume_axes(header: Any) -> Axes:
    geometry = {
        "affine": header.get_best_affine().tolist(),
        "qform": header.get_qform().tolist(),
        "codes": [int(header["qform_code"]), int(header["sform_code"])],
        "unit": int(header["xyzt_units"]) % 8,
    }
    return Axes(("x", "y", "z", "time"), sample_axis=3, geometry=geometry)


def _cifti_axes(cifti: Any, header: Any, location: Location) -> Axes:
    places = header.get_axis(1) if header.number_of_mapped_indices == 2 else None
    if isinstance(places, cifti.BrainModelAxis):
        dim, described = "grayordinate", {"structure": places.name, "vertex": places.vertex}
    elif isinstance(places, cifti.ParcelsAxis):
        dim, described = "parcel", {"parcel_name": places.name}
    else:
        raise InputError(f"{location} must have grayordinates or parcels along its second axis.")
    text = cifti.Cifti2Header.from_axes((cifti.ScalarAxis([""]), places)).to_xml()
    geometry = {"cifti": base64.b64encode(zlib.compress(text)).decode()}
    coords = {name: Coordinate((dim,), np.asarray(values)) for name, values in described.items()}
    return Axes(("time", dim), coords, 0, geometry)
