"""Find each of the design's rows in the targets, and leave out those that are not to be used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.rows import DESIGN, Rows
from fracdask.errors import InputError
from fracdask.files.patterns import RunFile
from fracdask.labels.joins import shared_rows
from fracdask.labels.keys import Labels
from fracdask.labels.rule import NAME_THE_KEY, POSITION, Pairing, Sides, pair, refuse_doubt
from fracdask.numerics.arrays import Array

TARGETS = "the targets"
DOUBT_REMEDY = (
    "If it labels the samples, name it with `sample_id`. If it is to be fitted, name the real key "
    "with `sample_id`, or pair the rows by position with sample_id=False."
)
INNER = ' To use only the samples that both have, give join="inner".'


class TargetRows(NamedTuple):
    labels: Labels
    parts: Sequence[RunFile]  # the items of a list, or the whole
    skip: int
    sizes: str  # for messages
    hint: str

    @property
    def lengths(self) -> list[int]:
        """Of the runs. Files that each hold one sample, as SPM's do, are one run together."""
        each = [part.samples for part in self.parts]
        return [len(each)] if max(each) == 1 else each

    @property
    def items(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def skipped(self) -> Array:
        return _first_of_each(self.items, self.skip)


class Partners(NamedTuple):
    pairing: Pairing
    samples: Array  # the targets' sample for each of the design's rows, or -1
    left_out: dict[str, Array]  # the targets' samples that no row has


def find_partners(rows: Rows, targets: TargetRows, join: str) -> Partners:
    """`rows` learns its key, and which of its rows are left out."""
    if targets.skip >= min(targets.lengths):
        raise InputError(
            f"skip={targets.skip} leaves nothing of a run with {min(targets.lengths)} samples."
        )
    hint = targets.hint + (INNER if join == "exact" else "")
    sides = Sides(DESIGN, TARGETS, remedy=NAME_THE_KEY + hint)
    ours, theirs = _rows_to_pair(rows, targets, join, sides)
    pairing = _pair(rows.among(ours), targets.labels.among(theirs), targets, join, sides)
    if pairing.name == POSITION:
        lacked = targets.skip * (len(theirs) < targets.labels.size)
        rows.check_runs(
            TARGETS, [RunFile(samples - lacked, name) for samples, name in targets.parts]
        )
        rows.check_order(targets.parts, targets.labels)
    rows.learn(pairing.key_columns[0])
    samples = np.full(rows.labels.size, -1)
    samples[ours] = theirs if pairing.order is None else theirs[pairing.order]
    rows.leave_out("design_only", np.flatnonzero(samples < 0))
    if not targets.skip and len(theirs) == targets.labels.size:
        return Partners(pairing, samples, {})
    rows.leave_out("skipped", np.flatnonzero(np.isin(samples, _skipped(rows, targets, samples))))
    spare = np.delete(np.arange(targets.labels.size), theirs)
    is_skipped = np.isin(spare, targets.skipped)
    return Partners(
        pairing, samples, {"skipped": spare[is_skipped], "targets_only": spare[~is_skipped]}
    )


def _rows_to_pair(rows: Rows, targets: TargetRows, join: str, sides: Sides) -> tuple[Array, Array]:
    """Under an exact join, either side may lack the samples that are left out anyway."""
    ours, theirs = np.arange(rows.labels.size), np.arange(targets.labels.size)
    may_differ = (rows.left_out or targets.skip) and len(ours) != len(theirs)
    if not (join == "inner" or may_differ):
        return ours, theirs
    shared, wanted = (
        shared_rows(rows.labels, targets.labels, sides),
        np.delete(theirs, targets.skipped),
    )
    if shared is None and rows.tr and targets.skip and len(wanted) == len(ours):
        raise InputError(
            "Onsets count from a run's start, so `volumes` must count the skipped ones too."
        )
    if shared is None:
        return ours, wanted if len(wanted) == len(ours) else theirs
    is_exact = np.isin(rows.kept, shared[0]).all() and np.isin(wanted, shared[1]).all()
    return shared if join == "inner" or is_exact else (ours, theirs)


def _pair(rows: Rows, own: Labels, targets: TargetRows, join: str, sides: Sides) -> Pairing:
    design = rows.labels
    pairing = pair(design, own, sides)
    if pairing.order is None and own.size != design.size:
        unlabelled = ' join="inner" needs labels on both sides, which `sample_id` can name.'
        raise InputError(
            f"The design has {design.size} samples, but the targets ({targets.sizes}) have "
            f"{own.size}. Give both the same samples.{unlabelled * (join == 'inner')}{targets.hint}"
        )
    if design.sample_id is not False and own.sample_id is not False:
        refuse_doubt(design, pairing, 0, DESIGN, DOUBT_REMEDY)
        if design.sample_id is None or pairing.name == POSITION:
            refuse_doubt(own, pairing, 1, TARGETS, DOUBT_REMEDY)
        rows.check_companions(own, TARGETS, pairing.order)
    return pairing


def _skipped(rows: Rows, targets: TargetRows, samples: Array) -> Array:
    """One file may hold several runs, which only the design knows."""
    runs = rows.known_runs
    if runs is None or len(targets.lengths) > 1 or not targets.skip:
        return targets.skipped
    if (samples >= 0).sum() < targets.labels.size:
        if len(np.unique(runs)) == 1:
            return targets.skipped
        raise InputError(
            "With one file of several runs, `skip` needs a row of the design for every sample, to "
            "know where each run starts. Add those rows, or give a file for each run."
        )
    run_of = np.empty(targets.labels.size, int)
    run_of[samples[samples >= 0]] = runs[samples >= 0]
    return _first_of_each(run_of, targets.skip)


def _first_of_each(runs: Array, count: int) -> Array:
    if not count:
        return runs[:0]
    return np.flatnonzero(pd.Series(runs).groupby(runs).cumcount() < count)
