"""Whatever nibabel loads, as a file or as its object."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.files.npy import Header
from fracdask.files.patterns import is_path
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.minc import minc_series
from fracdask.targets.formats.nifti import cifti_axes, open_mgh, open_nifti, with_nibabel
from fracdask.targets.formats.raw import RawSource, unpacked
from fracdask.targets.formats.surfaces import open_gifti
from fracdask.targets.formats.volumes import affine_geometry, four_axes, nifti_geometry, volume_axes
from fracdask.targets.source import ArraySource, Axes, Box, Source


def _packed(*endings: str) -> tuple[str, ...]:
    return tuple(ending + packing for ending in endings for packing in ("", ".gz", ".bz2", ".zst"))


NIFTI, MGH, GIFTI = (".nii", ".nii.gz", ".nii.bz2"), (".mgh", ".mgz", ".mgh.gz"), _packed(".gii")
ENDINGS = (*MGH, *GIFTI, *_packed(".nii", ".hdr", ".img", ".brik", ".mnc"), ".head", ".par", ".rec")


class ScaledBySample(RawSource):
    """AFNI gives each volume its own factor."""

    def __init__(self, location: Location, header: Header, factors: Array) -> None:
        super().__init__(location, header, Packing())
        self.read_dtype = np.result_type(self.dtype, np.float32)
        self.factors = factors.astype(self.read_dtype)

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Array]:
        for box, values in zip(boxes, super().read_each(boxes, log), strict=True):
            yield values * self.factors[box[-1]]


def is_image(source: Any) -> bool:
    module = sys.modules.get("nibabel.filebasedimages")
    return module is not None and isinstance(source, module.FileBasedImage)


def open_file(location: Location) -> tuple[Source, Axes]:
    name = location.name.lower()
    if name.endswith(NIFTI):
        return open_nifti(location)
    if name.endswith(MGH):
        return open_mgh(location)
    if not (location.is_local or name.endswith(GIFTI)):
        raise InputError(
            f"{location} must be a local file. Of images, only NIfTI, CIFTI, GIFTI and MGH are "
            "read from URLs. Download it, with any files that go with it."
        )
    with with_nibabel(location) as nibabel:
        if location.is_local:
            location.size()  # tells its own absence from that of a file that goes with it
            image = nibabel.load(location.url)
        else:
            with unpacked(location) as file:
                image = nibabel.GiftiImage.from_bytes(file.read())
        if image is None:
            raise InputError(f"{location} is XML, but not GIFTI. Check the path.")
        source, axes = _open(nibabel, image, location)
    source.locations = source.locations or (location, *_other_files(image, location))
    return source, axes


def open_image(image: Any) -> tuple[Source, Axes]:
    """Its values and its affine may have changed since it was loaded."""
    location = Location(image.get_filename()) if image.get_filename() else None
    with with_nibabel(location or "the image") as nibabel:
        return _open(nibabel, image, location)


def _open(nibabel: Any, image: Any, location: Location | None) -> tuple[Source, Axes]:
    if isinstance(image, nibabel.GiftiImage):
        return open_gifti(image, location)
    where = location or "The image"
    if isinstance(image, nibabel.Cifti2Image):
        return _values(nibabel, image, image.shape), cifti_axes(image.header, image.shape, where)
    shape = four_axes(image.shape, where)
    if isinstance(image, nibabel.Minc1Image) and image.ndim == 4:
        source = minc_series(image, location, isinstance(image, nibabel.Minc2Image))
    else:
        source = _values(nibabel, image, shape)
    name, is_mgh = location.name if location else "", isinstance(image, nibabel.MGHImage)
    return source, volume_axes(_geometry(nibabel, image), source.shape, name, is_mgh)


def _geometry(nibabel: Any, image: Any) -> dict[str, Any]:
    if isinstance(image, nibabel.Nifti1Pair):
        # A new image has a copy of the header, brought into line with the affine as on saving.
        return nifti_geometry(type(image)(image.dataobj, image.affine, image.header).header)
    affine = image.header.get_best_affine() if image.affine is None else image.affine
    geometry = affine_geometry(affine)
    if isinstance(image, nibabel.AnalyzeImage) and "mat" not in _files(image):
        geometry["codes"] = [0, 0]  # Analyze does not say which side is left
    return geometry


def _values(nibabel: Any, image: Any, shape: tuple[int, ...]) -> Source:
    """In their file, if they lie there in one piece."""
    stored, afni = image.dataobj, nibabel.brikhead.AFNIArrayProxy
    is_plain = type(stored) in (nibabel.arrayproxy.ArrayProxy, afni) and stored.order == "F"
    if not (is_plain and is_path(stored.file_like)) or str(stored.file_like).endswith(".zst"):
        values = np.asarray(stored).reshape(shape)
        return ArraySource(values.astype(values.dtype.newbyteorder("="), copy=False))
    location = Location(stored.file_like)
    if not stored.offset and location.name.lower().endswith(NIFTI):  # nibabel reads the header then
        return open_nifti(location)[0]
    if not location.is_file():
        raise FileNotFoundError(2, "No such file", location.url)
    header = Header(int(stored.offset), shape, stored.dtype, fortran=True)
    if isinstance(stored, afni) and stored.scaling is not None:
        source: RawSource = ScaledBySample(location, header, stored.scaling)
    else:
        source = RawSource(location, header, Packing(float(stored.slope), float(stored.inter)))
    if "header" in image.file_map:
        source.locations += _other_files(image, location)
    return source


def _files(image: Any) -> dict[str, str]:
    named = {kind: holder.filename for kind, holder in image.file_map.items() if holder.filename}
    return {kind: path for kind, path in named.items() if os.path.isfile(path)}


def _other_files(image: Any, location: Location) -> tuple[Location, ...]:
    return tuple(own for own in map(Location, _files(image).values()) if own.url != location.url)
