"""Each run's trials under each response shape. No run's design meets another's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths, dense, ratio
from fracdask.numerics.centre import remove
from fracdask.numerics.factor.decomposition import decompose

CUTOFF = 1e-9  # a direction with less than this share of its columns' length is only rounding


@dataclass(frozen=True)
class Run:
    first: int  # its first row of the targets
    confounds: Array  # (k, volume): orthonormal rows for the mean, the drift and the nuisance
    designs: Array  # (shape, volume, trial), less the confounds
    on_off: Array  # (volume,): one regressor for all its trials, less the confounds
    seen: Array  # (event,): which of its events are those trials

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.on_off))


def orthonormal_rows(columns: Array) -> Array:
    lengths = column_lengths(columns)
    scaled = columns[:, lengths > 0] / lengths[lengths > 0]
    left = decompose(scaled, np.ones(scaled.shape[1]), CUTOFF, gram=False).left
    assert left is not None
    return np.ascontiguousarray(left.T)


class Detrended(NamedTuple):
    values: Array  # (volume, t), less each run's confounds; 0 unless `is_live`
    mean: Array
    squares: Array  # (run, t)
    is_finite: Array
    is_live: Array


def detrended(
    targets: Any, runs: tuple[Run, ...], precision: float, dtype: str, work: Workspace
) -> Detrended:
    values, count = work("detrended", targets.shape, dtype), targets.shape[1]
    mean, squares = np.zeros(count), np.empty((len(runs), count))
    np.copyto(values, dense(targets), casting="unsafe")
    with np.errstate(invalid="ignore", over="ignore"):
        for number, run in enumerate(runs):
            own, confounds = values[run.rows], run.confounds.astype(dtype)
            origin = own[0].copy()
            own -= origin  # or a large mean would cost digits
            along = confounds @ own
            mean += (run.confounds.sum(axis=1) @ along + len(own) * origin.astype(float)) / len(
                values
            )
            squares[number] = remove(own, confounds.T, along, own, work)
        total = squares.sum(axis=0)
        is_finite = np.isfinite(total)
        is_live = is_finite & (total > len(values) * (2 * max(precision, 1e-13) * mean) ** 2)
    values[:, ~is_live], squares[:, ~is_live] = 0, 0
    return Detrended(values, mean, squares, is_finite, is_live)


class Solver(NamedTuple):
    """One run's singular value decomposition under one shape."""

    basis: Array  # (m, volume)
    values: Array  # (m,)
    to_trials: Array  # (trial, m)

    @classmethod
    def of(cls, design: Array, removed: Array) -> "Solver":
        """`removed` (k, volume) are orthonormal rows that are projected out first."""
        left, values, right = np.linalg.svd(design - removed.T @ (removed @ design), False)
        kept = values > CUTOFF * values[0]
        return cls(left.T[kept], values[kept], right[kept].T / values[kept])

    def narrowed(self, dtype: str) -> "Solver":
        return Solver._make(np.ascontiguousarray(part, dtype) for part in self)


@dataclass(frozen=True)
class Library:
    """Finds each voxel's shape."""

    runs: tuple[Run, ...]
    removed: Array  # (k, volume), orthonormal within each run
    dtype: str

    @cached_property
    def _bases(self) -> list[Array]:
        """For each run, (shape, trial, volume) of orthonormal rows."""
        bases = []
        for run in self.runs:
            removed = self.removed[:, run.rows]
            columns = np.linalg.qr(run.designs - removed.T @ (removed @ run.designs))[0]
            bases.append(np.ascontiguousarray(columns.swapaxes(1, 2), self.dtype))
        return bases

    def best(self, values: Array, work: Workspace) -> Array:
        shapes = len(self.runs[0].designs)
        explained = np.zeros((shapes, values.shape[1]))
        for run, bases in zip(self.runs, self._bases, strict=True) if shapes > 1 else ():
            for shape, basis in enumerate(bases):
                coordinates = work.product("shape", basis, values[run.rows])
                explained[shape] += np.einsum("mt,mt->t", coordinates, coordinates)
        return explained.argmax(axis=0)


def on_off_r2(found: Detrended, runs: tuple[Run, ...]) -> Array:
    regressor = np.concatenate([run.on_off for run in runs])
    along = (regressor / np.linalg.norm(regressor)).astype(found.values.dtype) @ found.values
    return ratio(along.astype(float) ** 2, found.squares.sum(axis=0), found.is_live)
