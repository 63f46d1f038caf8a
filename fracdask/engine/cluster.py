"""Run work on a `distributed` client, whose workers may come, die and be replaced."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import Event, Lock
from time import monotonic, sleep
from typing import Any, NamedTuple
from uuid import uuid4

import dask.config
from distributed import Client, Future, KilledWorker, worker_client

from fracdask.engine.protocols import Report, Shipped, Work
from fracdask.errors import ClusterError
from fracdask.numerics.blas import one_blas_thread

logger = logging.getLogger("fracdask")

# A task is a batch of blocks: long enough to hide its start, short enough to lose little.
BATCH_SECONDS = 8
FIRST_BATCH = 3
POLL_SECONDS = 1
WAITING_NOTICE_SECONDS = 5
STOP_SECONDS = 60
# Dask gives up on a task after its worker has died four times. We then try this often more.
RESUBMISSIONS = 3


@dataclass
class _Activity:
    """One run, as one worker process sees it."""

    stop: Event = field(default_factory=Event)
    running: int = 0


_activities: dict[str, _Activity] = {}
_activities_lock = Lock()


def _activity(run: str, change: int = 0) -> _Activity:
    with _activities_lock:
        activity = _activities.setdefault(run, _Activity())
        activity.running += change
        return activity


def _stop(run: str) -> int:
    activity = _activity(run)
    activity.stop.set()
    return activity.running


def _load(loader: Callable[[], Work]) -> Work:
    return loader()


def _process(
    work: Work, run: str, items: list[int], shipped: Shipped
) -> tuple[list[Report], float]:
    started, stop = monotonic(), _activity(run, +1).stop
    try:
        with one_blas_thread():
            wanted = (item for item in items if not stop.is_set())
            return list(work.process(wanted, shipped, stop)), monotonic() - started
    finally:
        _activity(run, -1)


class _Batch(NamedTuple):
    items: list[int]
    worker: str
    inputs: Shipped  # keeps their futures alive


@dataclass(frozen=True)
class ClusterRunner:
    client: Client
    inside_task: bool = False

    def run(self, work: Work, items: Sequence[int], receive: Callable[[Report], None]) -> None:
        # A task gives up its worker's thread while it waits, since the work may need that thread.
        with worker_client() if self.inside_task else nullcontext():
            self._run(work, items, receive)

    def _run(self, work: Work, items: Sequence[int], receive: Callable[[Report], None]) -> None:
        dispatch = _Dispatch(self.client, work, items)
        try:
            dispatch.drain(receive)
        except (CancelledError, OSError) as error:
            if self.client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ClusterError(
                "The Dask scheduler was lost, or cancelled the job. Run it again; with `out`, it "
                "goes on where it stopped."
            ) from error
        finally:
            dispatch.halt()


class _Dispatch:
    """Keeps every worker thread supplied, with only a task or two each known to the scheduler."""

    def __init__(self, client: Client, work: Work, items: Sequence[int]) -> None:
        self.client, self.work, self.run = client, work, uuid4().hex
        self.todo = deque(items)
        self.pending: dict[Future, _Batch] = {}
        self.done: SimpleQueue[Future] = SimpleQueue()
        self.deaths: Counter[int] = Counter()
        self.batch_limit = FIRST_BATCH
        self.root = self._submit_root()

    def _submit_quietly(self, *arguments: Any, **options: Any) -> Future:
        # Dask's advice on large graphs is to scatter, which does not survive a worker's death.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(*arguments, **options)

    def _submit_root(self) -> Future:
        # A task, not scattered data, so that Dask can rebuild it when its holders die.
        return self._submit_quietly(
            _load, self.work.for_workers(), key=f"fracdask-load-{uuid4().hex}"
        )

    def drain(self, receive: Callable[[Report], None]) -> None:
        threads: dict[str, int] = {}
        polled, last_seen, warned = -float("inf"), monotonic(), False
        while self.todo or self.pending:
            if monotonic() - polled >= POLL_SECONDS or not threads:
                threads, polled = self.client.nthreads(), monotonic()
            if threads:
                last_seen, warned = polled, False
            elif not warned and polled - last_seen > WAITING_NOTICE_SECONDS:
                logger.warning("The job is waiting for workers: the cluster has none.")
                warned = True
            self._supply(threads)
            with suppress(Empty):
                for report in self._finish(self.done.get(timeout=POLL_SECONDS / 4)):
                    receive(report)

    def _supply(self, threads: dict[str, int]) -> None:
        slots = sum(threads.values())
        load = Counter(batch.worker for batch in self.pending.values())
        # A backlog makes an adaptive cluster grow, but near the end it would leave workers idle.
        for per_thread in (1, 2):
            for worker, count in threads.items():
                while load[worker] < per_thread * count and self.todo:
                    if per_thread > 1 and len(self.todo) < 4 * slots * self.batch_limit:
                        return
                    # Batches shrink towards the end, so that the workers finish together.
                    share = math.ceil(len(self.todo) / (slots + 0.5))
                    self._submit(worker, min(self.batch_limit, share))
                    load[worker] += 1

    def _submit(self, worker: str, size: int) -> None:
        items = [self.todo.popleft()]
        inputs = {index: self._send(part) for index, part in self.work.shipment(items[0]).items()}
        if not inputs:
            items += [self.todo.popleft() for _ in range(size - 1)]
        shipped = {items[0]: inputs}
        future = self._submit_quietly(
            _process,
            self.root,
            self.run,
            items,
            shipped,
            key=f"fracdask-{uuid4().hex}",
            # Left alone, the scheduler prefers the one worker that already has the factors.
            workers=[worker],
            allow_other_workers=True,
        )
        self.pending[future] = _Batch(items, worker, shipped)
        future.add_done_callback(self.done.put)

    def _send(self, values: Any) -> Any:
        return self.client.compute(values) if hasattr(values, "compute") else values

    def _finish(self, future: Future) -> list[Report]:
        batch = self.pending.pop(future)
        try:
            reports, seconds = future.result()
        except KilledWorker:
            self.deaths.update(batch.items)
            if self.deaths[batch.items[0]] > RESUBMISSIONS:
                raise ClusterError(
                    f"Workers keep dying on block {batch.items[0]}, most often for lack of "
                    "memory. Give a smaller `memory` budget, or larger workers."
                ) from None
            if self.root.status == "error":
                self.root = self._submit_root()
            self.todo.extend(batch.items)
            return []
        self.batch_limit = max(1, int(BATCH_SECONDS * len(batch.items) / max(seconds, 1e-3)))
        return list(reports)

    def halt(self) -> None:
        """Cancelling does not stop a task that has begun, so tell those to stop, and wait."""
        if self.client.status != "running":
            return
        with suppress(OSError):
            self.client.cancel([*self.pending, self.root])
            deadline = monotonic() + STOP_SECONDS
            while self.pending and monotonic() < deadline:
                if not any(self.client.run(_stop, self.run, on_error="ignore").values()):
                    return
                sleep(0.05)
