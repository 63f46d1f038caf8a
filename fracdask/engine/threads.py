"""Run work on Dask's threaded scheduler in this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event, Lock

from fracdask.engine.protocols import Report, Work
from fracdask.numerics.blas import one_blas_thread


def core_count() -> int:
    """The threads that Dask would use: its `num_workers` setting, or this process's cores."""
    import dask.config
    from dask.system import CPU_COUNT

    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@dataclass(frozen=True)
class ThreadRunner:
    threads: int

    def run(self, work: Work, items: Sequence[int], receive: Callable[[Report], None]) -> None:
        """Each thread is one task that draws items as it needs them, so the graph stays tiny."""
        stop, lock, queue = Event(), Lock(), iter(items)

        def draw() -> Iterator[int]:
            while not stop.is_set():
                with lock:
                    item = next(queue, None)
                if item is None:
                    return
                yield item

        def lane() -> None:
            for report in work.process(draw(), {}, stop):
                with lock:
                    receive(report)

        if len(items) == 1:
            return lane()  # BLAS spreads a lone block over the cores

        from dask.threaded import get

        limited = one_blas_thread()(lane)
        graph = {f"fracdask-{i}": (limited,) for i in range(min(self.threads, len(items)))}
        with one_blas_thread(), ThreadPoolExecutor(len(graph), "fracdask") as pool:
            try:
                get(graph, list(graph), pool=pool)
            finally:
                stop.set()
