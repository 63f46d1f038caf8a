"""Draw one value for each target where the targets lie."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.labels.places import EARTH, earth_kind
from fracdask.output.chosen import selected
from fracdask.result.grid import grid_of, to_grid
from fracdask.targets.coordinates import coordinate_name
from fracdask.targets.formats.volumes import affine_in_millimetres

MOST_SLICES, MOST_PIXELS = 20, 1000
# The two ends of each axis of the affine's space.
ENDS = ("LR", "PA", "IS")


def plain_text(label: Any) -> str:
    return str(label).replace("$", r"\$")  # matplotlib would read it as mathematics


def has_picture(result: xr.Dataset | xr.DataArray) -> bool:
    grid = grid_of(result)
    is_volume = len(grid.get("shape", ())) in (2, 3) and not grid["geometry"].get("surface")
    return is_volume or bool(_earth_names(result))


def draw_map(array: xr.DataArray, ax: Any, levels: Mapping[str, Any]) -> Any:
    """Return what a colour bar needs. `levels` are labels along the grid's own axes."""
    if not has_picture(array):
        raise InputError(
            "A map needs targets from a grid of two or three axes, or with latitudes and "
            "longitudes. Export a surface, and view it on its mesh."
        )
    geometry, placed = grid_of(array).get("geometry", {}), to_grid(array)
    assert isinstance(placed, xr.DataArray)
    chosen = selected(placed, levels)
    if names := _earth_names(array):
        return _draw_earth(chosen, names[0], names[1], ax)
    if "affine" in geometry and np.linalg.det(geometry["affine"]):
        if levels:
            raise InputError("A brain's slices follow its affine. Narrow them with `where`.")
        return _draw_brain(placed.to_numpy(), geometry, ax)
    volume = np.atleast_3d(chosen.to_numpy())
    shown = _spread(np.flatnonzero(np.isfinite(volume).any(axis=(0, 1))))
    ax.set_axis_off()
    mosaic = _mosaic([volume[:, :, k].T for k in shown])
    return ax.imshow(mosaic, origin="lower", interpolation="nearest")


def _spread(slices: np.ndarray) -> np.ndarray:
    if not len(slices):
        return np.array([0])
    return slices[np.unique(np.linspace(0, len(slices) - 1, MOST_SLICES).round().astype(int))]


def _across(panels: int) -> int:
    return math.ceil(math.sqrt(panels))


def _mosaic(panels: Sequence[np.ndarray]) -> np.ndarray:
    across = _across(len(panels))
    filled = [*panels, *[np.full_like(panels[0], np.nan)] * (-len(panels) % across)]
    return np.block([filled[first : first + across] for first in range(0, len(filled), across)])


def _draw_brain(volume: np.ndarray, geometry: Mapping[str, Any], ax: Any) -> Any:
    """Axial slices, with the subject's left on the left, however the voxels are stored."""
    affine = affine_in_millimetres(geometry)
    positions, steps = _world_grid(np.isfinite(volume), affine)
    flat = [axis for axis in (2, 1, 0) if len(positions[axis]) == 1]
    normal = flat[0] if flat else 2
    x, y = (axis for axis in range(3) if axis != normal)
    panels = {
        depth: _slice(volume, affine, positions, normal, depth)
        for depth in _spread(positions[normal])
    }
    # A margin holds each slice's position, and keeps the slices apart.
    margin = math.ceil(0.06 * len(positions[x])), math.ceil(0.16 * len(positions[y]))
    padding = ((0, margin[1]), (margin[0], margin[0]))
    padded = [np.pad(panel, padding, constant_values=np.nan) for panel in panels.values()]
    (height, width), across = padded[0].shape, _across(len(padded))
    image = ax.imshow(
        _mosaic(padded), origin="lower", interpolation="nearest", aspect=steps[y] / steps[x]
    )
    for index, depth in enumerate(panels):
        row, column = divmod(index, across)
        top = ((column + 0.5) * width - 0.5, (row + 1) * height - margin[1] - 0.5)
        text = f"{'xyz'[normal]} = {round(depth, 1) + 0:g} mm"
        ax.text(
            *top, text, ha="center", va="bottom", fontsize="xx-small" if across > 2 else "small"
        )
    _tick(ax.xaxis, positions[x], steps[x], margin[0], width, across)
    _tick(ax.yaxis, positions[y], steps[y], 0, height, math.ceil(len(padded) / across))
    ax.set(xlabel=f"{'xyz'[x]} (mm)", ylabel=f"{'xyz'[y]} (mm)")
    if not any(geometry["codes"]):
        ax.set_title("The file does not say which side is left", fontsize="small")
    else:
        for side, end in zip(("left", "right"), ENDS[x], strict=True):
            ax.set_title(end, loc=side, fontweight="bold")
    return image


def _world_grid(used: np.ndarray, affine: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Along each axis of space, positions that cover the voxels in use, and their step."""
    voxels = np.argwhere(used if used.any() else ~used)
    points = voxels @ affine[:3, :3].T + affine[:3, 3]
    low, high = points.min(axis=0), points.max(axis=0)
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    steps = sizes[np.abs(affine[:3, :3] / sizes).argmax(axis=1)]
    steps = np.maximum(steps, (high - low) / MOST_PIXELS)
    counts = np.round((high - low) / steps).astype(int) + 1
    return [a + step * np.arange(n) for a, step, n in zip(low, steps, counts, strict=True)], steps


def _slice(
    volume: np.ndarray, affine: np.ndarray, positions: list[np.ndarray], normal: int, depth: float
) -> np.ndarray:
    """The nearest voxel's value at each point of a plane, in rows that go upwards."""
    plane = [[depth] if axis == normal else own for axis, own in enumerate(positions)]
    points = np.stack(np.meshgrid(*plane, indexing="ij"), axis=-1).squeeze(normal)
    voxels = (points - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T
    return ndimage.map_coordinates(volume, voxels.T, order=0, mode="grid-constant", cval=np.nan)


def _tick(
    axis: Any, positions: np.ndarray, step: float, margin: int, size: int, panels: int
) -> None:
    """The same round positions under each panel."""
    locator = require("matplotlib.ticker", "plots").MaxNLocator(
        max(3, 6 // panels), steps=[1, 2, 4, 5]
    )
    low, high = positions[0] - step / 2, positions[-1] + step / 2
    values = np.array([value for value in locator.tick_values(low, high) if low <= value <= high])
    within = margin + (values - positions[0]) / step
    places = np.concatenate([panel * size + within for panel in range(panels)])
    labels = [f"{value + 0:g}" for value in values] * panels
    axis.set_ticks(places, labels, fontsize="xx-small" if panels > 2 else "small")


def _earth_names(result: xr.Dataset | xr.DataArray) -> list[str]:
    """The coordinates that are the longitude and the latitude, or none."""
    grid = grid_of(result)
    described = grid.get("coordinates", {})
    attrs = {coordinate_name(name): own["attrs"] for name, own in described.items()}
    along = [n for n, c in result.coords.items() if c.dims == ("target",) and c.dtype.kind in "iuf"]
    # An axis without labels only counts its cells, whatever its name.
    counts = set(grid["dims"]) - set(grid["labels"]) if len(grid.get("dims", ())) > 1 else set()
    names = [str(name) for name in reversed(along) if name not in counts]
    found = {earth_kind(name, attrs.get(name, {})): name for name in names}
    return [found[kind] for kind in EARTH] if found.keys() >= EARTH.keys() else []


def _draw_earth(array: xr.DataArray, lon: str, lat: str, ax: Any) -> Any:
    """North is up and east is right. Of any other axis, the first level is shown."""
    others = [dim for dim in array.dims if dim not in (*array[lon].dims, *array[lat].dims)]
    array = array.isel(dict.fromkeys(others, 0))
    title = ", ".join(f"{dim} = {array[dim].to_numpy()}" for dim in others)
    east, north = array[lon].astype(float), array[lat].astype(float)
    is_mesh = array.ndim == 2 and min(array.shape) > 1
    is_mesh = is_mesh and bool(np.isfinite(east).all() and np.isfinite(north).all())
    if is_mesh and east.ndim == north.ndim == 1:
        array = array.assign_coords({lon: east.copy(data=np.unwrap(east, period=360))})
        array = array.sortby([lat, lon]).transpose(*north.dims, *east.dims)
        image = ax.pcolormesh(array[lon], array[lat], array, shading="nearest")
    else:
        x, y = (
            own.broadcast_like(array).transpose(*array.dims).to_numpy() for own in (east, north)
        )
        x = _in_one_piece(x)
        if is_mesh and _is_smooth(x):
            image = ax.pcolormesh(_corners(x), _corners(y), array)
        else:  # stations, or a mesh that folds over itself
            area = np.clip(60_000 / array.size, 1, 40)
            image = ax.scatter(x, y, area, array.to_numpy(), marker="s", linewidths=0)
            ax.set_adjustable("datalim")
    middle = np.clip(np.nan_to_num(float(north.min() + north.max()) / 2), -70, 70)
    ax.set(xlabel="longitude (°E)", ylabel="latitude (°N)", title=plain_text(title))
    ax.set_aspect(1 / math.cos(math.radians(middle)))
    return image


def _in_one_piece(longitudes: np.ndarray) -> np.ndarray:
    """Counted so that no seam runs through a region."""
    ways = (longitudes, longitudes % 360, (longitudes + 180) % 360 - 180)
    return min(ways, key=lambda own: round(float(np.nanmax(own) - np.nanmin(own)), 3))


def _is_smooth(longitudes: np.ndarray) -> bool:
    return all(np.abs(np.diff(longitudes, axis=axis)).max() < 180 for axis in (0, 1))


def _corners(centres: np.ndarray) -> np.ndarray:
    """Of the cells of a curved mesh."""
    wider = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (wider[1:, 1:] + wider[1:, :-1] + wider[:-1, 1:] + wider[:-1, :-1]) / 4
