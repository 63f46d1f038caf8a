"""From the arguments of `predict` and `score` to a job."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.compact import alphas_of, is_compact
from fracdask.design.covariates import covariate_table
from fracdask.design.design import Design, as_design
from fracdask.design.encoding import Encoding
from fracdask.design.matrices import LabelledMatrix
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.errors import InputError, a_few
from fracdask.io.columns import Columns
from fracdask.io.formats.cf import coordinates_of
from fracdask.io.joining import same_geometry
from fracdask.io.location import Location
from fracdask.io.opening import open_targets
from fracdask.io.source import Coordinate
from fracdask.io.targets import Aligned
from fracdask.jobs import Job
from fracdask.labels import as_labels, positions
from fracdask.numerics.arrays import Array, precision_of
from fracdask.operations.predict import Predict
from fracdask.operations.score import Score, scoring_geometry
from fracdask.results import open_result
from fracdask.routes import Samples


class Model:
    """A result of `fit` or `fit_cv`, or a selection from one, lined up with a new design."""

    def __init__(self, result: Any, design: Any, storage_options: Any) -> None:
        if isinstance(result, str | os.PathLike):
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
        self.design = _encoded(design, result.attrs)
        self.columns = self._match_regressors()
        source = result.encoding.get("source")
        self.locations = [Location(source)] if source else []

    def _match_regressors(self) -> Array | slice:
        fitted, given = self.result.indexes["regressor"], self.design.regressors
        if as_labels(fitted) is not None and as_labels(given) is not None:
            order = positions(fitted, given, "regressor", ("the fit", "the new design"))
            return slice(None) if order is None else order
        if len(fitted) != len(given):
            raise InputError(
                f"The fit has {len(fitted)} regressors ({a_few(fitted)}), but the new design has "
                f"{len(given)}. Give it the same regressors."
            )
        return slice(None)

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
            "model": digest(result.attrs),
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
            named=bool(locations),
        )


def _encoded(design: Any, attrs: Mapping[str, Any]) -> Design:
    """New covariates take the fit's levels and centring, not their own."""
    is_design = isinstance(design, Design)
    if (
        "encoding" not in attrs
        or isinstance(design, np.ndarray)
        or (is_design and design.covariates is None)
    ):
        return as_design(design)
    if not is_design:
        table = covariate_table(design)
        design = Design(LabelledMatrix(np.zeros(len(table)), as_labels(table.index)))
        design.covariates = table
    return design.encoded_as(Encoding.from_json(attrs["encoding"]))


def predict_job(result: Any, design: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    labels = model.design.samples
    samples = Coordinate(
        ("sample",), pd.RangeIndex(model.design.shape[0]) if labels is None else labels
    )
    return model.job(
        "predict",
        lambda _: Predict(**model.fields(model.design.problem.matrix)),
        {"sample": samples},
    )


def score_job(result: Any, design: Any, targets: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    opened = open_targets(targets, storage_options=storage_options)
    aligned = opened.align(model.design.shape[0], model.design.samples)
    _check_same_grid(model.result["target"].attrs, aligned.coords["target"].attrs)
    columns = match_targets(model.result.get_index("target"), aligned)

    def build(samples: Samples) -> Score:
        matrix, geometry = scoring_geometry(samples.problem)
        return Score(**model.fields(matrix), **geometry, precision=precision_of(opened.dtype))

    job = model.job("score", build, {}, **opened.describe(aligned))
    return replace(
        job,
        aligned=aligned._replace(columns=columns),
        condensable=True,
        locations=[*job.locations, *opened.locations],
        named=job.named and bool(opened.source.locations),
    )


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


def match_targets(fitted: pd.Index, aligned: Aligned) -> Columns:
    """The new data's columns for the result's targets. It may have others besides."""
    given, columns = aligned.coords["target"].values, aligned.columns
    unlabelled = [as_labels(labels) is None for labels in (fitted, given)]
    # Whole numbers against no labels are positions: those of a mask, or of a selection.
    numbered = (
        fitted.dtype.kind in "iu" and unlabelled == [False, True] and fitted.isin(given).all()
    )
    if any(unlabelled) and not numbered:
        if len(fitted) != len(given):
            raise InputError(
                f"The result has {len(fitted):,} targets and the new data {len(given):,}, and they "
                "are not both labelled. Give the same targets, or label them."
            )
        return columns
    order = positions(fitted, given, "target", ("the result", "the new data"), spare_ok=True)
    if order is None:
        return columns
    return replace(columns, cells=order if columns.cells is None else columns.cells[order])
