"""Stores chunked by sample, sparse targets, and a million cells."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import anndata
import numpy as np
import zarr
from harness import best_time, check_close, print_row, race, regression, shape_name
from scipy import sparse

import fracdask
from fracdask.files.zarr_store import WatchedStore

MEASURED_COMMAND = """
import re, sys, threading, time
from fracdask.cli.main import app

def own_memory():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

peak, job = 0, threading.Thread(target=app, args=[sys.argv[1:]])
job.start()
while job.is_alive():
    peak = max(peak, own_memory())
    time.sleep(0.01)
print(peak)
"""


def by_sample(folder: Path) -> None:
    for samples, regressors, targets in [(1000, 100, 250_000), (5000, 20, 50_000)]:
        design, values = regression(samples, regressors, targets, "float32")
        seconds, out = {}, folder / "out"
        for name, chunks in {"target": (samples, 10**6 // samples), "sample": (1, targets)}.items():
            zarr.create_array(folder / name, data=values, chunks=chunks, overwrite=True)
            run = {"out": out, "memory": values.nbytes // 4, "progress": False}
            job = partial(fracdask.fit_cv, design, folder / name, **run)
            seconds[name] = best_time(job, 3, partial(shutil.rmtree, out, True))
        with mock.patch.object(WatchedStore, "check_chunk") as reads:
            job(overwrite=True)
        route = fracdask.dry_run(fracdask.fit_cv, design, folder / "sample", **run).route
        work = f"`fit_cv`, {shape_name(samples, regressors, targets)}, chunked by sample"
        note = f"({route}, read {reads.call_count / samples:.2f} times, 4× the budget)"
        print_row(f"{work} {note}", "chunked by target", seconds["sample"], seconds["target"], 0.5)
        shutil.rmtree(out)


def sparse_targets() -> None:
    rng = np.random.default_rng(0)
    for operation, shape in [
        (fracdask.fit, (1000, 100, 50_000)),
        (fracdask.fit, (20_000, 30, 5000)),
        (fracdask.fit_cv, (1000, 100, 50_000)),
        (fracdask.fit_cv, (20_000, 30, 5000)),
    ]:
        design = rng.standard_normal(shape[:2], "float32")
        values = sparse.random_array(
            shape[::2], density=0.01, format="csr", dtype="float32", rng=rng
        )
        calls = [partial(operation, design, y) for y in (values, values.toarray())]
        check_close(*(call().intercept.values for call in calls), 1e-2)
        ours, dense = race(*calls)
        work = f"`{operation.__name__}`, {shape_name(*shape)}, CSR at 1%"
        print_row(work, "the same values, dense", ours, dense, 1)


def million_cells(folder: Path) -> None:
    rng, cells, genes, each = np.random.default_rng(0), 1_000_000, 20_000, 200
    np.save(folder / "design.npy", rng.standard_normal((cells, 200), "float32"))
    columns = rng.integers(0, genes // each, (cells, each), "int32") + np.arange(
        0, genes, genes // each, dtype="int32"
    )
    parts = (
        rng.standard_exponential(cells * each, "float32"),
        columns.ravel(),
        np.arange(cells + 1) * each,
    )
    anndata.AnnData(sparse.csr_matrix(parts, (cells, genes))).write_h5ad(folder / "cells.h5ad")
    for model in ([], ["--cv", "5"]):
        inputs = [folder / "design.npy", folder / "cells.h5ad"]
        arguments = [
            "fit",
            *inputs,
            "--out",
            folder / "out",
            "--overwrite",
            "--memory",
            "2GB",
            *model,
        ]
        lines = subprocess.check_output(
            [sys.executable, "-c", MEASURED_COMMAND, *arguments], text=True
        ).splitlines()
        work = f"`{' '.join(['fit', *model])}`, a million cells × 200 × 20,000 genes at 1%"
        print(f"| {work} | {lines[0]} Peak memory {int(lines[-1]) / 1e9:.2f} GB of 2 |")


def run() -> None:
    sparse_targets()
    for measure in (by_sample, million_cells):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
