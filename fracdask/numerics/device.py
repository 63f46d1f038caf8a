"""Where this thread's arrays lie: in the host's memory, or on a GPU.

The kernels are written once, in NumPy's names, which CuPy's arrays answer to as well. All of these
functions do nothing on the host.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# How many times more than the host a GPU takes on at once, or 0 for the host.
_gpu_scale: ContextVar[int] = ContextVar("gpu_scale", default=0)


@contextmanager
def using_gpu(scale: int) -> Iterator[None]:
    token = _gpu_scale.set(scale)
    try:
        yield
    finally:
        _gpu_scale.reset(token)


def gpu_scale() -> int:
    return _gpu_scale.get()


def at_once(count: int) -> int:
    """What suits the host's caches would leave a GPU idle."""
    return count * max(gpu_scale(), 1)


def xp() -> Any:
    """The library that makes new arrays."""
    return import_module("cupy") if gpu_scale() else np


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def placed(array: Any, dtype: DTypeLike | None = None) -> Any:
    if gpu_scale() and not is_on_gpu(array):
        array = _gpu("copies").upload(np.asarray(array))
    return array if dtype is None else array.astype(dtype, copy=False)


def resident(array: Any, dtype: DTypeLike | None = None) -> Any:
    """As `placed`, for one that never changes. It stays on the GPU as long as it lives."""
    if gpu_scale() and not is_on_gpu(array):
        return _gpu("copies").resident(array, np.dtype(dtype or array.dtype))
    return placed(array, dtype)


def on_host(array: Any) -> Any:
    return _gpu("copies").download(array) if is_on_gpu(array) else array


def run(loop: Callable[..., Any], *arguments: Any) -> Any:
    """A compiled loop or, for arrays on a GPU, its namesake in `gpu/loops.py`."""
    if any(map(is_on_gpu, arguments)):
        loop = getattr(_gpu("loops"), loop.__name__.lstrip("_"))
    return loop(*arguments)


def _gpu(module: str) -> Any:
    return import_module(f"fracdask.numerics.gpu.{module}")
