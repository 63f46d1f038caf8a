"""The files that a command exports. The store lists them until all are written."""

import json
from typing import Any

import numpy as np
import xarray as xr

from fracdask.design.files import as_runs, files_among
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.operations.variables import DESCRIPTIONS
from fracdask.output.drafts import check_destination
from fracdask.output.export import export, files_of
from fracdask.result.open import state_of
from fracdask.store.layout import EXPORTS, read_json
from fracdask.targets.align import Targets
from fracdask.targets.coordinates import GRID, inherited_grid

OF_A_FIT = (
    "coef intercept alpha fraction df n_samples status rotated target_mean band_weight dual_weight"
)
OF_A_CHOICE = "cv_r2 cv_score cv_se best_fraction best_alpha best_score candidate_score"
# What each function can give for each target. Any other is checked once it has run.
OFFERED = {
    "fit": f"{OF_A_FIT} r2",
    "fit_cv": f"{OF_A_FIT} {OF_A_CHOICE}",
    "predict": "prediction",
    "residuals": "residual",
    "score": "r2 correlation mse split_r2 p_value q_value p_fwer status",
    "nested_cv": "r2 correlation mse best_fraction band_weight prediction n_samples status",
    "contrast": "estimate se t df p_value q_value n_samples status",
    "noise_ceiling": "explainable_variance ceiling_r2 status",
    "fit_trials": "beta best_fraction hrf r2 reliability reliability_before disagreement "
    "noise_pool status",
}


def variables_in(text: str) -> str | list[str]:
    """A name, or the list that a comma makes."""
    return [name.strip() for name in text.split(",") if name.strip()] if "," in text else text


class Exports:
    """Checked before the job runs."""

    def __init__(self, job: Any, targets: Targets | None, operation: str) -> None:
        self.paths = {name: Location(path).url for name, path in job.run.export.items()}
        self.store = Location(job.run.out, job.run.storage_options)
        if not self.paths:
            return
        # What an interrupted command has written is its own to replace.
        begun, grid = read_json(self.store, EXPORTS).values(), _grid(job, targets)
        inputs = [*(targets.locations if targets else ()), *_small_inputs(job)]
        taken: list[str] = []
        for names, path in job.run.export.items():
            _check_names(names, job, operation)
            are_trials = "beta" in np.ravel(variables_in(names))
            # A list of volumes counts only if it exists, and then however many there will be.
            for file in files_of(path, grid, 1, are_trials):
                check_destination(file, job.run.overwrite or self.paths[names] in begun, inputs)
            taken += [Location(file).url for file in files_of(path, grid, 2, are_trials)]
        if twice := [url for url in taken if taken.count(url) > 1]:
            raise InputError(
                f"Two exports would write {twice[0]}. Give each its own file, or list their "
                "variables together, as in coef,r2=FILE."
            )

    def write(self, result: xr.Dataset | xr.DataArray) -> list[str]:
        """Return the files."""
        if not self.paths:
            return []
        self.store.write(EXPORTS, json.dumps(self.paths).encode())
        whole = result.to_dataset() if isinstance(result, xr.DataArray) else result
        files = []
        for names, path in self.paths.items():
            files += export(whole, variables_in(names), path, overwrite=True)
        self.store.remove(EXPORTS)
        return [str(file) for file in files]


def _check_names(text: str, job: Any, operation: str) -> None:
    names = variables_in(text)
    names = [names] if isinstance(names, str) else names
    if not names or len(set(names)) < len(names):
        raise InputError(f"An export must list each variable once, not as {text!r}.")
    offered = OFFERED.get(operation, "").split()
    for name in names:
        if name not in DESCRIPTIONS:
            raise InputError(f"No result has a variable {name!r}. Try coef, r2 or best_fraction.")
        if offered and name not in offered:
            raise InputError(
                f"This job runs `{operation}`, which gives no {name!r} for each target. It can "
                f"give {a_few(offered, 20)}."
            )
        if (
            name in ("p_value", "q_value", "p_fwer")
            and operation == "score"
            and not job.model.permutations
        ):
            raise InputError(f"A score has {name} only with `permutations`.")
        if name == "prediction" and operation == "nested_cv" and job.model.keep != "predictions":
            raise InputError('To export the predictions, give keep="predictions".')
        if name == "coef" and job.model.keep == "scores":
            raise InputError('With keep="scores" there is no coef to export. Leave `keep` out.')


def _grid(job: Any, targets: Targets | None) -> dict[str, Any]:
    """As much of the result's grid as names the files."""
    if job.model.result is not None:
        arrays = state_of(Location(job.model.result, job.run.storage_options)).arrays
        return dict(json.loads(arrays.get("target", {}).get("attributes", {}).get(GRID, "{}")))
    assert targets is not None
    axes = targets.axes
    return inherited_grid(axes) or {"dims": axes.dims, "geometry": axes.geometry}


def _small_inputs(job: Any) -> list[Location]:
    design, model = job.design, job.model
    labels = files_among(model.groups, model.conditions, job.targets and job.targets.average)
    if design is None:
        return [Location(file) for file in labels]
    matrices = design.matrix.values() if isinstance(design.matrix, dict) else [design.matrix]
    tables = map(as_runs, (*matrices, design.nuisance, design.events, design.hrf))
    files = files_among(*tables, design.sample_weight, design.runs) + labels
    return [Location(file) for file in files]
