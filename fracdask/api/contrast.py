"""From the arguments of `sensitivity`, `directional_derivative` and `influence` to a job."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.api.fitted import match_targets, sample_coordinates, shared_target_labels
from fracdask.api.study import Fitting
from fracdask.design.checks import checked_matrix, real_array
from fracdask.design.rows import Rows
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.errors import InputError, a_few
from fracdask.labels.forms import as_labels
from fracdask.labels.rule import Sides
from fracdask.labels.selections import find_values, refuse_reordered
from fracdask.numerics.arrays import Array
from fracdask.numerics.derivatives import Contrast, DesignTerms
from fracdask.operations.model import Levels
from fracdask.operations.sensitivity import Directional, Influence, Sensitivity
from fracdask.run.job import Job
from fracdask.store.layout import labelled
from fracdask.targets.open import open_targets
from fracdask.targets.source import Coordinate

SMALLER = 'Use wrt="targets", fewer `columns`, or fracdask.influence'


class Differentiating:
    """A fit at one level for each target, and the contrast to differentiate."""

    def __init__(
        self, design: Any, targets: Any, of: Any, fraction: Any, alpha: Any, storage_options: Any
    ) -> None:
        if (fraction is None) == (alpha is None):
            raise InputError("Give either `fraction` or `alpha`: the one that is held fixed.")
        self.dim, given = ("alpha", alpha) if fraction is None else ("fraction", fraction)
        self.fitting = Fitting(
            design,
            targets,
            Levels(self.dim, np.ones(1)),
            "ridge",
            "scores",
            "flag",
            storage_options,
        )
        self.design, self.level = self.fitting.design, self._level(given)
        weakest = self.level[self.level > 0].min(initial=1)
        self.fitting.levels = Levels(self.dim, np.array([weakest]))
        self.weights, self.offset = self._contrast(of)
        # A formula is differentiated by its numeric covariates, any other design by its columns.
        encoding = self.design.encoding
        self.names = self.design.regressors if encoding is None else pd.Index(list(encoding.means))

    def _level(self, given: Any) -> Array:
        if isinstance(given, xr.Dataset):
            if given.attrs.get("penalty") == "lasso":
                raise InputError(
                    "The lasso has no sensitivity here. Give the result of a ridge fit."
                )
            if f"best_{self.dim}" not in given:
                raise InputError(f"A result given as `{self.dim}` must come from fit_cv.")
            given = given[f"best_{self.dim}"]
        own = self.fitting.aligned.coords["target"].values
        if isinstance(given, pd.Series | Mapping):
            given = xr.DataArray(pd.Series(given).rename_axis("target"))
        values = real_array(given, self.dim).astype(np.float64)
        if isinstance(given, xr.DataArray) and given.ndim == 1 and given.dims[0] in given.indexes:
            labels = given.rename({given.dims[0]: "target"})["target"]
            found, wanted = shared_target_labels(labels, self.fitting.aligned)
            own_first = Sides(f"`{self.dim}`", "the targets", "target")
            refuse_reordered(found, labels.attrs, wanted, own_first)
            order = find_values(wanted, found, Sides("the targets", f"`{self.dim}`", "target"))
            values = values if order is None else values[order]
        if values.shape not in ((), (len(own),)):
            raise InputError(
                f"{self.dim} must be one value, or one for each of the {len(own):,} targets."
            )
        largest = 1 if self.dim == "fraction" else np.inf
        if (values < 0).any() or (values > largest).any() or np.isnan(values).all():
            raise InputError(f"{self.dim} must lie in [0, {largest}].")
        return values.reshape(-1)

    def _contrast(self, of: Any) -> tuple[Array, float]:
        weights, offset = np.zeros(self.design.shape[1]), 0.0
        for name, weight in (of if isinstance(of, Mapping) else {of: 1.0}).items():
            if name == "intercept" and name not in self.design.regressors:
                if not self.design.problem.intercept:
                    raise InputError('of="intercept" needs a design with an intercept.')
                offset = float(weight)
            else:
                weights[_position(name, self.design.regressors)] = weight
        if not np.isfinite([*weights, offset]).all() or not (weights.any() or offset):
            raise InputError("`of` must have finite weights, not all of them 0.")
        return weights, offset

    def rows(self) -> Rows:
        """The design's rows, for pairing a direction with them."""
        rows = self.design.rows.copy()
        rows.labels = replace(rows.labels, used=frozenset(self.design.regressors))
        rows.companions = [*rows.companions, *self.fitting.aligned.companions]
        return rows

    def chain(self, index: int) -> Array:
        assert self.design.encoding is not None
        assert self.design.covariates is not None
        return self.design.encoding.matrix(self.design.covariates, by=self.names[index]).to_numpy()

    def fields(self, moved: Array | None) -> dict[str, Any]:
        """The fields of an `AtOneLevel`. `moved` marks the design's columns that are varied."""
        problem = self.design.problem
        shared = self.fitting.shared_fields(problem)
        contrast, terms = Contrast.of(shared["factors"], self.weights, self.offset), None
        if moved is not None:
            terms = DesignTerms.of(problem, shared["factors"], contrast)
            needs_least_squares = (
                self.level > 0 if self.dim == "fraction" else self.level == 0
            ).any()
            bad = moved & (terms.undefined | (terms.breaks_rank & needs_least_squares))
            if bad.any():
                raise InputError(
                    f"No derivative exists by {a_few(self.design.regressors[bad])}: a change there "
                    "would change the design's rank. Leave them out of `columns`, use "
                    'wrt="targets" or, if they are penalised and not constant, fix a '
                    "positive alpha."
                )
        return {**shared, "contrast": contrast, "terms": terms}

    def job(
        self, name: str, build: Callable[[Any], Any], regressors: Any = None, **options: Any
    ) -> Job:
        contrast = dict(zip(map(str, self.design.regressors), self.weights.tolist(), strict=True))
        of = {
            key: weight
            for key, weight in {**contrast, "(intercept)": self.offset}.items()
            if weight
        }
        held = str(self.level[0]) if len(self.level) == 1 else digest(self.level)
        job = self.fitting.job(name, build, [], of=str(of), **{self.dim: held}, **options)
        coords = sample_coordinates(self.design)
        if regressors is not None:
            coords["regressor"] = Coordinate(("regressor",), regressors)
        return replace(
            job,
            coords={**self.fitting.aligned.coords, **coords},
            attrs={
                key: value
                for key, value in job.attrs.items()
                if key not in ("keep", f"{self.dim}s")
            },
            model_parts=[ArrayReader(np.broadcast_to(self.level, (1, job.targets)))],
            condensable=False,
            smaller=SMALLER,
        )


def _position(name: Any, names: pd.Index) -> int:
    text = [str(each) for each in names]
    if str(name) not in text:
        near = difflib.get_close_matches(str(name), text, cutoff=0.4) or text
        raise InputError(f"There is no regressor {name!r}. The nearest names are {a_few(near)}.")
    return text.index(str(name))


def sensitivity_job(design: Any, targets: Any, *, wrt: Any, columns: Any, **common: Any) -> Job:
    parts = {wrt} if isinstance(wrt, str) else set(wrt)
    if not parts or not parts <= {"targets", "design"}:
        raise InputError(f'wrt must be "targets", "design" or both, not {wrt!r}.')
    setup = Differentiating(design, targets, **common)
    listed = setup.names if columns is None else np.atleast_1d(np.array(columns, object))
    chosen = np.array(
        [_position(name, setup.names) for name in listed] if "design" in parts else [], int
    )
    if "design" in parts and not len(chosen):
        raise InputError('There is no numeric column to differentiate by. Use wrt="targets".')

    def build(_: Any) -> Sensitivity:
        chain, moved = None, np.isin(np.arange(setup.design.shape[1]), chosen)
        if setup.design.encoding is not None and len(chosen):
            chain = np.array([setup.chain(index) for index in chosen])
            moved = np.asarray(chain.any(axis=(0, 1)))
        fields = setup.fields(moved if len(chosen) else None)
        return Sensitivity(**fields, with_targets="targets" in parts, columns=chosen, chain=chain)

    return setup.job(
        "sensitivity",
        build,
        setup.names[chosen] if len(chosen) else None,
        wrt=" ".join(sorted(parts)),
    )


def directional_job(
    design: Any, targets: Any, *, d_design: Any, d_targets: Any, **common: Any
) -> Job:
    if d_design is None and d_targets is None:
        raise InputError("Give a direction: `d_design`, `d_targets` or both.")
    setup = Differentiating(design, targets, **common)
    direction = None if d_design is None else _design_direction(setup, d_design)

    def build(_: Any) -> Directional:
        return Directional(
            **setup.fields(None if direction is None else np.any(direction, axis=0)),
            direction=direction,
        )

    job = setup.job("directional_derivative", build, d_design=digest(direction))
    if d_targets is None:
        return job
    opened = open_targets(d_targets, storage_options=common["storage_options"])
    own = labelled(setup.fitting.aligned.coords, {})["target"]
    change = match_targets(own, opened.align(setup.rows()), "the targets")
    return replace(
        job,
        model_parts=[*job.model_parts, change],
        locations=[*job.locations, *opened.locations],
        named=False,
    )


def _design_direction(setup: Differentiating, d_design: Any) -> Array:
    given = setup.rows().matrix(d_design, "d_design")
    values, samples = checked_matrix(given.values, "d_design", None)[0], setup.design.shape[0]
    names = setup.names if as_labels(given.columns) is None else given.columns
    if names is None or values.shape != (samples, len(names)):
        raise InputError(
            f"d_design must have {samples} rows, and a column for each of {a_few(setup.names)}."
        )
    direction, weights = np.zeros(setup.design.shape), setup.design.problem.weights
    for name, change in zip(names, values.T, strict=True):
        index = _position(name, setup.names)
        if setup.design.encoding is None:
            direction[:, index] = change
        else:
            centred = setup.design.encoding.is_centred(setup.names[index])
            mean = np.average(change, weights=weights) if centred else 0
            direction += setup.chain(index) * (change - mean)[:, None]
    return direction


def influence_job(design: Any, targets: Any, *, k: int, **common: Any) -> Job:
    setup = Differentiating(design, targets, **common)
    if not isinstance(k, int | np.integer) or k < 1 or setup.design.problem.samples < 2:
        raise InputError(
            f"influence needs two samples or more, and a whole k of at least 1, not {k!r}."
        )
    top, matrix = (
        min(int(k), setup.design.shape[0]),
        setup.design.problem.matrix if setup.offset else None,
    )
    return setup.job(
        "influence", lambda _: Influence(**setup.fields(None), top=top, matrix=matrix), k=top
    )
