"""From the arguments of `predict` and `score` to a job."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.design.covariates import covariate_table, sheet_labels
from fracdask.design.design import Design, as_design
from fracdask.design.encoding import Encoding
from fracdask.design.matrices import LabelledMatrix
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.labels.forms import flat_index
from fracdask.labels.rule import Sides
from fracdask.labels.selections import find_selection, refuse_reordered
from fracdask.numerics.arrays import Array, precision_of
from fracdask.operations.predict import Predict
from fracdask.operations.score import Score, scoring_geometry
from fracdask.result.compact import alphas_of, is_compact
from fracdask.result.open import open_result
from fracdask.run.job import Job
from fracdask.run.routes.direct import Samples
from fracdask.targets.align import Aligned, Targets
from fracdask.targets.columns import Columns
from fracdask.targets.concat import same_geometry
from fracdask.targets.coordinates import NUMBERED, coordinate_name, levels_of
from fracdask.targets.formats.cf import coordinates_of
from fracdask.targets.open import open_targets
from fracdask.targets.source import Coordinate


class Model:
    """A result of `fit` or `fit_cv`, or a selection from one, lined up with a new design."""

    def __init__(self, result: Any, design: Any, storage_options: Any) -> None:
        self.is_path = isinstance(result, str | os.PathLike)
        if self.is_path:
            result = open_result(result, storage_options=storage_options)
        if not isinstance(result, xr.Dataset) or "intercept" not in result:
            raise InputError("The first argument must be a result of fit or fit_cv, or its path.")
        if "coef" not in result and not is_compact(result):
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
        refuse_reordered(fitted, result["regressor"].attrs, given, sides)
        order = find_selection(fitted, given, sides)
        self.columns: Array | slice = slice(None) if order is None else order
        source = result.encoding.get("source")
        self.locations = [Location(source)] if source else []

    def fields(self, matrix: Array) -> dict[str, Any]:
        """The fields of an `ApplyModel` for a matrix with the new design's columns."""
        result, image, eigenvalues = self.result, matrix[:, self.columns].T, None
        if is_compact(result):
            image, eigenvalues = (
                result["coef_map"].to_numpy() @ image,
                result["eigenvalue"].to_numpy(),
            )
        levels = tuple((dim, result.sizes[dim]) for dim in self.level_dims)
        return {
            "levels": levels,
            "image": image,
            "eigenvalues": eigenvalues,
            "dtype": result["intercept"].dtype.name,
        }

    def job(self, name: str, build: Any, coords: dict[str, Coordinate], **attrs: Any) -> Job:
        result = self.result
        parts = [
            result["intercept"],
            *([result["rotated"], alphas_of(result)] if is_compact(result) else [result["coef"]]),
        ]
        arrays = [part.data if part.dims[0] != "target" else part.data[None] for part in parts]
        kept = coordinates_of(result["intercept"])
        kept["target"] = Coordinate(("target",), result.get_index("target"), result["target"].attrs)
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
        )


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
    if len(design.regressors) > len(fitted):
        rows.learn([name for name in spare if name in known or name in doubtful])
    rows.labels = replace(rows.labels, used=frozenset(design.regressors))
    return design.with_rows(rows)


def sample_coordinates(design: Design) -> dict[str, Coordinate]:
    labels, main = design.samples, design.rows.labels.main
    index = pd.RangeIndex(design.shape[0]) if labels is None else labels
    levels = {} if main is None else levels_of(main.levels)
    return {
        "sample": Coordinate(("sample",), index),
        **{
            f"sample_{coordinate_name(name)}": Coordinate(("sample",), flat_index(values))
            for name, values in levels.items()
        },
    }


def predict_job(result: Any, design: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    return model.job(
        "predict",
        lambda _: Predict(**model.fields(model.design.problem.matrix)),
        sample_coordinates(model.design),
    )


def score_job(result: Any, design: Any, targets: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    opened = open_targets(targets, storage_options=storage_options)
    opened = _prepared_as_fitted(opened, model)
    aligned = opened.align(model.design.rows.copy())
    _check_same_grid(model.result["target"].attrs, aligned.coords["target"].attrs)
    columns = match_targets(model.result["target"], aligned, "the result")

    def build(samples: Samples) -> Score:
        matrix, geometry = scoring_geometry(samples.problem)
        return Score(
            **model.fields(matrix), **geometry, precision=precision_of(columns.source.dtype)
        )

    job = model.job("score", build, {}, **aligned.attrs)
    return replace(
        job,
        aligned=aligned._replace(columns=columns),
        condensable=True,
        locations=[*job.locations, *opened.locations],
        named=job.named and opened.are_files,
    )


def _prepared_as_fitted(targets: Targets, model: Model) -> Targets:
    """The coefficients of a z-scored fit say nothing of targets in their own units."""
    if not model.result.attrs.get("zscore_runs") or targets.zscore_runs is not None:
        return targets
    runs = model.design.runs
    if runs is None and not (targets.parts or targets.is_list):
        raise InputError(
            "The fit's targets were z-scored by run, so these must be too, but their runs are "
            "unknown. Give the design `runs`, give the targets as a list of runs, or open them "
            "with `zscore_runs` (--zscore), which is True for a single run."
        )
    return replace(targets, zscore_runs=True if runs is None else runs)


def _check_same_grid(*attrs: Mapping[str, Any]) -> None:
    """Targets that are known only by their place in a grid need the same grid."""
    fitted, given = (json.loads(own.get("grid", "{}")) for own in attrs)
    if (
        fitted
        and given
        and min(len(fitted["dims"]), len(given["dims"])) + bool(fitted["geometry"]) > 1
    ):
        same = all(fitted[key] == given[key] for key in ("shape", "labels"))
        if not same or not same_geometry(fitted["geometry"], given["geometry"]):
            raise InputError(
                f"The new data's grid {given['shape']} is not the result's {fitted['shape']}, in "
                "shape, labels or affine. Bring them onto one grid."
            )


def match_targets(fitted: xr.DataArray, aligned: Aligned, what: str) -> Columns:
    """The new data's columns for a result's `target` coordinate. It may have others besides."""
    wanted, given = shared_target_labels(fitted, aligned)
    sides, columns = Sides(what, "the new data", "target"), aligned.columns
    refuse_reordered(wanted, fitted.attrs, given, sides)
    order = find_selection(wanted, given, sides, fitted.attrs.get(NUMBERED), spare_ok=True)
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
