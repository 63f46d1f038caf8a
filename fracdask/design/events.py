"""BIDS events, a table for each run, checked against the runs' lengths."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from fracdask.design.covariates import covariate_table
from fracdask.design.files import Runs, as_runs, files_among
from fracdask.design.matrices import LabelledMatrix
from fracdask.design.responses import response_shapes
from fracdask.design.stacks import each_run
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import RunFile, is_path
from fracdask.files.tables.text import Wanted
from fracdask.labels.comparison import spelled
from fracdask.labels.names import folded
from fracdask.numerics.arrays import Array

NEEDED = ("onset", "duration", "trial_type")
SESSION_COLUMNS = ("session", "day")
SESSION_IN_NAME = re.compile(r"(?:^|[_/\\])ses-([a-zA-Z0-9]+)")
LONGEST_TR = 60


class RunEvents(NamedTuple):
    """In the order of their onsets."""

    name: str
    onsets: Array
    durations: Array
    conditions: Array
    sizes: Array  # BIDS's modulation
    sessions: Array

    def since_onsets(self, volumes: Array, tr: float) -> Array:
        """(volume, event), in seconds."""
        return volumes[:, None] * tr - self.onsets

    def check_within(self, volumes: int, tr: float) -> None:
        length, last = volumes * tr, self.onsets.max(initial=0)
        if (longest := self.durations.max()) > length and last < length:
            raise InputError(
                f"{self.name} has a duration of {longest:g}, in a run of {length:g} s. If those "
                "are milliseconds, give them in seconds."
            )
        if last < length:
            return
        if last > 20 * length and last / 1000 < length:
            raise InputError(
                f"The onsets of {self.name} reach {last:g}, in a run of {length:g} s, so they look "
                "like milliseconds. Give onsets and durations in seconds."
            )
        raise InputError(
            f"{self.name} has an event at {last:g} s, past the end of its run: {volumes:,} volumes "
            f"of {tr:g} s. Check `tr` and the order of the files, or remove that event."
        )


def event_sources(events: Any) -> list[Any]:
    is_listed = isinstance(events, list | tuple)
    return each_run(Runs(events) if is_listed else as_runs(events))


def event_files(events: Any) -> list[str]:
    return files_among(*event_sources(events))


def read_events(events: Any) -> list[RunEvents]:
    found = [_of_one_run(own, number) for number, own in enumerate(event_sources(events))]
    if not any(len(run.onsets) for run in found):
        raise InputError("There are no events. Give a table of them for each run.")
    spellings: dict[str, str] = {}
    for name in pd.unique(np.concatenate([run.conditions for run in found])):
        if (first := spellings.setdefault(folded(normalize("NFKC", name)), name)) != name:
            raise InputError(
                f"The trial types {first!r} and {name!r} differ only in case or spacing, or in "
                "Unicode form. Spell them alike or, if they are two, rename one."
            )
    return found


def _of_one_run(source: Any, number: int) -> RunEvents:
    name = str(source) if is_path(source) else f"item {number} of the events"
    wanted = Wanted([*NEEDED, "modulation", *SESSION_COLUMNS], ["trial_type", *SESSION_COLUMNS])
    table = covariate_table(
        source,
        wanted,
        f"{name} must be a table with a row for each event. Leave out a run that has none.",
    ).frame
    if absent := [column for column in NEEDED if column not in table]:
        raise InputError(
            f"{name} lacks the column {a_few(absent)}. It has {a_few(table.columns, 10)}, and "
            f"needs {a_few(NEEDED)}."
        )
    table = table.assign(modulation=table.get("modulation", 1.0))
    numbers = table[["onset", "duration", "modulation"]].apply(pd.to_numeric, errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan)
    is_bad = np.column_stack(
        [~np.isfinite(values), table["trial_type"].isna() | table["trial_type"].isin(["n/a"])]
    )
    is_bad[:, 1] |= values[:, 1] < 0
    for row, place in np.argwhere(is_bad)[:1]:
        column = [*numbers, "trial_type"][place]
        value = table[column].iloc[row]
        raise InputError(
            f"{name} has {'n/a' if pd.isna(value) else value} as the {column} of row {row} "
            "(counting from 0). Correct it, or remove that event."
        )
    order, in_name = np.argsort(values[:, 0], kind="stable"), SESSION_IN_NAME.findall(name)
    sessions = next((table[column] for column in SESSION_COLUMNS if column in table), None)
    sessions = [in_name[-1] if in_name else ""] * len(table) if sessions is None else sessions
    labels = (
        np.array([spelled(label) for label in own], object)
        for own in (table["trial_type"], sessions)
    )
    (conditions, days), (onsets, durations, sizes) = (own[order] for own in labels), values[order].T
    return RunEvents(name, onsets, durations, conditions, sizes, days)


def checked_tr(tr: Any) -> float:
    if (
        isinstance(tr, bool)
        or not isinstance(tr, int | float | np.number)
        or not 0 < tr <= LONGEST_TR
    ):
        raise InputError(
            f"tr must be the seconds from one volume to the next, up to {LONGEST_TR}, not {tr!r}."
        )
    return float(tr)


def check_count(runs: Sequence[RunEvents], count: int, what: str) -> None:
    if len(runs) != count:
        raise InputError(
            f"There are {len(runs)} table(s) of events, but {count} {what}. Give one of each for "
            "every run."
        )


def condition_matrix(events: Any, tr: Any, volumes: Any, hrf: Any) -> LabelledMatrix:
    """A column for each trial type, in alphabetical order."""
    runs, tr = read_events(events), checked_tr(tr)
    lengths = np.array([volumes] * len(runs) if np.ndim(volumes) == 0 else volumes)
    if lengths.dtype.kind not in "iu" or lengths.ndim != 1 or (lengths < 1).any():
        raise InputError(f"volumes must be a whole number, or one for each run, not {volumes!r}.")
    check_count(runs, len(lengths), "numbers of volumes")
    shapes = response_shapes(hrf, tr)
    if len(shapes) > 1:
        raise InputError(
            'A design has one response shape: give hrf="canonical", or one column. Only '
            "fit_trials chooses among several."
        )
    names, parts = np.unique(np.concatenate([run.conditions for run in runs])), []
    for run, length in zip(runs, lengths, strict=True):
        run.check_within(length, tr)
        responses = shapes.to_stimulus(0, run.since_onsets(np.arange(length), tr), run.durations)
        parts.append(responses * run.sizes @ (run.conditions[:, None] == names))
    return LabelledMatrix(
        np.vstack(parts),
        columns=pd.Index(names, dtype=object),
        runs=np.repeat(np.arange(len(runs)), lengths),
        parts=tuple(RunFile(len(part), run.name) for part, run in zip(parts, runs, strict=True)),
    )
