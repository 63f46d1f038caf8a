"""Keep BLAS to one thread while we run our own, however many jobs share the process."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

# OpenBLAS's threads spin for about 0.1 s after a product, on the cores that the blocks need.
WORTH_BLAS_THREADS_FLOPS = 6e9
BELOW_BLAS_THREADS_FLOPS = 1e6
FEW_ITEMS = 4

_lock = Lock()
_limit = ExitStack()
_holders = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _keeper() -> ThreadPoolExecutor:
    """threadpoolctl lets only the thread that set a limit restore it, and the first holder need
    not be the last. So this thread does both."""
    return ThreadPoolExecutor(1, "fracdask-blas")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keeper.cache_clear)


def _limited() -> Any:
    return _controller().limit(limits=1, user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Every thread that computes must enter this, because MKL and OpenMP limit each on its own."""
    with _process_limited(), _limited():
        yield


@contextmanager
def _process_limited() -> Iterator[None]:
    """OpenBLAS has one limit for the process, so only the last holder to leave restores it."""
    global _holders
    with _lock:
        if not _holders:
            kept = ExitStack()
            _keeper().submit(lambda: kept.enter_context(_limited())).result()
            _limit.callback(lambda: _keeper().submit(kept.close).result())
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def threads_for_factoring(rows: int, columns: int) -> AbstractContextManager[None]:
    short = min(rows, columns)
    flops = 4 * rows * columns * short + 10 * short**3
    middling = BELOW_BLAS_THREADS_FLOPS < flops < WORTH_BLAS_THREADS_FLOPS
    return one_blas_thread() if middling else nullcontext()


def map_on_cores(call: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Factorisations scale badly inside BLAS, so run them side by side if they fill its cores."""
    cores = max(
        (pool["num_threads"] for pool in _controller().select(user_api="blas").info()), default=1
    )
    # With a few items, BLAS would have left most of many cores idle anyway.
    if cores < 2 or len(items) < min(cores, FEW_ITEMS):
        return [call(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(cores) as pool:
        return list(pool.map(one_blas_thread()(call), items))
