"""Memory and time at ten million targets, a second worker, S3 latency, and very many blocks.

It needs Linux, 30 GB of disk, and MinIO on the PATH.
"""

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import zarr
from harness import alone, best_time, peak_bytes, print_row, regression

import fracdask

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from servers import Minio, proxy, s3_options


def repeated(path: Any, chunk: Any, chunks: int, **options: Any) -> None:
    """A store whose chunks are all the same, which is quick to make and no quicker to fit."""
    samples, width = chunk.shape
    array = zarr.create_array(
        path, shape=(samples, width * chunks), chunks=chunk.shape, dtype=chunk.dtype, **options
    )
    array[:, :width] = chunk
    for index in range(1, chunks):
        if isinstance(path, Path):
            shutil.copy(path / "c/0/0", path / f"c/0/{index}")
        else:
            array[:, index * width : (index + 1) * width] = chunk


def timed(job: Any, out: Path, repeats: int = 3) -> float:
    return best_time(
        partial(job, out=out, progress=False), repeats, partial(shutil.rmtree, out, True)
    )


def ten_million(folder: Path) -> None:
    design, chunk = regression(200, 20, 20_000, "float32")
    fracdask.fit_cv(design, chunk)  # compiles the kernels, if this is their first use
    seconds = {}
    for millions in (1, 10):
        source = folder / f"{millions}.zarr"
        repeated(source, chunk, 50 * millions)
        with fracdask.local_cluster(2, memory="1GB") as client:
            plan = fracdask.dry_run(fracdask.fit_cv, design, source, out=folder / "plan")
            seconds[millions] = timed(partial(fracdask.fit_cv, design, source), folder / "out")
            peak = max(client.run(peak_bytes).values())
        peaks = f"{peak / 1e6:.0f} MB; the plan says {plan.peak_memory / 1e6:.0f} MB"
        print(f"| {millions} million targets: a worker peaks at {peaks} |")
    work = "`fit_cv`, 200 × 20 × 10 million, two workers of 1 GB"
    print_row(work, "10 × the time at 1 million", seconds[10], 10 * seconds[1], 1 / 1.15)


def _scores_of(source: Path, design: Any) -> tuple[float, int, int]:
    """The seconds, and the peak memory of the driver and of a worker."""
    with fracdask.local_cluster(2, memory="1GB") as client:
        job = partial(fracdask.fit_cv, design, source, fractions=[0.5, 1], keep="scores")
        seconds = timed(job, source.with_suffix(".out"), 1)
        return seconds, peak_bytes(), max(client.run(peak_bytes).values())


def hundred_million(folder: Path) -> None:
    design, chunk = regression(50, 5, 100_000, "float32")
    fracdask.fit_cv(design, chunk, fractions=[0.5, 1])
    found = {}
    for millions in (10, 100):
        repeated(folder / f"{millions}.zarr", chunk, 10 * millions)
        found[millions] = alone(_scores_of, folder / f"{millions}.zarr", design)
    seconds, driver, worker = found[100]
    work = "`fit_cv`, 50 × 5 × 100 million, scores at two fractions, two workers of 1 GB"
    peaks = f"the driver peaks at {driver / 1e6:.0f} MB and a worker at {worker / 1e6:.0f}"
    print_row(
        f"{work} ({peaks})", "10 × the time at 10 million", seconds, 10 * found[10][0], 1 / 1.15
    )


def pin_to(core: int) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {core})


def second_worker(folder: Path) -> None:
    design, chunk = regression(1000, 500, 2000, "float32")
    repeated(folder / "y.zarr", chunk, 150, compressors=None)
    job, seconds = partial(fracdask.fit_cv, design, folder / "y.zarr", cv=10), {}
    for workers in (1, 2):
        with fracdask.local_cluster(workers) as client:
            seconds["free", workers] = timed(job, folder / "out", repeats=2)
            # Left free, a lone worker does its reading and writing on the other core.
            for worker, core in zip(
                client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False
            ):
                client.run(pin_to, core, workers=[worker])
            seconds["pinned", workers] = timed(job, folder / "out", repeats=2)
    for kind in ("free", "pinned"):
        work = f"`fit_cv`, 10 folds, 1,000 × 500 × 300,000, two workers, {kind}"
        print_row(work, f"one worker, {kind}", seconds[kind, 2], seconds[kind, 1], 1.8)


def latency(folder: Path) -> None:
    design, chunk = regression(1000, 500, 2000, "float32")
    with Minio(folder / "s3") as server, fracdask.local_cluster(2):
        repeated("s3://lab/y.zarr", chunk, 150, storage_options=server.options)
        names = iter(range(100))

        def job(port: int) -> None:
            run = {"out": f"s3://lab/{next(names)}", "storage_options": s3_options(port)}
            fracdask.fit_cv(design, "s3://lab/y.zarr", cv=10, progress=False, **run)

        direct = best_time(partial(job, server.port), 2)
        with proxy(server.port, delay=0.05) as slow:
            delayed = best_time(partial(job, slow.server_port), 2)
    work = "`fit_cv`, 10 folds, 1,000 × 500 × 300,000, S3 to S3, 50 ms added"
    print_row(work, "no delay and no proxy", delayed, direct, 1 / 1.3)


def many_blocks(folder: Path) -> None:
    design, chunk = regression(20, 2, 100_000, "float32")
    zarr.create_array(folder / "y.zarr", data=chunk, chunks=(20, 1))
    with (
        fracdask.local_cluster(2) as client,
        mock.patch("fracdask.engine.plan._preferred_width", return_value=1),
    ):
        process, started, busy = psutil.Process(), time.perf_counter(), time.process_time()
        before = process.memory_info().rss
        result = fracdask.fit(
            design,
            folder / "y.zarr",
            fractions=np.ones(1),
            keep="scores",
            out=folder / "out",
            progress=False,
        )
        print(
            f"| {result.encoding['blocks']:,} blocks in {time.perf_counter() - started:.0f} s: "
            f"{client.cluster.scheduler.n_tasks:,} tasks; driver and scheduler together used "
            f"{time.process_time() - busy:.0f} s of processor time and grew by "
            f"{(process.memory_info().rss - before) / 1e6:.0f} MB |"
        )


def run() -> None:
    for measure in (ten_million, hundred_million, second_worker, latency, many_blocks):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
