"""The files that a command exports. The store lists them until all are written."""

import json
from collections.abc import Sequence
from typing import Any

import xarray as xr

from fracdask.design.files import as_runs, files_among
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.output.export import check_export, export, refuse_input
from fracdask.store.layout import EXPORTS, read_json


class Exports:
    """Checked before the job runs."""

    def __init__(self, job: Any, targets: Sequence[Location]) -> None:
        self.files = {name: Location(path).url for name, path in job.run.export.items()}
        self.store = Location(job.run.out, job.run.storage_options)
        if len(set(self.files.values())) < len(self.files):
            raise InputError("Two variables are exported to one file. Give each its own.")
        # What an interrupted command has written is its own to replace.
        begun = read_json(self.store, EXPORTS).values() if self.files else ()
        for variable, path in job.run.export.items():
            refuse_input(path, [*targets, *_small_inputs(job)])
            check_export(variable, path, bool(job.run.overwrite) or self.files[variable] in begun)

    def write(self, result: xr.Dataset | xr.DataArray) -> None:
        if not self.files:
            return
        self.store.write(EXPORTS, json.dumps(self.files).encode())
        whole = result.to_dataset() if isinstance(result, xr.DataArray) else result
        for variable, path in self.files.items():
            export(whole, variable, path, overwrite=True)
        self.store.remove(EXPORTS)


def _small_inputs(job: Any) -> list[Location]:
    design, model = job.design, job.model
    labels = files_among(model.groups, model.conditions, job.targets and job.targets.average)
    if design is None:
        return [Location(file) for file in labels]
    matrices = design.matrix.values() if isinstance(design.matrix, dict) else [design.matrix]
    tables = map(as_runs, (*matrices, design.nuisance, design.events, design.hrf))
    files = files_among(*tables, design.sample_weight, design.runs) + labels
    return [Location(file) for file in files]
