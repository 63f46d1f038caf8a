"""The band weights of a fit, and the search among them that `fit_cv` makes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.api.study import Study, path_fields
from fracdask.design.bands import refuse_constant
from fracdask.design.checks import real_array
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.labels.forms import as_labels
from fracdask.numerics.arrays import Array
from fracdask.numerics.bands.search import default_candidates
from fracdask.numerics.bands.weights import candidate_problem, survey, weighted
from fracdask.numerics.factor.factors import factor
from fracdask.numerics.factor.memory import Footprint
from fracdask.numerics.factor.wide import has_plain_kernel
from fracdask.numerics.kernel import Workload
from fracdask.operations.band_search import BandSearch
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.fit import Fit
from fracdask.run.job import Job, Samples, Search, without_clashes
from fracdask.targets.source import Coordinate

MOST_CANDIDATES, MOST_SEARCHED_BANDS = 10_000, 100


class BandedStudy:
    def __init__(self, study: Study) -> None:
        if study.design.bands is None:
            raise InputError(
                "band_weights needs a design with bands. Make one with Design.from_bands."
            )
        if study.model.penalty == "lasso":
            raise InputError(
                "The lasso is not offered with bands. Use ridge, or a plain design with "
                "`penalty_weights`."
            )
        self.study, self.bands, problem = study, study.design.bands, study.design.problem
        refuse_constant(self.bands, problem.matrix, problem.weights)
        variances, self.rows = survey(problem)
        self.variances = np.bincount(self.bands.of_column, variances)

    def fit_job(self, given: Any) -> Job:
        if isinstance(given, str):
            raise InputError(f"band_weights={given!r} needs fit_cv. Give fit one for each band.")
        weights = self._checked(np.ones(len(self.bands.names)) if given is None else given)
        if len(weights) > 1:
            raise InputError(
                "fit takes one row of band_weights. To choose among more, use fit_cv (--cv)."
            )

        def build(samples: Samples) -> Fit:
            problem = weighted(samples.problem, weights[0, self.bands.of_column])
            return Fit(**self.study.fields(problem))

        job = self._labelled(
            self.study.job("fit", build, options={"band_weights": digest(weights)})
        )
        return replace(job, constants={**job.constants, "band_weight": (("band",), weights[0])})

    def search_job(self, plain: Job, given: Any, method: str, options: Mapping[str, Any]) -> Job:
        study, band_of, problem = self.study, self.bands.of_column, self.study.design.problem
        given = "search" if given is None else given
        weights = self.candidates(given, self.variances)
        is_wide = problem.matrix.shape[1] > len(problem.matrix) and has_plain_kernel(problem)
        is_dual = is_wide and study.model.missing != "drop" and study.model.keep != "scores"
        scored = replace(study.model, keep="scores")
        fields = partial(path_fields, scored, study.levels, study.aligned.columns.source.dtype)
        part = partial(_candidate, weights, band_of, method, study.workload, fields, options)
        largest = int(((weights > 0) @ np.bincount(band_of)).argmax())

        def whole(samples: Samples, example: CrossValidate, are_held: bool) -> BandSearch:
            return BandSearch.like(
                example,
                weights=weights,
                band_of=band_of,
                is_constrained=problem.constraints is not None,
                rows=self.rows if is_dual else None,
                keep=study.model.keep,
                are_held=are_held,
            )

        def footprint(samples: Samples) -> Footprint:
            # Only the shape counts, so no column is copied.
            own, used = samples.problem, np.count_nonzero(weights[largest, band_of])
            return study.footprint(replace(samples, problem=own.columns(slice(used))))

        name = given if isinstance(given, str) else digest(weights)
        job = replace(
            plain,
            build=Search(len(weights), largest, part, whole),
            attrs={**plain.attrs, "band_weights": name},
            footprint=footprint,
        )
        return self._labelled(job, candidate=pd.RangeIndex(len(weights)))

    def _labelled(self, job: Job, **others: pd.Index) -> Job:
        dims = {"band": self.bands.names, **others}
        coords = without_clashes(job.coords, dims)
        coords |= {dim: Coordinate((dim,), labels) for dim, labels in dims.items()}
        coords["regressor_band"] = Coordinate(("regressor",), self.bands.labels)
        return replace(job, coords=coords, constants={"band_variance": (("band",), self.variances)})

    def candidates(self, given: Any, variances: Array) -> Array:
        """(candidate, band), for bands of these variances."""
        return self._named(given, variances) if isinstance(given, str) else self._checked(given)

    def _named(self, name: str, variances: Array) -> Array:
        names = self.bands.names
        if name == "single":
            return np.eye(len(names))
        if name != "search":
            raise InputError(f'band_weights must be "search", "single" or weights, not {name!r}.')
        if len(names) > MOST_SEARCHED_BANDS:
            raise InputError(
                f"The default search takes up to {MOST_SEARCHED_BANDS} bands, not {len(names):,}. "
                'Join some, or give band_weights="single" or your own candidates.'
            )
        # By name, so that the order in which the bands were given changes nothing.
        shares = default_candidates(len(names))[:, names.argsort().argsort()]
        weights = shares / np.where(variances > 0, variances, variances.max() or 1)
        return weights / weights.sum(axis=1, keepdims=True)

    def _checked(self, given: Any) -> Array:
        """(candidate, band), with rows that sum to 1."""
        names = self.bands.names
        weights = np.atleast_2d(real_array(_in_order(given, names), "band_weights")).astype(float)
        if weights.shape[1:] != (len(names),) or not 0 < len(weights) <= MOST_CANDIDATES:
            raise InputError(
                f"band_weights must be 1 to {MOST_CANDIDATES:,} rows with a weight for each of "
                f"the {len(names)} bands, but its shape is {weights.shape}."
            )
        for row, band in np.argwhere(~(np.isfinite(weights) & (weights >= 0)))[:1]:
            raise InputError(
                f"band_weights must be finite and not negative, but row {row} (counting from 0) "
                f"has {weights[row, band]} for the band {names[band]!r}."
            )
        if not weights.any(axis=1).all():
            raise InputError(
                f"Row {weights.any(axis=1).argmin()} of band_weights (counting from 0) is all "
                "zero. Give some band a positive weight."
            )
        weights /= weights.max(axis=1, keepdims=True)  # or their sum could overflow
        weights[weights < 1e-100] = 0  # or their penalties could
        return weights / weights.sum(axis=1, keepdims=True)


def _in_order(given: Any, names: pd.Index) -> Any:
    if isinstance(given, xr.DataArray):
        given = given.transpose(..., "band", missing_dims="ignore")
        given = given.to_pandas() if given.ndim in (1, 2) else given.to_numpy()
    if isinstance(given, Mapping):
        if len({np.size(own) for own in given.values()} - {1}) > 1:
            raise InputError("In band_weights, give each band one weight, or equally many.")
        given = pd.DataFrame(
            dict(zip(given, np.broadcast_arrays(*map(np.ravel, given.values())), strict=True))
        )
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        given = pd.DataFrame(given)
    table = given.to_frame().T if isinstance(given, pd.Series) else given
    if not isinstance(table, pd.DataFrame):
        return given
    labels = table.columns.astype(str)
    if sorted(labels) == sorted(names):
        return table.set_axis(labels, axis=1)[names]
    if as_labels(table.columns) is None:
        return table
    raise InputError(
        f"band_weights names {a_few(labels, 10)}, but the bands are {a_few(names, 10)}. Give each "
        "a weight, with 0 to leave it out."
    )


def _candidate(
    weights: Array,
    band_of: Array,
    method: str,
    workload: Workload,
    fields: Any,
    options: Mapping[str, Any],
    samples: Samples,
    number: int,
) -> CrossValidate:
    problem = candidate_problem(samples.problem, weights[number, band_of])
    own = fields(problem, factor(problem)) | {**options, "with_top_score": True}
    return CrossValidate.of(problem, method, samples.splits, workload, **own)
