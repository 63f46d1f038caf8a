"""Copy arrays to and from the GPU.

One thread cannot keep the bus busy, least of all into fresh pages. So a large array goes in pieces,
each through the pinned buffer and the stream of one of several threads.
"""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Lock, local
from typing import Any

import cupy
import cupyx
import numpy as np

PIECE_BYTES = BUFFER_BYTES = 2**22
MOST_THREADS = 16

_own = local()
_resident: dict[tuple[int, np.dtype], Any] = {}
_sending = Lock()


@cache
def _threads() -> ThreadPoolExecutor:
    def prepare() -> None:
        _own.stream = cupy.cuda.Stream(non_blocking=True)
        _own.buffer = cupyx.empty_pinned(BUFFER_BYTES, np.uint8)

    return ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS), "fracdask-copy", prepare)


def _pieces(host: np.ndarray, device: Any) -> list[tuple[np.ndarray, Any]]:
    """Matching parts that fit the buffer. Those on the GPU are contiguous."""
    row_bytes = device.nbytes // len(device)
    if row_bytes > PIECE_BYTES:
        return [piece for row in range(len(host)) for piece in _pieces(host[row], device[row])]
    step = PIECE_BYTES // row_bytes
    return [(host[at : at + step], device[at : at + step]) for at in range(0, len(host), step)]


def _copy(to_gpu: bool, piece: tuple[np.ndarray, Any]) -> None:
    host, device = piece
    pinned = np.ndarray(device.shape, device.dtype, _own.buffer)
    if to_gpu:
        np.copyto(pinned, host, "unsafe")
        device.set(pinned, _own.stream)
        _own.stream.synchronize()
    else:
        device.get(_own.stream, out=pinned)
        np.copyto(host, pinned, "unsafe")


def _copy_all(to_gpu: bool, host: np.ndarray, device: Any) -> None:
    # The pool may have handed out memory that this thread's earlier kernels still use.
    cupy.cuda.get_current_stream().synchronize()
    list(_threads().map(partial(_copy, to_gpu), _pieces(host, device)))


def upload(host: np.ndarray) -> Any:
    dtype = host.dtype.newbyteorder("=")
    if host.nbytes <= PIECE_BYTES // 4:
        return cupy.asarray(np.array(host, dtype), blocking=True)
    if host.ndim == 2 and host.strides[0] < host.strides[1]:
        return upload(host.T).T
    device = cupy.empty(host.shape, dtype)
    _copy_all(True, host, device)
    return device


def download(device: Any, host: np.ndarray | None = None) -> np.ndarray:
    if host is None and device.ndim == 2 and not device.flags.c_contiguous:
        return download(cupy.ascontiguousarray(device.T)).T
    host = np.empty(device.shape, device.dtype) if host is None else host
    if device.nbytes <= PIECE_BYTES // 4:
        host[...] = device.get()
    else:
        _copy_all(False, host, cupy.ascontiguousarray(device))
    return host


def resident(host: np.ndarray, dtype: np.dtype) -> Any:
    key = id(host), dtype
    with _sending:
        if key not in _resident:
            same = _resident.get((id(host), host.dtype))
            copy = (upload(host) if same is None else same).astype(dtype, copy=False)
            cupy.cuda.get_current_stream().synchronize()  # other streams will read it
            _resident[key] = copy
            weakref.finalize(host, _resident.pop, key, None)
        return _resident[key]
