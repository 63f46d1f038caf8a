"""GIFTI, and which hemisphere a surface's file says that it is of."""

import re
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.files.location import Location
from fracdask.targets.source import ArraySource, Axes, Source

SIDES = ("left", "right")
STRUCTURE = "AnatomicalStructurePrimary"
MESH = ("NIFTI_INTENT_POINTSET", "NIFTI_INTENT_TRIANGLE")
# The marks of FreeSurfer and BIDS. The others may mean a hand, unless the file is a surface.
MARK = re.compile(r"^(lh|rh)(?=[._])|(?<=\.)(lh|rh)(?=\.)|(?<=hemi-)([LR])(?![a-zA-Z])")
SURFACE_MARK = re.compile(r"(?<![^._])(lh|rh|[LR]|[lL]eft|[rR]ight)(?=[._])")


def side_in_name(name: str, is_surface: bool = False) -> str | None:
    found = MARK.search(name) or (SURFACE_MARK.search(name) if is_surface else None)
    return None if found is None else SIDES[found[0][0] in "rR"]


def without_side(name: str) -> str:
    return SURFACE_MARK.sub("", MARK.sub("", name))


def surface_geometry(name: str, structure: str = "") -> dict[str, Any]:
    """The structure, such as CortexLeft, comes before the file's name."""
    said = next((side for side in SIDES if structure.lower().endswith(side)), None)
    known = {"hemisphere": said or side_in_name(name, is_surface=True), "structure": structure}
    return {"surface": True} | {key: value for key, value in known.items() if value}


def open_gifti(image: Any, location: Location | None) -> tuple[Source, Axes]:
    """Each data array has a row for each vertex, and is one sample or a column for each."""
    intents, where = require("nibabel", "nifti").nifti1.intent_codes, location or "The GIFTI image"
    kinds = [intents.niistring[array.intent] for array in image.darrays]
    if "NIFTI_INTENT_NODE_INDEX" in kinds:
        raise InputError(
            f"{where} is a sparse GIFTI, with values at only the vertices that it lists. Save it "
            "with a value for every vertex."
        )
    arrays = [own.data for own, kind in zip(image.darrays, kinds, strict=True) if kind not in MESH]
    if not arrays or any(values is None for values in arrays):
        mesh = "a mesh and " if set(kinds) & set(MESH) else ""
        raise InputError(
            f"{where} holds {mesh}no values at vertices. Give a .func.gii or .shape.gii file."
        )
    if len({values.shape[:1] for values in arrays}) > 1 or {a.ndim for a in arrays} - {1, 2}:
        shapes = sorted({values.shape for values in arrays})
        raise InputError(
            f"{where} has data arrays of shapes {shapes}. Each needs one row for each vertex."
        )
    source = ArraySource(np.concatenate([np.atleast_2d(values.T) for values in arrays]))
    structures = (own.meta.get(STRUCTURE) for own in (image, *image.darrays))
    geometry = surface_geometry(
        location.name if location else "", next(filter(None, structures), "")
    )
    return source, Axes(("time", "vertex"), sample_axis=0, geometry=geometry)
