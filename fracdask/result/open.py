"""Open a stored result, or say how far it has come."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from fracdask.docstrings import documented
from fracdask.errors import NotFoundError, StoreError
from fracdask.files.location import Location
from fracdask.files.zarr_store import WatchedStore
from fracdask.labels.dates import with_restored_labels
from fracdask.result.compact import is_compact, with_banded_coefficients, with_coefficients
from fracdask.store.blocks import last_stage, receipted
from fracdask.store.layout import FORMAT_VERSION, ROOT, Manifest, read_json
from fracdask.store.reader import WholeResultStore
from fracdask.targets.coordinates import GRID


class State(NamedTuple):
    attrs: dict[str, Any]
    arrays: dict[str, Any]  # their Zarr metadata
    manifest: Manifest | None  # a copy that xarray wrote has none

    @property
    def complete(self) -> bool:
        return bool(self.attrs.get("complete"))


def state_of(location: Location) -> State:
    manifest, root = Manifest.load(location), read_json(location, ROOT)
    attrs = root.get("attributes", {})
    if manifest is None and "fracdask_version" not in attrs:
        raise NotFoundError(f"There is no fracdask result at {location}. Check the path.")
    if attrs.get("format_version", 1) > FORMAT_VERSION:
        raise StoreError(
            f"{location} has format version {attrs['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade fracdask."
        )
    return State(attrs, (root.get("consolidated_metadata") or {}).get("metadata", {}), manifest)


def how_far(location: Location, state: State) -> str:
    if state.manifest is None:
        return "an unknown number of blocks are done"
    stage = last_stage(location)
    passes = state.attrs.get("passes", 2 if state.attrs.get("per_target") == 0 else 1)
    which = f" in pass {stage + 1} of {passes}" if passes > 1 else ""
    done = len(receipted(location, stage))
    return f"{done:,} of {state.manifest.blocks.total:,} blocks are done{which}"


@documented
def open_result(
    path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Open a finished result, without reading its values yet.

    Reading a chunk that is missing or corrupt, or whose result was since replaced, raises.

    Parameters
    ----------
    path : str or path
        The `out` of a job.

    Returns
    -------
    xarray.Dataset
        Variables with a `regressor`, `sample` or `component` for each target are Dask arrays. The
        others load when they are first used.

    Examples
    --------
    >>> _ = fracdask.fit_cv(X, Y, out="best.zarr")
    >>> fracdask.open_result("best.zarr").best_fraction.median().item() > 0.5
    True
    """
    location = Location(path, storage_options)
    state = state_of(location)
    if not state.complete:
        raise StoreError(
            f"The result at {location} is unfinished: {how_far(location, state)}. Run the same "
            "job again with the same `out`, and it goes on where it stopped."
        )
    store = WatchedStore(location)
    if state.manifest is not None:
        store = WholeResultStore(location, state.manifest.edition)
    target = state.arrays.get("target", {})
    attrs = dict(target.get("attributes", {}))
    counted = attrs.pop("counts_from_zero", 0) and state.manifest is not None
    opened = partial(xr.open_zarr, store, zarr_format=3, consolidated=bool(state.arrays))
    result: xr.Dataset = opened(drop_variables=["target"] if counted else None)
    if counted:
        result = result.assign_coords(target=("target", pd.RangeIndex(target["shape"][0]), attrs))
    result = presented(with_restored_labels(result))
    # Maps and labels load on first use, and then answer what Dask cannot, such as a median.
    maps = [name for name, array in result.variables.items() if _is_map(array)]
    others = [str(name) for name in result.variables if name not in maps]
    plain = opened(chunks=None, drop_variables=others)
    stored = [
        name for name in maps if name in plain.variables and plain[name].dims == result[name].dims
    ]
    result = result.assign({name: plain[name].variable for name in stored})
    result.encoding["source"] = str(location)
    return result


def _is_map(array: xr.Variable) -> bool:
    has_few_rows = set(array.dims) <= {
        "target",
        "fraction",
        "alpha",
        "rank",
        "band",
        "candidate",
        "fold",
    }
    return array.chunks is not None and (has_few_rows or array.ndim == 1)


def presented(result: xr.Dataset) -> xr.Dataset:
    """A result as the user gets it, from its variables as they are stored."""
    if GRID in result["target"].attrs:  # `assign` may replace the attribute
        result.encoding[GRID] = result["target"].attrs[GRID]
    if "band_weight" in result and "target" not in result["band_weight"].dims:  # of `fit`
        sizes = {"target": result.sizes["target"], "band": result.sizes["band"]}
        result = result.assign(band_weight=result["band_weight"].variable.set_dims(sizes))
    if "dual_weight" in result:
        return with_banded_coefficients(result)
    if is_compact(result):
        return with_coefficients(result)
    for name in {"prediction", "residual"} & set(result):
        result = result.assign({name: result[name].transpose(..., "sample", "target")})
    return result.set_coords("status") if {"mse", "d_targets", "d_design"} & set(result) else result
