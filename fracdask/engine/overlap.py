"""Read ahead and write behind, so that a core computes while its store is busy."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from time import monotonic
from typing import TypeVar

from fracdask.errors import PassingError

Result = TypeVar("Result")

OUTAGE_SECONDS = 1800
OUTAGE_POLL_SECONDS = 2


def overlapped(calls: Iterable[Callable[[], Result]], depth: int) -> Iterator[Result]:
    """The results of the calls in order, with up to `depth` more of them under way."""
    if not depth:
        yield from (call() for call in calls)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(depth, thread_name_prefix="fracdask-io") as pool:
        try:
            for call in calls:
                pending.append(pool.submit(call))
                if len(pending) > depth:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def patiently(call: Callable[[], Result], stop: Event) -> Result:
    """Repeat a call through an outage of its store, unless the run is stopped."""
    deadline = monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return call()
        except PassingError:
            if monotonic() > deadline or stop.wait(OUTAGE_POLL_SECONDS):
                raise
