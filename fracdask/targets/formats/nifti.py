"""NIfTI, CIFTI and MGH: single files that are read in pieces, from a path or a URL."""

import base64
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fracdask.errors import FracdaskError, InputError, NotFoundError
from fracdask.extras import require
from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.files.npy import Header
from fracdask.targets.formats.raw import RawSource, unpacked
from fracdask.targets.formats.volumes import affine_geometry, four_axes, nifti_geometry, volume_axes
from fracdask.targets.source import Axes, Coordinate, Source

CIFTI_EXTENSION = 32
NIFTI2_HEADER_BYTES = 540


@contextmanager
def with_nibabel(where: object) -> Iterator[Any]:
    """nibabel, whose complaints about a file have too many types to list."""
    nibabel = require("nibabel", "nifti")
    try:
        yield nibabel
    except (FracdaskError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise NotFoundError(
            f"{where} needs the file {error.filename or 'that goes with it'}, which does not exist."
        ) from None
    except Exception as error:
        raise InputError(
            f"nibabel cannot read {where} ({type(error).__name__}: {str(error).strip()}). Check "
            "that it is whole and is what its ending says, or convert it to NIfTI."
        ) from None


def open_nifti(location: Location) -> tuple[Source, Axes]:
    with with_nibabel(location) as nibabel:
        with unpacked(location) as file:
            size = file.read(4)
            file.seek(0)
            second = NIFTI2_HEADER_BYTES in (int.from_bytes(size, "little"), int.from_bytes(size))
            header = (nibabel.Nifti2Header if second else nibabel.Nifti1Header).from_fileobj(file)
        shape = tuple(map(int, header.get_data_shape()))
        surfaces = [part for part in header.extensions if part.get_code() == CIFTI_EXTENSION]
        if surfaces:
            shape, axes = shape[4:], cifti_axes(surfaces[0].get_object(), shape[4:], location)
        else:
            shape = four_axes(shape, location)
            axes = volume_axes(nifti_geometry(header), shape, location.name)
        slope, intercept = header.get_slope_inter()
        offset = max(header.get_data_offset(), header.single_vox_offset)
        stored = Header(offset, shape, header.get_data_dtype(), fortran=True)
    return RawSource(location, stored, Packing(slope or 1.0, intercept or 0.0)), axes


def open_mgh(location: Location) -> tuple[Source, Axes]:
    with with_nibabel(location) as nibabel:
        mgh = nibabel.freesurfer.mghformat
        with unpacked(location) as file:
            # `from_fileobj` would unpack the whole file, to reach a footer that we do not need.
            header = mgh.MGHHeader(file.read(mgh.DATA_OFFSET))
        shape = four_axes(header.get_data_shape(), location)
        stored = Header(mgh.DATA_OFFSET, shape, header.get_data_dtype(), fortran=True)
        axes = volume_axes(affine_geometry(header.get_affine()), shape, location.name, is_mgh=True)
    return RawSource(location, stored, Packing()), axes


def cifti_axes(header: Any, shape: tuple[int, ...], where: object) -> Axes:
    cifti = require("nibabel", "nifti").cifti2
    places = header.get_axis(1) if len(shape) == 2 else None
    if isinstance(places, cifti.BrainModelAxis):
        dim, described = "grayordinate", {"structure": places.name, "vertex": places.vertex}
    elif isinstance(places, cifti.ParcelsAxis):
        dim, described = "parcel", {"parcel_name": places.name}
    else:
        raise InputError(
            f"{where} must have two axes, with grayordinates or parcels as the second."
        )
    if len(places) != shape[1]:
        raise InputError(f"{where} has shape {shape}, but its header lists {len(places):,} {dim}s.")
    text = cifti.Cifti2Header.from_axes((cifti.ScalarAxis([""]), places)).to_xml()
    geometry = {"cifti": base64.b64encode(zlib.compress(text)).decode()}
    coords = {name: Coordinate((dim,), np.asarray(values)) for name, values in described.items()}
    return Axes(("time", dim), coords, 0, geometry)
