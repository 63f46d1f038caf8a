"""Simulated fMRI studies with known responses, and the single-trial method written out slowly."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from oracle import project_out
from scipy import optimize, stats
from scipy.linalg import block_diag


class Study(NamedTuple):
    events: list
    runs: list  # (volume, voxel)
    truth: np.ndarray  # (voxel, trial); the second half of the voxels is silent


def shapes_at(tr, peaks):
    times = np.arange(0, 30, tr)[:, None] * 5 / np.asarray(peaks)
    return stats.gamma.pdf(times, 6) - stats.gamma.pdf(times, 16) / 6


def trial_matrix(events, volumes, tr, shape):
    matrix = np.zeros((volumes, len(events)))
    for trial, onset in enumerate(np.sort(events.onset)):
        first = round(onset / tr)
        matrix[first : first + len(shape), trial] = shape[: volumes - first] / shape.max()
    return matrix


def simulated(rng, voxels=200, lengths=(90, 100, 95, 90), trials=16, tr=2.0, noise=1.0):
    shapes, own = shapes_at(tr, [4, 5.5, 7]), rng.integers(3, size=voxels)
    tuning = (1 + rng.normal(size=(voxels, 12))) * (np.arange(voxels) < voxels / 2)[:, None]
    loadings, events, runs, truth = rng.normal(size=(3, voxels)), [], [], []
    for volumes in lengths:
        onsets = tr * (2 + 4 * np.arange(trials) + rng.integers(2, size=trials))
        conditions = rng.integers(12, size=trials)
        events.append(pd.DataFrame({"onset": onsets, "duration": 2.0, "trial_type": conditions}))
        truth.append(tuning[:, conditions])
        matrices = np.array([trial_matrix(events[-1], volumes, tr, shape) for shape in shapes.T])
        signal = np.einsum("vti,vi->tv", matrices[own], truth[-1])
        shared = rng.normal(size=(volumes, 3)) @ loadings
        drift = np.linspace(0, 1, volumes)[:, None] * rng.normal(size=voxels)
        runs.append(100 + signal + drift + noise * (0.6 * shared + rng.normal(size=signal.shape)))
    return Study(events, runs, np.hstack(truth))


class Literal:
    """One voxel at a time, with the dense design of all runs and a loop over pairs of trials."""

    def __init__(self, study, tr, shapes, nuisance=None):
        self.study, self.lengths = study, [len(run) for run in study.runs]
        both = list(zip(study.events, self.lengths, strict=True))
        self.matrices = [
            block_diag(*(trial_matrix(events, n, tr, shape) for events, n in both))
            for shape in shapes.T
        ]
        drifts = [
            np.vander(np.linspace(-1, 1, n), int(n * tr / 120 + 0.5) + 1) for n in self.lengths
        ]
        self.confounds = np.hstack([block_diag(*drifts), *([] if nuisance is None else [nuisance])])
        self.trials = pd.concat(
            [own.sort_values("onset").assign(run=k) for k, own in enumerate(study.events)]
        )
        self.days = self.trials.get("session", 0 * self.trials.run).to_numpy()

    def disagreement(self, least_squares, candidate):
        grouped = pd.Series(least_squares).groupby(self.days)
        mean, deviation = (grouped.transform(name).to_numpy() for name in ("mean", "std"))
        left_out, others = (least_squares - mean) / deviation, (candidate - mean) / deviation
        run, condition = self.trials.run.to_numpy(), self.trials.trial_type.to_numpy()
        return sum(
            np.sum((others[(condition == condition[i]) & (run != run[i])] - left_out[i]) ** 2)
            for i in range(len(run))
        )

    def prepared(self, voxel, components):
        """Its shape, and that design and its series without the confounds and the components."""
        y = np.concatenate([run[:, voxel] for run in self.study.runs]).astype(float)
        errors = [
            np.sum(project_out(np.hstack([own, self.confounds]), y) ** 2) for own in self.matrices
        ]
        by_run = block_diag(*np.split(components.T, np.cumsum(self.lengths)[:-1]))
        confounds, shape = np.hstack([self.confounds, by_run]), int(np.argmin(errors))
        return (
            shape,
            project_out(confounds, self.matrices[shape]),
            project_out(confounds, y),
            y.mean(),
        )

    def least_squares(self, voxel, components):
        return np.linalg.lstsq(*self.prepared(voxel, components)[1:3])[0]

    def fitted(self, voxel, components, fractions):
        shape, matrix, y, mean = self.prepared(voxel, components)

        def ridge(alpha):
            return np.linalg.solve(
                matrix.T @ matrix + alpha * np.eye(matrix.shape[1]), matrix.T @ y
            )

        def at(fraction):
            length = fraction * np.linalg.norm(ridge(0))
            return ridge(
                optimize.brentq(lambda alpha: np.linalg.norm(ridge(alpha)) - length, 0, 1e6)
            )

        candidates = [at(fraction) for fraction in fractions]
        disagreement = [self.disagreement(ridge(0), own) for own in candidates]
        best = candidates[np.argmin(disagreement)]
        line = np.polyfit(best, ridge(0), 1)
        return {
            "hrf": shape,
            "disagreement": disagreement,
            "best_fraction": fractions[np.argmin(disagreement)],
            "r2": 1 - np.sum((y - matrix @ best) ** 2) / (y @ y),
            "beta": 100 / mean * (best if line[0] < 0 else np.polyval(line, best)),
        }
