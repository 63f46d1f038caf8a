"""What images say of the time between their volumes."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fracdask.errors import FracdaskWarning, InputError
from fracdask.extras import require
from fracdask.files.location import Location
from fracdask.targets.formats import images

SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}
ENDING = re.compile(r"(\.(dtseries|ptseries|func))?\.\w+(\.gz|\.bz2)?$", re.IGNORECASE)
# Headers hold float32.
TOLERANCE = 1e-3


def repetition_time(locations: Sequence[Location], given: Any) -> float:
    found = _said(locations, given)
    if not found:
        raise InputError("The targets do not say the time between their volumes. Give `tr`.")
    for seconds, where in found:
        if abs(seconds - found[0][0]) > TOLERANCE:
            raise InputError(
                f"The time between volumes is {found[0][0]:g} s in {found[0][1]}, but {seconds:g} "
                f"s in {where}. Give the right one as `tr`."
            )
    return float(f"{found[0][0]:.6g}")


def warn_of_other_tr(tr: float, locations: Sequence[Location], given: Any) -> None:
    """Headers are sometimes wrong, so the user's holds."""
    found = _said(locations[:1], given)
    if found and all(abs(seconds - tr) > TOLERANCE for seconds, _ in found):
        message = f"tr is {tr:g} s, but {found[0][1]} says {found[0][0]:g} s. Check which is right."
        warnings.warn(message, FracdaskWarning, stacklevel=4)


def _said(locations: Sequence[Location], given: Any) -> list[tuple[float, str]]:
    """By the files and their JSON files, and by any loaded images among the `given`."""
    found = [both for location in locations for both in _of_file(location)]
    for number, item in enumerate(given if isinstance(given, list | tuple) else [given]):
        if images.is_image(item) and (seconds := _in_header(item)):
            found.append((seconds, f"the header of image {number}"))
    return found


def _of_file(location: Location) -> Iterator[tuple[float, str]]:
    if not location.name.lower().endswith(images.ENDINGS):
        return
    name = ENDING.sub("", location.name) + ".json"
    if (text := location.parent.read(name)) is not None:
        with suppress(ValueError, TypeError, KeyError):
            yield float(json.loads(text.tobytes())["RepetitionTime"]), str(location.parent / name)
    if location.is_local and location.name.lower().endswith((".nii", ".nii.gz", ".mgh", ".mgz")):
        seconds = _in_header(require("nibabel", "nifti").load(location.url))
        yield from [(seconds, f"the header of {location}")] if seconds else []


def _in_header(image: Any) -> float:
    """0 unless it has a unit, since writers leave a step of 1 where they know none."""
    header = image.header
    if hasattr(header, "get_axis"):
        series = header.get_axis(0)
        return series.step if getattr(series, "unit", "") == "SECOND" else 0
    if len(getattr(image, "shape", ())) < 4:
        return 0
    if hasattr(header, "get_xyzt_units"):
        return float(header.get_zooms()[3]) * SECONDS.get(header.get_xyzt_units()[1], 0)
    return float(header["tr"]) / 1000 if hasattr(header, "get_ras2vox") else 0
