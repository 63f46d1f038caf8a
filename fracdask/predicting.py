"""From the arguments of `predict` and `score` to a job."""

import os
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.compact import alphas_of, is_compact
from fracdask.design.design import Design, as_design
from fracdask.digests import digest
from fracdask.engine.protocols import Access, ReadLog
from fracdask.errors import InputError, a_few
from fracdask.io.columns import Columns
from fracdask.io.location import Location
from fracdask.io.opening import open_targets
from fracdask.io.source import Coordinate
from fracdask.io.targets import Aligned
from fracdask.io.zarr_source import coordinates_of
from fracdask.jobs import Job
from fracdask.labels import as_labels, positions
from fracdask.numerics.arrays import Array, precision_of
from fracdask.operations.predict import Predict
from fracdask.operations.score import Score, scoring_geometry
from fracdask.results import open_result


@dataclass(frozen=True)
class ModelPart:
    """Reads a variable of a result, whose second axis is `target`."""

    values: Any
    shipped = True

    @property
    def access(self) -> Access:
        lazy = hasattr(self.values, "chunksize")
        per_target = self.values.nbytes // self.values.shape[1]
        return Access(per_target, self.values.chunksize[1] if lazy else 1, copies=2 * lazy)

    def read(self, span: slice, log: ReadLog) -> Any:
        return self.values[:, span]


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
        self.design: Design = as_design(design)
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
        readers = [ModelPart(values) for values in arrays]
        return Job(build, readers, kept | coords, attrs, self.locations, named=bool(self.locations))


def predict_job(result: Any, design: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    labels = model.design.samples
    samples = Coordinate(
        ("sample",), pd.RangeIndex(model.design.shape[0]) if labels is None else labels
    )
    return model.job(
        "predict", lambda: Predict(**model.fields(model.design.problem.matrix)), {"sample": samples}
    )


def score_job(result: Any, design: Any, targets: Any, *, storage_options: Any) -> Job:
    model = Model(result, design, storage_options)
    opened = open_targets(targets, storage_options=storage_options)
    aligned = opened.align(model.design.shape[0], model.design.samples)
    columns = _match_targets(model.result.get_index("target"), aligned)

    def build() -> Score:
        matrix, geometry = scoring_geometry(model.design.problem)
        return Score(**model.fields(matrix), **geometry, precision=precision_of(opened.dtype))

    job = model.job("score", build, {}, **opened.describe(aligned))
    locations = opened.source.locations
    return replace(
        job,
        readers=[*job.readers, columns],
        locations=[*job.locations, *locations],
        named=job.named and bool(locations),
    )


def _match_targets(fitted: pd.Index, aligned: Aligned) -> Columns:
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
