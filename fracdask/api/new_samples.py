"""What `score` and `residuals` share: a fitted model, lined up with new targets."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from fracdask.api.fitted import FittedModel, match_targets
from fracdask.errors import InputError
from fracdask.labels.times import dates_of
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.memory import Footprint, design_footprint
from fracdask.run.job import Job, Samples
from fracdask.targets.align import Targets
from fracdask.targets.concat import same_geometry
from fracdask.targets.open import open_targets


class NewSamples:
    def __init__(self, model: FittedModel, targets: Any, join: str, storage_options: Any) -> None:
        opened = open_targets(targets, storage_options=storage_options)
        self.model, self.targets = model, _prepared_as_fitted(opened, model)
        rows = model.design.rows.for_join(join)
        aligned = self.targets.align(rows, join)
        model.design = model.design.with_rows(rows)
        _check_same_grid(model.result["target"].attrs, aligned.coords["target"].attrs)
        if (then := model.result.attrs.get("counted_targets", 0)) > 2 * math.prod(
            aligned.columns.grid
        ):
            raise InputError(
                f"The fit's counts per million were of {then:,} targets, and these are far fewer, "
                "so their totals would differ. Give all of them, and the result selects its own."
            )
        columns = match_targets(model.result["target"], aligned, "the result")
        self.aligned = aligned._replace(columns=columns)

    @property
    def runs(self) -> Array:
        return self.aligned.runs_beside(self.model.design.rows)

    @property
    def dates(self) -> pd.Index | None:
        """Of the rows in use, from either side."""
        rows, aligned = self.model.design.rows, self.aligned
        if (dates := dates_of(rows.labels)) is not None:
            return rows.in_use(dates)
        dates = dates_of(aligned.labels) if aligned.averaging is None else None
        return None if dates is None else dates[aligned.samples]

    @property
    def is_what_was_fitted(self) -> bool:
        then, now = self.model.result.attrs, self.aligned.attrs | self.model.design.describe()
        same = ("targets", "variable", "design_digest")
        return self.targets.are_files and all(then.get(key) == now[key] for key in same)

    def job(self, name: str, build: Any, coords: Any, summable: bool, **attrs: Any) -> Job:
        def footprint(samples: Samples) -> Footprint:
            return design_footprint((len(samples.problem.matrix), self.model.width))

        job = self.model.job(name, build, coords, **self.aligned.attrs, **attrs)
        return replace(
            job,
            aligned=self.aligned,
            summable=summable,
            footprint=footprint,
            locations=[*job.locations, *self.targets.locations],
            named=job.named and self.targets.are_files,
        )


def _prepared_as_fitted(targets: Targets, model: FittedModel) -> Targets:
    """The coefficients of a transformed fit say nothing of targets in their own units."""
    if (transform := model.result.attrs.get("transform", "none")) != "none":
        if targets.transform not in (None, transform):
            raise InputError(
                f'The fit\'s targets had transform="{transform}", not "{targets.transform}". Leave '
                "`transform` out, and give the raw counts."
            )
        targets = replace(targets, transform=transform)
    if not model.result.attrs.get("zscore_runs") or targets.zscore_runs is not None:
        return targets
    runs = model.design.rows.known_runs if targets.average is None else None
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
    if not (fitted and given):
        return
    if fitted["geometry"] or min(len(fitted["dims"]), len(given["dims"])) > 1:
        if not all(fitted[key] == given[key] for key in ("shape", "labels")):
            raise InputError(
                f"The new data's grid {given['shape']} is not the result's {fitted['shape']}, in "
                "shape or in labels. Bring them onto one grid."
            )
        if not same_geometry(fitted["geometry"], given["geometry"]):
            raise InputError(
                "The new data's grid has another affine or surface than the result's, or is of the "
                "other hemisphere. Give data of the same one, on the same grid."
            )
