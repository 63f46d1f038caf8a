"""`fit_trials`: each voxel's response to each trial of an fMRI study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import Hrf, Table
from fracdask.design.checks import checked_problem
from fracdask.design.events import check_count, checked_tr, event_files, read_events
from fracdask.design.files import as_runs, files_among
from fracdask.design.nuisance import gathered
from fracdask.design.responses import Stretched, response_shapes
from fracdask.design.rows import Rows
from fracdask.design.runs import rows_of_runs
from fracdask.design.trials import repeats_of, run_of_trials, trial_labels
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.files.patterns import RunFile, refuse_two_orders
from fracdask.labels.keys import Labels
from fracdask.numerics.arrays import precision_of, result_dtype
from fracdask.numerics.trials.noise import CANDIDATES
from fracdask.operations.levels import checked_levels
from fracdask.operations.trials import Trials
from fracdask.options import RunKeywords, TrialOptions, checked_whole
from fracdask.run.execution import run_job
from fracdask.run.job import Job, Samples, without_clashes
from fracdask.targets.align import Aligned, Targets
from fracdask.targets.open import TargetsLike, open_targets
from fracdask.targets.partners import TARGETS
from fracdask.targets.source import Coordinate
from fracdask.targets.timing import repetition_time, warn_of_other_tr

OWN_DIMS = ("trial", "fraction", "volume", "components", "shape", "hrf_peak", "n_components")


@documented
def fit_trials(
    events: Table | Sequence[Table],
    targets: TargetsLike,
    *,
    tr: float | None = None,
    hrf: Hrf = "library",
    denoise: bool | int = TrialOptions.denoise,
    nuisance: Table | Sequence[Table] | None = None,
    fractions: ArrayLike | None = None,
    rescale: bool = TrialOptions.rescale,
    percent: bool = TrialOptions.percent,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Estimate each voxel's response to each trial, by the method of GLMsingle.

    Parameters
    ----------
    targets : list, pattern or opened targets
        With an item for each run, such as its image or an array (volume, voxel).
    tr : float, optional
        The seconds from one volume to the next. By default, what the images and their JSON files
        say.

    Returns
    -------
    xarray.Dataset
        `beta` (target, trial), with `run`, `onset` and `condition` along `trial`; `best_fraction`,
        `hrf`, `r2`, `reliability`, `reliability_before`, `noise_pool` and `status` (target);
        `disagreement` (fraction, target); and the attribute `noise_components`.

    Examples
    --------
    >>> events = {"onset": [2, 14, 26, 38], "duration": [3] * 4, "trial_type": list("abab")}
    >>> runs = [Y[:30] + 100, Y[30:] + 100]
    >>> fracdask.fit_trials([events, events], runs, tr=2, denoise=False).beta.shape
    (8, 8)
    """
    options = TrialOptions(rescale=rescale, percent=percent)
    wanted = (
        -int(denoise)
        if isinstance(denoise, bool | np.bool_)
        else checked_whole(denoise, "denoise", 0)
    )
    levels, tables = checked_levels(fractions, None).values, read_events(events)
    if not levels.all():
        raise InputError("A fraction of 0 leaves no response to rescale. Give fractions above 0.")
    opened = open_targets(targets, storage_options=run.get("storage_options"))
    rows, aligned = _aligned(opened)
    volumes = list(rows_of_runs(aligned.items).values())
    check_count(tables, len(volumes), "run(s) of targets")
    files = [RunFile(len(own), table.name) for own, table in zip(volumes, tables, strict=True)]
    rows.check_runs("the events", files)
    refuse_two_orders(files, dict(rows.by_run)[TARGETS])
    seconds = checked_tr(repetition_time(opened.source.locations, targets) if tr is None else tr)
    warn_of_other_tr(seconds, opened.source.locations, targets)
    shapes = response_shapes(hrf, seconds)
    if not repeats_of(tables).partners.any() and (wanted < 0 or len(levels) > 1):
        raise InputError(
            "No condition occurs in more than one run, so repeats cannot choose anything. Give one "
            "fraction, such as fractions=0.5, and a number of components, such as denoise=4."
        )
    confounds, kept = gathered(nuisance, rows), rows.kept
    names = None if confounds.columns is None else confounds.columns.tolist()
    problem = checked_problem(
        np.zeros(len(kept)), nuisance=rows.in_use(confounds.values), nuisance_names=names
    )
    runs, components = [], CANDIDATES if wanted < 0 else wanted
    for table, own in zip(tables, volumes, strict=True):
        used = np.flatnonzero(np.isin(kept, own))
        numbers, columns = kept[used] - own[0], problem.nuisance[used]
        runs.append(
            run_of_trials(table, numbers, int(used[0]), seconds, shapes, columns, components)
        )
    seen = np.concatenate([own.seen for own in runs])
    stored = aligned.columns.source.dtype
    operation = Trials(
        runs=tuple(runs),
        repeats=repeats_of(tables).among(seen),
        seen=seen,
        fractions=levels,
        wanted=wanted,
        rescale=bool(rescale),
        percent=bool(percent),
        precision=precision_of(stored),
        dtype=result_dtype(stored),
        shapes_without_noise=isinstance(shapes, Stretched),
    )
    attrs = {
        "operation": "fit_trials",
        "samples": len(kept),
        "runs": len(runs),
        "tr": seconds,
        "hrf": hrf if isinstance(shapes, Stretched) else "given",
        "denoise": "chosen" if wanted < 0 else wanted,
        "fractions": levels.tolist(),
        "nuisance": problem.nuisance.shape[1],
        "passes": len(operation.steps),
        "design_digest": digest(operation),
        **options.attributes(),
        **({} if wanted < 0 else operation.learned()),
        **aligned.attrs,
    }
    job = Job(
        lambda _: operation,
        Samples(problem, []),
        _coordinates(aligned, operation, trial_labels(tables)),
        attrs,
        aligned=aligned,
        locations=opened.locations,
        files=[*event_files(events), *files_among(as_runs(nuisance), hrf)],
        named=opened.are_files,
        smaller="Use a mask",
    )
    if isinstance(shapes, Stretched):
        job = replace(job, constants={"hrf_peak": (("shape",), shapes.peaks)})
    return run_job(job, **run)


def _aligned(targets: Targets) -> tuple[Rows, Aligned]:
    if (axis := targets.named_sample_axis()) is None:
        raise InputError("Name the targets' axis of time with `sample_dim`.")
    if targets.average is not None:
        raise InputError("Single trials need every volume. Open the targets without `average`.")
    rows = Rows(Labels(targets.shape[axis], sample_id=False))
    aligned = replace(targets, sample_id=False).align(rows)
    rows.runs = aligned.items
    return rows, aligned


def _coordinates(
    aligned: Aligned, operation: Trials, labels: dict[str, Any]
) -> dict[str, Coordinate]:
    coords = without_clashes(aligned.coords, {*labels, *OWN_DIMS})
    coords["trial"] = Coordinate(("trial",), pd.RangeIndex(len(labels["run"])))
    coords["fraction"] = Coordinate(("fraction",), operation.fractions)
    return coords | {name: Coordinate(("trial",), values) for name, values in labels.items()}
