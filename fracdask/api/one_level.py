"""What the derivatives share: a fit at one level for each target, and the contrast of it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.api.fitted import sample_coordinates, shared_target_labels
from fracdask.api.study import Study
from fracdask.design.checks import real_array
from fracdask.design.contrasts import described, weights_of
from fracdask.design.design import DesignLike
from fracdask.design.rows import Rows
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.labels.rule import Sides
from fracdask.labels.selections import find_values, refuse_reordered
from fracdask.numerics.arrays import Array
from fracdask.numerics.derivatives import Contrast, DesignTerms
from fracdask.operations.levels import Levels
from fracdask.options import ContrastOptions, ModelOptions, StorageOptions
from fracdask.result.open import open_result
from fracdask.run.job import Job
from fracdask.targets.open import TargetsLike
from fracdask.targets.source import Coordinate

SMALLER = 'Use wrt="targets", fewer `columns`, or fracdask.influence'


class ContrastStudy(Study):
    def __init__(
        self,
        design: DesignLike,
        targets: TargetsLike,
        held: ContrastOptions,
        join: str,
        storage_options: StorageOptions,
    ) -> None:
        if (held.fraction is None) == (held.alpha is None):
            raise InputError("Give either `fraction` or `alpha`: the one that is held fixed.")
        self.dim = "alpha" if held.fraction is None else "fraction"
        levels, model = Levels(self.dim, np.ones(1)), ModelOptions()
        super().__init__(design, targets, levels, model, join, storage_options)
        level = getattr(held, self.dim)
        if isinstance(level, str | os.PathLike):
            level = open_result(level, storage_options=storage_options)
        if self.design.bands is not None or "band" in getattr(level, "dims", ()):
            raise InputError(
                "Derivatives are not offered with bands. Use a plain design, whose "
                "`penalty_weights` are 1 / each column's band weight."
            )
        self.level_store = getattr(level, "encoding", {}).get("source", "")
        self.level = self._level(level)
        weakest = self.level[self.level > 0].min(initial=1)
        self.levels = Levels(self.dim, np.array([weakest]))
        self.weights, self.offset = weights_of(held.of, self.design)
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
        own = self.aligned.coords["target"].values
        if isinstance(given, pd.Series | Mapping):
            given = xr.DataArray(pd.Series(given).rename_axis("target"))
        values = real_array(given, self.dim).astype(np.float64)
        if isinstance(given, xr.DataArray) and given.ndim == 1 and given.dims[0] in given.indexes:
            labels = given.rename({given.dims[0]: "target"})["target"]
            found, wanted = shared_target_labels(labels, self.aligned)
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

    def rows(self) -> Rows:
        """The design's rows, for pairing a direction with them."""
        rows = self.design.rows.copy()
        rows.labels = replace(rows.labels, used=frozenset(self.design.regressors))
        rows.companions = [*rows.companions, *self.aligned.companions]
        return rows

    def chain(self, index: int) -> Array:
        assert self.design.encoding is not None
        assert self.design.covariates is not None
        return self.design.encoding.matrix(self.design.covariates, by=self.names[index]).to_numpy()

    def fields_at_level(self, moved: Array | None) -> dict[str, Any]:
        """The fields of an `AtOneLevel`. `moved` marks the design's columns that are varied."""
        problem = self.design.problem
        shared = self.fields(problem)
        shared["keep"] = "scores"  # but with the map to the coefficients, which a contrast needs
        contrast, terms = Contrast.of(shared["kernel"].factors, self.weights, self.offset), None
        if moved is not None:
            terms = DesignTerms.of(problem, shared["kernel"].factors, contrast)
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

    def job_at_level(
        self, name: str, build: Callable[[Any], Any], regressors: Any = None, **options: Any
    ) -> Job:
        of = described(self.design, self.weights, self.offset)
        held = str(self.level[0]) if len(self.level) == 1 else digest(self.level)
        job = self.job(name, build, options={"of": of, self.dim: held, **options})
        coords = sample_coordinates(self.design)
        if regressors is not None:
            coords["regressor"] = Coordinate(("regressor",), regressors)
        is_local = os.path.isabs(self.level_store)
        return replace(
            job,
            locations=[*job.locations, Location(self.level_store)] if is_local else job.locations,
            coords={**self.aligned.coords, **coords},
            attrs={
                key: value
                for key, value in job.attrs.items()
                if key not in ("keep", f"{self.dim}s")
            },
            model_parts=[ArrayReader(np.broadcast_to(self.level, (1, job.targets)))],
            summable=False,
            smaller=SMALLER,
        )
