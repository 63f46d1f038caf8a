"""Find the workers that a job will run on, and what they have."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil

from fracdask.engine.plan import Resources
from fracdask.engine.protocols import Runner
from fracdask.engine.threads import ThreadRunner, core_count
from fracdask.errors import ClusterError, InputError, ResourceError
from fracdask.units import size

# Dask pauses a worker at 80% of its limit.
SHARE_OF_LIMIT = 0.75
# Assumed of workers that have not arrived, and whose cluster does not describe them.
UNSEEN_WORKER_BYTES = 2 * 10**9
CONNECT_SECONDS = 10


def parse_memory(memory: str | float | None) -> float | None:
    from dask.utils import parse_bytes

    if memory is None:
        return None
    try:
        count = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        count = 0
    if count <= 0:
        raise InputError(f'memory must be a size such as "2GB", not {memory!r}.')
    return count


def machine_memory() -> int:
    """The memory of this machine or, in a container or batch job, of that."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse what this process cannot hold."""
    if needed < 2**28:  # not worth asking the system
        return
    held = psutil.Process().memory_info().rss
    free = min(psutil.virtual_memory().available, machine_memory() - held)
    if needed > 0.9 * free:
        raise ResourceError(
            f"{what} would take {size(needed)}, but {size(free)} of memory is free. {remedy}."
        )


def hosting_worker() -> Any:
    """The Dask worker in one of whose tasks we are called, or None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """The client to use, or None for threads. Only a client that is opened here is closed."""
    worker = hosting_worker()
    # In a task, the default client is that of the cluster whose thread we are holding.
    if client is None and (worker is not None or "distributed" not in sys.modules):
        yield None
        return
    import distributed

    with ExitStack() as stack:
        if client is None:
            try:
                client = distributed.default_client()
            except ValueError:
                client = None
        elif worker is not None and client == worker.scheduler.address:
            client = distributed.get_client()  # which has the worker's keys
        elif not isinstance(client, distributed.Client):
            client = stack.enter_context(_connect(client))
        if client is not None and (client.status != "running" or client.asynchronous):
            raise ClusterError(
                "The Dask client is closed or asynchronous. Give an open, blocking one."
            )
        yield client


def _connect(address: Any) -> Any:
    from distributed import Client

    if not isinstance(address, str) and not hasattr(address, "scheduler_address"):
        raise InputError(f"client must be a Dask client or a scheduler's address, not {address!r}.")
    try:
        return Client(address, set_as_default=False, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address} ({error}). Check the address."
        ) from None
    except (TypeError, RuntimeError) as error:  # how Dask says that keys are missing or required
        raise ClusterError(
            f"The Dask scheduler at {address} cannot be used ({error}). Give a client that has "
            "its keys, or name them in Dask's configuration."
        ) from None


def resources_of(client: Any, memory: float | None) -> Resources:
    if client is None and (host := hosting_worker()) is not None:
        share = (host.memory_manager.memory_limit or machine_memory()) / host.state.nthreads
        return Resources(1, 1, memory or SHARE_OF_LIMIT * share)
    if client is None:
        return Resources(1, core_count(), memory or SHARE_OF_LIMIT * machine_memory())
    if isinstance(client, Resources):
        return client._replace(memory=memory or client.memory)
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
    threads = [worker["nthreads"] for worker in workers]
    limits = [worker["memory_limit"] or machine_memory() for worker in workers]
    if not workers:
        threads, limits = ([value] for value in _promised(client.cluster))
    budget = memory or SHARE_OF_LIMIT * min(limits)
    return Resources(len(workers), max(threads), budget, on_cluster=True)


def _promised(cluster: Any) -> tuple[int, float]:
    """The threads and memory of each worker that a cluster will start."""
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.worker_memory import parse_memory_limit

    options = (getattr(cluster, "new_spec", None) or {}).get("options", {})
    threads, limit = options.get("nthreads"), options.get("memory_limit", "auto")
    if isinstance(cluster, LocalCluster):
        threads = threads or CPU_COUNT
        limit = parse_memory_limit(limit, threads, logger=logging.getLogger("fracdask"))
        return threads, limit or machine_memory()
    if hasattr(cluster, "job_script"):
        # dask-jobqueue's script has settled its options, its configuration and its defaults.
        flags = dict(re.findall(r"--(nthreads|memory-limit)[ ='\"]+([\w.]+)", cluster.job_script()))
        threads, limit = flags.get("nthreads"), flags.get("memory-limit")
    return max(1, int(threads or 1)), _remote_limit(limit)


def _remote_limit(limit: Any) -> float:
    """None, "auto" and fractions stand for a share of a machine that we cannot see."""
    try:
        count = parse_memory(limit) or 0
    except InputError:
        count = 0
    return count if count > 1 else UNSEEN_WORKER_BYTES


def runner_for(client: Any, threads: int) -> Runner:
    if client is None:
        return ThreadRunner(threads)
    from fracdask.engine.cluster import ClusterRunner

    return ClusterRunner(client, inside_task=hosting_worker() is not None)
