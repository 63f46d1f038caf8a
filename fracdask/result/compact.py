"""Coefficients, built on demand from a compact result."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.ridge.expansion import Expansion, in_kernel_units
from fracdask.numerics.ridge.fractions import alphas_for, length_shares
from fracdask.operations.levels import checked_levels
from fracdask.operations.variables import attributes_of

PARTS = {
    "rotated": {"target", "component"},
    "eigenvalue": {"component"},
    "coef_map": {"component", "regressor"},
}
# How the names of Dask's layers begin: ours, and those that only pick from an array.
EXPANDED, SELECTIONS = "fracdask-coef", ("getitem", "shuffle", "transpose", "rechunk")
MEAN = "component_mean"
BLOCK_BYTES = 2**23


def is_compact(result: xr.Dataset) -> bool:
    """Whether it has the parts, and no `where` or `concat` has spread them over the targets."""
    return all(name in result and set(result[name].dims) <= dims for name, dims in PARTS.items())


def stands_for_coef(result: xr.Dataset) -> bool:
    """Whether the parts may be used instead of `coef`, which a user may have changed."""
    if not is_compact(result) or "coef" not in result:
        return is_compact(result)
    coef = result["coef"].data
    if not isinstance(coef, da.Array):
        return False
    layers = [coef.name]
    for layer in layers:
        if not layer.startswith(EXPANDED):
            if not layer.startswith(SELECTIONS):
                return False
            layers.extend(coef.dask.dependencies[layer])
    return any(layer.startswith(EXPANDED) for layer in layers)


def alphas_of(result: xr.Dataset) -> xr.DataArray:
    """The alpha of each solution, with the dimensions of `intercept`."""
    alphas = result["best_alpha" if "best_alpha" in result else "alpha"].variable
    return xr.DataArray(alphas.set_dims(dict(result["intercept"].sizes)))


def with_coefficients(result: xr.Dataset) -> xr.Dataset:
    """Add the lazy `coef`, in chunks of one level and one block of targets."""
    alphas = alphas_of(result)
    coef = _coefficients(result, alphas.data if alphas.ndim == 2 else alphas.data[None])
    dims = (*alphas.dims, "regressor")
    if MEAN not in result.coords:  # it spans all regressors, so it must outlast a selection
        at_mean = result["coef_map"].variable * result["regressor_mean"].variable
        result = result.assign_coords({MEAN: at_mean.sum("regressor")})
    return result.assign(coef=(dims, coef if alphas.ndim == 2 else coef[0], attributes_of("coef")))


def with_banded_coefficients(result: xr.Dataset) -> xr.Dataset:
    """Add the lazy `coef` of a wide design with bands."""
    dual, rows, weights = (
        own.data if own.chunks else da.from_array(own.to_numpy(), -1, name=False)
        for own in (result["dual_weight"], result["dual_map"], result["band_weight"])
    )
    width = max(64, 8 * BLOCK_BYTES // (rows.shape[1] * dual.dtype.itemsize))
    if dual.chunksize[0] > width:
        dual = dual.rechunk({0: width})
    band_of = result.get_index("band").get_indexer(result["regressor_band"].to_numpy())
    coef = da.blockwise(
        _mix_rows, "tr", dual, "tc", rows, "cr", weights.rechunk((dual.chunks[0], -1)), "tb",
        da.from_array(band_of, (rows.chunks[1],)), "r",
        concatenate=True, meta=np.empty((0, 0), dual.dtype),
    )  # fmt: skip
    return result.assign(coef=(("target", "regressor"), coef, attributes_of("coef")))


def _mix_rows(dual: Array, rows: Array, weights: Array, band_of: Array) -> Array:
    return dual @ rows * weights[:, band_of]


@documented
def at_fractions(result: xr.Dataset, fractions: ArrayLike) -> xr.Dataset:
    """Solve at any fractions, from a compact result alone.

    Parameters
    ----------
    result : xarray.Dataset
        A result of keep="compact".
    fractions : float or list of float
        In [0, 1].

    Returns
    -------
    xarray.Dataset
        Lazy `coef` (fraction, target, regressor), and `intercept` and `alpha` (fraction, target).

    Examples
    --------
    >>> fracdask.at_fractions(fracdask.fit(X, Y, keep="compact"), [0.33]).coef.shape
    (1, 8, 3)
    """
    if "candidate_score" in getattr(result, "data_vars", ()):
        raise InputError("at_fractions is not offered after a search over bands. Use fit.")
    if not (isinstance(result, xr.Dataset) and is_compact(result) and "target" in result.dims):
        raise InputError(
            'at_fractions needs a result of keep="compact", with its target dimension. Pick '
            "targets with `sel` or `isel`, since `where` and `concat` spoil its shared parts."
        )
    levels, rotated = checked_levels(fractions, None).values, _rotated(result)
    eigenvalues = result["eigenvalue"].to_numpy()
    chunks = ((len(levels),), rotated.chunks[0])
    alphas = rotated.T.map_blocks(
        _solve, eigenvalues, levels, chunks=chunks, meta=np.empty((0, 0), rotated.dtype)
    )
    if MEAN not in result.coords:  # opened by xarray alone
        result = with_coefficients(result)
    at_mean = result[MEAN].to_numpy()[:, None]
    intercept = result["target_mean"].data - _coefficients(result, alphas, at_mean)[..., 0]
    kept = result[[*PARTS, "target_mean", "regressor_mean", "status"]]
    sizes = ("fraction", "target")
    solved = kept.drop_vars(["fraction", "alpha"], errors="ignore").assign(
        alpha=(sizes, alphas, attributes_of("alpha")),
        intercept=(sizes, intercept, attributes_of("intercept")),
    )
    solved.attrs = {**result.attrs, "fractions": levels.tolist()}
    return with_coefficients(solved.assign_coords(fraction=levels))


def _rotated(result: xr.Dataset) -> da.Array:
    rotated = result["rotated"].transpose("target", "component")
    if rotated.chunks is not None:
        return rotated.data
    width = max(64, BLOCK_BYTES // (result.sizes["regressor"] * rotated.dtype.itemsize))
    return da.from_array(rotated.data, chunks=(width, -1), name=False)


def _coefficients(result: xr.Dataset, alphas: Any, image: Any = None) -> da.Array:
    rotated = _rotated(result)
    image = result["coef_map"].data if image is None else image
    inputs = [(alphas, (1, rotated.chunks[0])), (result["eigenvalue"].data, -1), (image, {0: -1})]
    alphas, eigenvalues, image = (
        values.rechunk(chunks)
        if isinstance(values, da.Array)
        else da.from_array(values, -1, name=False).rechunk(chunks)
        for values, chunks in inputs
    )
    return da.blockwise(
        _expand, "ftr", rotated, "tc", alphas, "ft", eigenvalues, "c", image, "cr",
        token=EXPANDED, concatenate=True, meta=np.empty((0, 0, 0), rotated.dtype),
    )  # fmt: skip


def _expand(rotated: Array, alphas: Array, eigenvalues: Array, image: Array) -> Array:
    dtype = rotated.dtype
    rates, scaled = in_kernel_units(eigenvalues, alphas, dtype)
    out = np.empty((*alphas.shape, image.shape[1]), dtype)
    Expansion(rates, image, len(alphas), dtype)(rotated.T.copy(), scaled, out, Workspace())
    return out


def _solve(coordinates: Array, eigenvalues: Array, fractions: Array) -> Array:
    rates, per_unit = in_kernel_units(eigenvalues, np.ones(1), np.dtype(np.float64))
    size, work = np.abs(coordinates).max(axis=0, initial=0).astype(np.float64), Workspace()
    unit_sized = np.ascontiguousarray(np.nan_to_num(coordinates / np.where(size > 0, size, 1)))
    alphas = alphas_for(fractions, rates, length_shares(rates, unit_sized, work)[0], work)
    return (alphas / per_unit + 0 * size).astype(coordinates.dtype)
