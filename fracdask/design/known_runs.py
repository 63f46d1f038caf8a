"""Recover the runs from the tables that `drift` and `lagged` return."""

import json
import os
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fracdask.digests import digest
from fracdask.files.patterns import RunFile
from fracdask.labels.forms import is_positional
from fracdask.numerics.arrays import Array

RUN_CONSTANT = re.compile(r"run.+_drift0")
NOTE = "fracdask_runs"


def runs_in_drift(values: Array, names: pd.Index | None) -> Array | None:
    """By the names of its constants, which outlast joining it with other nuisance."""
    if names is None:
        return None
    own = [j for j, name in enumerate(names) if RUN_CONSTANT.fullmatch(str(name))]
    marked = values[:, own] != 0
    return marked.argmax(axis=1) if own and (marked.sum(axis=1) == 1).all() else None


def note_runs(frame: pd.DataFrame, run_of: Array, files: Sequence[RunFile] = ()) -> None:
    """As text, since pandas copies, compares and saves a frame's attributes."""
    starts = np.flatnonzero(np.diff(run_of, prepend=-1))
    note = {
        "runs": run_of[starts].tolist(),
        "lengths": np.diff(starts, append=len(run_of)).tolist(),
        "index": _identity(frame.index),
        "files": [(int(samples), os.path.basename(name)) for samples, name in files],
    }
    frame.attrs[NOTE] = json.dumps(note)


def noted_runs(frame: pd.DataFrame) -> Array | None:
    """The note follows a frame through a selection or a sort, so the index must bear it out."""
    if NOTE not in frame.attrs:
        return None
    note, index = json.loads(frame.attrs[NOTE]), frame.index
    run_of = np.repeat(note["runs"], note["lengths"])
    if note["index"] != "positions":
        return run_of if note["index"] == _identity(index) else None
    if index.dtype.kind not in "iu" or not index.isin(range(len(run_of))).all():
        return None
    # The first rows look like any others whose index was reset, unless they end with a run.
    if is_positional(index) and len(index) not in np.cumsum(note["lengths"]):
        return None
    return run_of[index]


def noted_files(frame: pd.DataFrame) -> tuple[RunFile, ...]:
    """Those that `lagged` read, while the frame has all their rows in order."""
    note = json.loads(frame.attrs.get(NOTE, "{}"))
    files = tuple(map(RunFile._make, note.get("files", ())))
    is_whole = files and sum(file.samples for file in files) == len(frame)
    return files if is_whole and note["index"] == _identity(frame.index) else ()


def _identity(index: pd.Index) -> str:
    return "positions" if is_positional(index) else digest(np.asarray(index.map(str), object))
