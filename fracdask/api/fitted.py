"""What `predict` and `score` share: a fitted model, lined up with a new design."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.design.bands import Bands, own_labels
from fracdask.design.covariates import covariate_table, sheet_labels
from fracdask.design.design import Design, as_design
from fracdask.design.encoding import Encoding
from fracdask.design.matrices import LabelledMatrix
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.labels.forms import flat_index, is_positional
from fracdask.labels.places import earth_kind, lie_apart
from fracdask.labels.rule import Sides
from fracdask.labels.selections import (
    ORDER,
    ambiguous_order,
    find_selection,
    order_mark,
    refuse_reordered,
)
from fracdask.numerics.arrays import EPS64, Array
from fracdask.numerics.factor.pieces import ALL, column_spans, part_of
from fracdask.numerics.factor.problem import Problem
from fracdask.options import checked_flag
from fracdask.result.compact import alphas_of, stands_for_coef
from fracdask.result.open import open_result
from fracdask.run.job import Job, Samples
from fracdask.targets.align import Aligned
from fracdask.targets.columns import Columns
from fracdask.targets.coordinates import NUMBERED, coordinate_name, levels_of
from fracdask.targets.formats.cf import coordinates_of
from fracdask.targets.source import Coordinate

BAND = "regressor_band"


class FittedModel:
    """A result of `fit` or `fit_cv`, or a selection from one, lined up with a new design."""

    def __init__(self, result: Any, design: Any, storage_options: Any, split: bool) -> None:
        self.is_path = isinstance(result, str | os.PathLike)
        if self.is_path:
            result = open_result(result, storage_options=storage_options)
        if not isinstance(result, xr.Dataset) or "intercept" not in result:
            raise InputError("The first argument must be a result of fit or fit_cv, or its path.")
        self.split = checked_flag(split, "split")
        self.is_compact = stands_for_coef(result) and not (split and "coef" in result)
        self.bands = Bands.of(result[BAND].to_numpy()) if BAND in result.coords else None
        if split and self.bands is None:
            raise InputError("split=True needs a fit with bands. See Design.from_bands.")
        if "coef" not in result and not self.is_compact:
            raise InputError(
                'This result has no coefficients. Fit again with keep="coef" or "compact".'
            )
        if not {"target", "regressor"} <= set(result.dims) or not result.sizes["target"]:
            raise InputError(
                "The result has lost its targets or regressors. Select them with a list."
            )
        self.result = result.transpose(
            ..., "target", "component", "regressor", missing_dims="ignore"
        )
        self.level_dims = tuple(str(dim) for dim in self.result["intercept"].dims[:-1])
        self.design = _encoded(design, result)
        sides = Sides("the fit", "the new design", "regressor")
        fitted, given = result.indexes["regressor"], self.design.regressors
        if self.bands is not None and self.design.bands is not None:
            is_reordered = result["regressor"].attrs.get(ORDER) != order_mark(fitted)[ORDER]
            order = _band_by_band(fitted, self.bands, given, self.design.bands, is_reordered)
        else:
            refuse_reordered(fitted, result["regressor"].attrs, given, sides)
            order = find_selection(fitted, given, sides)
        self.columns: Array | slice = slice(None) if order is None else order
        source = result.encoding.get("source", "")
        # One that was opened from a URL has its own credentials, and its graph tells its place.
        is_named = self.is_path or (source and "://" not in source)
        self.locations = [Location(source, storage_options)] if is_named else []

    @property
    def width(self) -> int:
        return self.result.sizes["component" if self.is_compact else "regressor"]

    def in_own_terms(self, problem: Problem) -> Problem:
        """The new design with the fit's columns or, for a compact result, its components."""
        if not self.is_compact:
            return problem.columns(self.columns)
        coef_map, order = self.result["coef_map"], np.arange(problem.matrix.shape[1])[self.columns]
        matrix = np.zeros((len(problem.matrix), self.width))
        for span in column_spans(coef_map):
            piece = part_of(problem.matrix, ALL, order[span]).astype(np.float64)
            matrix += piece @ coef_map[:, span].to_numpy().T
        ones = np.ones(self.width)
        return replace(problem, matrix=matrix, penalty_weights=ones, precision=EPS64 * ones)

    def fields(self, matrix: Array) -> dict[str, Any]:
        """The fields of an `ApplyModel` for a matrix in the model's own terms."""
        result, image = self.result, matrix.T
        eigenvalues = result["eigenvalue"].to_numpy() if self.is_compact else None
        levels = tuple((dim, result.sizes[dim]) for dim in self.level_dims)
        return {
            "levels": levels,
            "image": image,
            "band_of": self.bands.of_column if self.split and self.bands else None,
            "eigenvalues": eigenvalues,
            "dtype": result["intercept"].dtype.name,
        }

    def job(self, name: str, build: Any, coords: dict[str, Coordinate], **attrs: Any) -> Job:
        result = self.result
        model = [result["rotated"], alphas_of(result)] if self.is_compact else [result["coef"]]
        parts = [part.variable for part in (result["intercept"], *model)]
        if parts[1].chunks is not None:  # so that the maps of a stored result are not loaded whole
            width = parts[1].chunksizes["target"]
            parts = [p.chunk({"target": width}) if p.chunks is None else p for p in parts]
        arrays = [part.data if part.dims[0] != "target" else part.data[None] for part in parts]
        kept = coordinates_of(result["intercept"])
        kept["target"] = Coordinate(("target",), result.get_index("target"), result["target"].attrs)
        if self.split and self.bands is not None:
            kept["band"], attrs["split"] = Coordinate(("band",), self.bands.names), 1
        attrs = {
            "operation": name,
            "model": digest(result.attrs, result["regressor"].to_numpy()),
            **self.design.describe(),
            **attrs,
        }
        readers = [ArrayReader(values) for values in arrays]
        samples, locations = Samples(self.design.problem, []), self.locations
        return Job(
            build,
            samples,
            kept | coords,
            attrs,
            readers,
            locations=locations,
            named=self.is_path,
            design_bytes=self.design.held_bytes,
            files=self.design.files,
        )


def _band_by_band(
    fitted: pd.Index, ours: Bands, given: pd.Index, theirs: Bands, is_reordered: bool
) -> Array | None:
    """Where each fitted column is in the new design, whose bands may come in any order."""
    if len(absent := ours.names.difference(theirs.names)):
        raise InputError(
            f"The new design lacks the band {a_few(absent)}. It has {a_few(theirs.names, 10)}, and "
            "needs every band of the fit."
        )
    if len(spare := theirs.names.difference(ours.names)):
        raise InputError(f"The fit has no band {a_few(spare)}. Leave it out of the new design.")
    order = np.empty(len(fitted), int)
    for number, band in enumerate(ours.names):
        own = np.flatnonzero(ours.of_column == number)
        new = np.flatnonzero(theirs.of_column == theirs.names.get_loc(band))
        sides = Sides(f"the fit's band {band!r}", "the new one", "regressor")
        wanted, offered = own_labels(fitted[own], band), own_labels(given[new], band)
        if set(wanted.astype(str)) == set(offered.astype(str)):  # numbers that name the columns
            wanted, offered = wanted.astype(str), offered.astype(str)
        elif is_reordered and is_positional(offered):
            raise ambiguous_order(sides)
        found = find_selection(wanted, offered, sides)
        order[own] = new if found is None else new[found]
    return None if np.array_equal(order, np.arange(len(given))) else order


def _encoded(design: Any, result: xr.Dataset) -> Design:
    """The fit settles which columns are covariates. New ones take its levels and centring."""
    is_design = isinstance(design, Design)
    is_matrix = isinstance(design, np.ndarray) or (is_design and design.covariates is None)
    if "encoding" not in result.attrs or is_matrix:
        return _without_keys(as_design(design), result)
    encoding = Encoding.from_json(result.attrs["encoding"])
    if not is_design:
        table = covariate_table(design, encoding.wanted)
        labels, _ = sheet_labels(table, encoding.wanted.columns or (), False, None)
        design = Design(LabelledMatrix(np.zeros(labels.size), labels))
        design.covariates = table.frame
    return design.encoded_as(encoding)


def _without_keys(design: Design, result: xr.Dataset) -> Design:
    fitted, rows = result.indexes["regressor"], design.rows.copy()
    doubtful = [key.column for key in rows.labels.in_doubt()]
    known = str(result.attrs.get("matched_by")).split(", ")
    spare = design.regressors[~design.regressors.isin(fitted)]
    if design.bands is not None:
        prefix = f"{design.bands.names[0]}_"
        spare = pd.Index([str(name).removeprefix(prefix) for name in spare])
    if len(design.regressors) > len(fitted):
        rows.learn([name for name in spare if name in known or name in doubtful])
    rows.labels = replace(rows.labels, used=frozenset(design.regressors))
    return design.with_rows(rows)


def only_variable(result: xr.Dataset, name: str) -> xr.DataArray:
    array = result[name].assign_attrs(result.attrs)
    array.encoding = result.encoding
    return array


def sample_coordinates(design: Design) -> dict[str, Coordinate]:
    rows, labels, main = design.rows, design.samples, design.rows.labels.main
    index = rows.in_use(pd.RangeIndex(rows.labels.size)) if labels is None else labels
    levels = {} if main is None else levels_of(main.levels)
    return {
        "sample": Coordinate(("sample",), index),
        **{
            f"sample_{coordinate_name(name)}": Coordinate(
                ("sample",), rows.in_use(flat_index(values))
            )
            for name, values in levels.items()
        },
    }


def match_targets(fitted: xr.DataArray, aligned: Aligned, what: str) -> Columns:
    """The new data's columns for a result's `target` coordinate. It may have others besides."""
    wanted, given = shared_target_labels(fitted, aligned)
    sides, columns = Sides(what, "the new data", "target"), aligned.columns
    refuse_reordered(wanted, fitted.attrs, given, sides)
    order = find_selection(wanted, given, sides, fitted.attrs.get(NUMBERED), spare_ok=True)
    for name, own in aligned.coords.items():
        if wanted.dtype.kind in "iu" and name in fitted.coords and earth_kind(name, {}):
            places = own.values if order is None else own.values[order]
            if lie_apart(name, {}, fitted[name].to_numpy(), places):
                raise InputError(
                    f"The new data has other values, or another order, of {name!r} than {what}. "
                    "Bring them onto one grid."
                )
    if order is None:
        return columns
    return replace(columns, cells=order if columns.cells is None else columns.cells[order])


def shared_target_labels(fitted: xr.DataArray, aligned: Aligned) -> tuple[pd.Index, pd.Index]:
    """Numbers may be what a filter left of an index, so names that both sides have come first."""
    ours, theirs = fitted.get_index("target"), aligned.coords["target"].values
    if ours.dtype.kind in "iu" or theirs.dtype.kind in "iu":
        for name in (name for name in aligned.coords if name in fitted.coords):
            if fitted[name].dtype.kind in "OUT" and fitted[name].dims == ("target",):
                names = pd.Index(fitted[name].to_numpy()), pd.Index(aligned.coords[name].values)
                if names[0].is_unique and names[1].is_unique:
                    return names
    return ours, theirs
