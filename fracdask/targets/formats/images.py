"""Brain images, as files or as nibabel's objects."""

from typing import Any

from fracdask.targets.formats.nifti import open_image, open_nifti

__all__ = ["open_image"]

NAMES, ENDINGS = "NIfTI, CIFTI", (".nii", ".nii.gz")
open_file = open_nifti


def is_image(source: Any) -> bool:
    return hasattr(source, "dataobj")
