"""Start a cluster for the length of a job."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Status

from fracdask.engine.threads import core_count
from fracdask.engine.workers import parse_memory
from fracdask.errors import ClusterError
from fracdask.extras import require

LOOPBACK_DASHBOARD = "127.0.0.1:0"
LEAN_WORKERS = {
    # The default makes malloc return every large array to the system, and fault it in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 96 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 30 * 2**20,
    # Otherwise each I/O thread's own heap keeps the chunks that it has freed.
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 2,
    # Dask's own diagnostics otherwise take a tenth of the cores that the workers share with them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "500ms",
}


@contextmanager
def local_cluster(
    workers: int | None = None, *, threads: int = 1, memory: str | float | None = None
) -> Iterator[Client]:
    """Start worker processes on this machine, listening on loopback only, and yield their client.

    Args:
        workers: The number of processes. By default, enough to use every core.
        threads: Of each process.
        memory: The limit of each process. By default, an equal share of the machine's.
    """
    with dask.config.set(LEAN_WORKERS):
        nanny_variables = list(dask.config.get("distributed.nanny.pre-spawn-environ"))
    nanny_variables += ["PYTHONHASHSEED", "__DASK_PARENT_PID"]
    before = {name: os.environ.get(name) for name in nanny_variables}
    try:
        with (
            dask.config.set(LEAN_WORKERS),
            LocalCluster(
                n_workers=max(1, core_count() // threads) if workers is None else workers,
                threads_per_worker=threads,
                memory_limit=parse_memory(memory) or "auto",
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address=LOOPBACK_DASHBOARD,
                worker_dashboard_address=LOOPBACK_DASHBOARD,
                preload=["fracdask.engine.worker_setup"],
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster) as client,
        ):
            yield client
    finally:
        # The nanny sets these in this process, where they would slow every later subprocess.
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def queue_cluster(kind: str, jobs: int, options: Mapping[str, Any]) -> Iterator[Client]:
    """Keep `jobs` batch jobs in a SLURM or PBS queue, replacing any that ends."""
    jobqueue = require("dask_jobqueue", "hpc")
    cluster_type = {"slurm": jobqueue.SLURMCluster, "pbs": jobqueue.PBSCluster}[kind]
    scheduler = {"dashboard_address": LOOPBACK_DASHBOARD, **options.get("scheduler_options", {})}
    try:
        cluster = cluster_type(**{"processes": 1, **options, "scheduler_options": scheduler})
    except (TypeError, ValueError, RuntimeError) as error:
        raise ClusterError(f"The {kind} cluster cannot start: {error}") from None

    async def submitted() -> None:
        await cluster

    with cluster, Client(cluster) as client:
        try:  # the adaptive loop would only log a refusal, and wait for ever
            cluster.worker_spec.update(cluster.new_worker_spec())
            cluster.sync(submitted)
        except (OSError, RuntimeError) as error:
            for job in cluster.workers.values():
                job.status = Status.failed  # or closing the cluster fails in its turn
            cause = " ".join(str(error.__cause__ or error).split())
            raise ClusterError(
                f"{kind} did not take the job ({cause}). Check the cluster's options."
            ) from None
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        yield client
