"""Start a cluster for the length of a job."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security, Status

from fracdask.docstrings import documented
from fracdask.engine import access
from fracdask.engine.threads import core_count
from fracdask.engine.workers import parse_memory
from fracdask.errors import ClusterError
from fracdask.extras import require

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
@documented
def local_cluster(
    workers: int | None = None,
    *,
    threads: int = 1,
    memory: str | float | None = None,
    dashboard: bool = False,
) -> Iterator[Client]:
    """Start worker processes on this machine, and yield their client.

    They listen on loopback only, and admit only the holder of the cluster's temporary keys.

    Parameters
    ----------
    workers : int, optional
        The number of processes. By default, enough to use every core.
    threads : int, default 1
        Of each process.
    memory : str or float, optional
        The limit of each process. By default, an equal share of the machine's.
    dashboard : bool, default False
        Serve Dask's dashboard, which every user of this machine can read.

    Returns
    -------
    distributed.Client
        As a context manager. It is the default client until the block ends.

    Examples
    --------
    >>> with fracdask.local_cluster(1):
    ...     fracdask.fit(X, Y).attrs["count_ok"]
    8
    """
    with dask.config.set(LEAN_WORKERS):
        nanny_variables = list(dask.config.get("distributed.nanny.pre-spawn-environ"))
    nanny_variables += ["PYTHONHASHSEED", "__DASK_PARENT_PID"]
    before = {name: os.environ.get(name) for name in nanny_variables}
    try:
        with (
            dask.config.set(LEAN_WORKERS | ({} if dashboard else access.NO_PAGES)),
            LocalCluster(
                n_workers=max(1, core_count() // threads) if workers is None else workers,
                threads_per_worker=threads,
                memory_limit=parse_memory(memory) or "auto",
                host="127.0.0.1",
                protocol="tls://",
                security=Security.temporary(),
                dashboard_address=access.LOOPBACK_HTTP,
                worker_dashboard_address=access.LOOPBACK_HTTP if dashboard else None,
                scheduler_kwargs={"dashboard": dashboard},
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
    on_interrupt = signal.getsignal(signal.SIGINT)
    jobqueue = require("dask_jobqueue", "hpc")
    signal.signal(signal.SIGINT, on_interrupt)  # that import makes Ctrl-C exit as a success
    cluster_type = {"slurm": jobqueue.SLURMCluster, "pbs": jobqueue.PBSCluster}[kind]
    with ExitStack() as stack:
        try:
            settings, guarded = _guarded(kind, options, stack)
            with dask.config.set(settings):
                cluster = stack.enter_context(cluster_type(**{"processes": 1, **guarded}))
        except (TypeError, ValueError, RuntimeError) as error:
            raise ClusterError(f"The {kind} cluster cannot start: {error}") from None
        client = stack.enter_context(Client(cluster))
        try:  # the adaptive loop would only log a refusal, and wait for ever
            cluster.sync(_submit_first_job, cluster)
        except (OSError, RuntimeError) as error:
            for job in cluster.workers.values():
                job.status = Status.failed  # or closing the cluster fails in its turn
            cause = " ".join(str(error.__cause__ or error).split())
            raise ClusterError(
                f"{kind} did not take the job ({cause}). Check the cluster's options."
            ) from None
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        yield client


async def _submit_first_job(cluster: Any) -> None:
    # `scale` has the event loop log the refusal that is raised here, with its traceback.
    loop_log = logging.getLogger("tornado.application")
    level = loop_log.level
    loop_log.setLevel(logging.CRITICAL)
    try:
        cluster.scale(jobs=1)
        await cluster
    finally:
        await asyncio.sleep(0)  # the loop's turn to log
        loop_log.setLevel(level)


def _guarded(
    kind: str, options: Mapping[str, Any], stack: ExitStack
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Dask's settings and dask-jobqueue's options: closed to others, unless the user opens them."""

    def option(name: str) -> Any:
        configured = dask.config.get(f"jobqueue.{options.get('config_name') or kind}.{name}", None)
        return configured if options.get(name) is None else options[name]

    scheduler = option("scheduler_options") or {}
    dashboard = scheduler.get("dashboard", bool(scheduler.get("dashboard_address")))
    scheduler = scheduler | {
        "dashboard": dashboard,
        "dashboard_address": scheduler.get("dashboard_address") or access.LOOPBACK_HTTP,
    }
    settings = {} if dashboard else dict(access.NO_PAGES)
    # The user's arguments come last, and so win. `extra` and `env_extra` are the older names.
    arguments = access.NO_PAGES_ARGUMENTS + (option("worker_extra_args") or option("extra") or [])
    prologue = option("job_script_prologue") or option("env_extra") or []
    prologue = access.NO_PAGES_PROLOGUE + prologue
    guarded = {**options, "scheduler_options": scheduler, "job_script_prologue": prologue}
    if _wants_temporary_keys({**options, **scheduler}):
        folder = option("shared_temp_directory") or os.curdir
        key_settings, key_arguments = access.temporary_keys(folder, stack)
        settings |= key_settings
        arguments += key_arguments
        guarded |= {"protocol": "tls://", "security": None}
    return settings, guarded | {"worker_extra_args": arguments}


def _wants_temporary_keys(options: Mapping[str, Any]) -> bool:
    security, protocol = options.get("security"), options.get("protocol")
    if security is not None and not isinstance(security, Security):
        if security is not True:
            raise ValueError(
                "`security` can only be true. For keys of your own, name them in Dask's "
                "configuration and give `protocol: tls://`. For none, give `protocol: tcp://`."
            )
        return True
    if protocol is None:
        return security is None
    has_keys = security is not None or dask.config.get("distributed.comm.tls.ca-file")
    return protocol.startswith("tls") and not has_keys
