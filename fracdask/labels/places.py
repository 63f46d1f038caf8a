"""Latitudes and longitudes, which tell cells apart where their axes only count them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# CF's standard name and the letter of its unit, and the usual names.
EARTH = {
    "longitude": ("e", ("lon", "long", "longitude", "nav_lon", "tlong", "xlong")),
    "latitude": ("n", ("lat", "latitude", "nav_lat", "tlat", "xlat")),
}
SAME_PLACE = 1e-3  # degrees


def earth_kind(name: str, attrs: Mapping[str, Any]) -> str | None:
    unit = str(attrs.get("units")).lower().replace("_", "").replace("degrees", "degree")
    for standard, (letter, usual) in EARTH.items():
        is_said = attrs.get("standard_name") == standard or unit.startswith(f"degree{letter}")
        if is_said or name.lower() in usual:
            return standard
    return None


def lie_apart(name: str, attrs: Mapping[str, Any], first: Any, second: Any) -> bool:
    """Whether this is a latitude or a longitude, and its two arrays differ."""
    are_numbers = first.dtype.kind in "iuf" and second.dtype.kind in "iuf"
    if not (are_numbers and first.shape == second.shape and earth_kind(name, attrs)):
        return False
    degrees = (np.asarray(first, float) - np.asarray(second) + 180) % 360 - 180
    return bool((np.abs(degrees) > SAME_PLACE).any())
