"""`fit_trials` against GLMsingle, which must be importable: https://github.com/cvnlab/GLMsingle."""

import contextlib
import importlib.util
import io
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
import pandas as pd
import psutil
from harness import best_time, peak_bytes, print_row
from scipy import stats
from scipy.signal import lfilter

import fracdask

HAXBY = Path(__file__).parents[3] / "shared/data/haxby"
SHAPES = 40


class Plan(NamedTuple):
    runs: int
    volumes: int
    trials: int
    repeats: int
    tr: float
    duration: float
    sources: int  # of shared noise
    memory: float  # of each voxel's own noise
    noise: float
    widths: tuple[float, float]  # of the responses, as the shapes of gamma densities


USUAL = Plan(8, 220, 440, 4, 1.0, 2.0, 4, 0.0, 1.3, (6, 6))
# This one was chosen after the library of shapes was fixed.
OTHER = Plan(9, 210, 324, 3, 1.5, 2.5, 6, 0.25, 1.4, (4.5, 11))
WHOLE_BRAIN = Plan(12, 226, 750, 3, 4 / 3, 3.0, 4, 0.2, 1.3, (6, 6))


class Simulation:
    """Half of the voxels respond, with shapes that peak after 4 to 7.5 seconds."""

    def __init__(self, plan: Plan, voxels: int, seed: int) -> None:
        rng = self.rng = np.random.default_rng(seed)
        self.plan, self.voxels, self.events = plan, voxels, []
        conditions = rng.permutation(np.arange(plan.trials) // plan.repeats)
        for own in np.array_split(conditions, plan.runs):
            step = (plan.volumes - 14) // len(own)
            slots = np.sort(rng.choice((plan.volumes - 14) // step, len(own), replace=False))
            table = {"onset": (2 + slots * step) * plan.tr, "duration": plan.duration}
            self.events.append(pd.DataFrame(table | {"trial_type": own}))
        self.tuning = 1 + rng.standard_normal((conditions.max() + 1, voxels // 2), "f4")
        self.truth = self.tuning[conditions].T
        self.loadings = 0.5 * rng.standard_normal((plan.sources, voxels), "f4")
        self.shapes = list(
            zip(rng.uniform(4, 7.5, SHAPES), rng.uniform(*plan.widths, SHAPES), strict=True)
        )

    def run(self, number: int) -> Any:
        """(volume, voxel)."""
        plan, rng, events = self.plan, self.rng, self.events[number]
        values = rng.standard_normal((plan.volumes, self.voxels), "f4") * np.float32(plan.noise)
        for volume in range(1, plan.volumes if plan.memory else 0):
            values[volume] += plan.memory * values[volume - 1]
        shared = lfilter(
            [0.7], [1, -0.7], rng.standard_normal((plan.volumes, plan.sources)), axis=0
        )
        values += shared.astype("f4") @ self.loadings + 100
        since = np.arange(plan.volumes)[:, None] * plan.tr - events.onset.to_numpy()
        for first, (peak, width) in enumerate(self.shapes):
            rise, fall = stats.gamma(width, scale=peak / (width - 1)), stats.gamma(11 + peak)
            matrix = rise.cdf(since) - rise.cdf(since - plan.duration)
            matrix -= (fall.cdf(since) - fall.cdf(since - plan.duration)) / 6
            own = slice(first, self.voxels // 2, SHAPES)
            values[:, own] += (matrix / matrix.max()).astype("f4") @ self.tuning[
                events.trial_type, own
            ]
        return values


def glmsingle(events: list[Any], runs: list[Any], tr: float) -> Any:
    """Its final betas (voxel, trial), with its figures and files off."""
    from glmsingle.glmsingle import GLM_single

    names, designs = pd.Index(pd.concat(events).trial_type.unique()), []
    for table, run in zip(events, runs, strict=True):
        designs.append(np.zeros((len(run), len(names))))
        designs[-1][(table.onset / tr).round().astype(int), names.get_indexer(table.trial_type)] = 1
    model = GLM_single({"wantfileoutputs": [0] * 4, "wantmemoryoutputs": [0, 0, 0, 1]})
    data, quiet = [np.ascontiguousarray(run.T, "f4") for run in runs], io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        found = model.fit(designs, data, events[0].duration[0], tr)
    return found["typed"]["betasmd"].reshape(runs[0].shape[1], -1)


def closeness(first: Any, second: Any) -> float:
    return float(np.median(stats.pearsonr(first, second, axis=1)[0]))


def compare(plan: Plan, voxels: int, seed: int, goal: float | None) -> None:
    study, theirs = Simulation(plan, voxels, seed), []
    arguments = study.events, [study.run(number) for number in range(plan.runs)]
    peer = best_time(lambda: theirs.append(glmsingle(*arguments, plan.tr)), 1)
    betas = fracdask.fit_trials(*arguments, tr=plan.tr).beta.values, theirs[0]
    ours, others = (closeness(own[: voxels // 2], study.truth) for own in betas)
    assert ours > others - 0.005, (ours, others)
    work = "`fit_trials`, {} runs × {} volumes × {} trials".format(*plan) + f" × {voxels:,}"
    seconds = best_time(lambda: fracdask.fit_trials(*arguments, tr=plan.tr), 1)
    print_row(f"{work} (truth: {ours:.3f} against {others:.3f})", "GLMsingle", seconds, peer, goal)


def haxby() -> None:
    from glmsingle.hrf.gethrf import getcanonicalhrflibrary

    inside = nibabel.load(HAXBY / "mask.nii.gz").get_fdata() > 0
    runs = [
        nibabel.load(path).get_fdata()[inside].T for path in sorted(HAXBY.glob("runs/*.nii.gz"))
    ]
    events = [pd.read_csv(path, sep="\t") for path in sorted(HAXBY.glob("runs/*_events.tsv"))]
    ours = fracdask.fit_trials(events, runs, tr=2.5, hrf=getcanonicalhrflibrary(22.5, 2.5).T)
    agreement = closeness(ours.beta, glmsingle(events, runs, 2.5))
    print(f"| Haxby, with GLMsingle's shapes | Median correlation of the betas: {agreement:.4f} |")
    assert agreement > 0.99


def _on_small_workers(folder: Path, out: str) -> None:
    started, files = time.perf_counter(), (folder / "run*.tsv", folder / "run*.nii")
    with fracdask.local_cluster(2, memory="2GB") as client:
        result = fracdask.fit_trials(*files, tr=WHOLE_BRAIN.tr, out=folder / out, progress=False)
        peak, seconds = max(client.run(peak_bytes).values()), time.perf_counter() - started
    reused = "{reused_blocks} of {blocks} blocks reused".format_map(result.encoding)
    print(
        f"| `fit_trials`, 700,000 voxels, {out} | {seconds:.0f} s, {reused}, {peak / 1e9:.2f} GB |"
    )


def whole_brain() -> None:
    """It needs 12 GB of disk."""
    study = Simulation(WHOLE_BRAIN, 700_000, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, events in enumerate(study.events):
            volumes = (100 * study.run(number)).astype("i2").reshape(-1, 70, 100, 100).T
            nibabel.Nifti1Image(volumes, np.eye(4)).to_filename(folder / f"run{number}.nii")
            events.to_csv(folder / f"run{number}.tsv", sep="\t", index=False)
        _on_small_workers(folder, "whole")
        start = multiprocessing.get_context("spawn").Process
        (job := start(target=_on_small_workers, args=(folder, "resumed"))).start()
        while job.is_alive() and not (folder / "resumed/_fracdask/receipts/3/20").exists():
            time.sleep(0.2)
        for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(True)]:
            os.kill(process.pid, signal.SIGKILL)
        job.join()
        _on_small_workers(folder, "resumed")
        betas = (fracdask.open_result(folder / out).beta[::997] for out in ("whole", "resumed"))
        np.testing.assert_array_equal(*betas)


def run() -> None:
    if importlib.util.find_spec("glmsingle") is None:
        print("| GLMsingle is not installed, so its rows are skipped |")
    else:
        haxby()
        compare(OTHER, 4000, 27, None)
        compare(USUAL, 20_000, 0, 20)
    whole_brain()
