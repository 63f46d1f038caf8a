"""Write local files so that they survive a power cut."""

import errno
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from uuid import uuid4

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import borrowed

PARTIAL = ".partial"
DIRECT_BYTES = 2**21

_spare_pages: list[Array] = []


def write_durably(path: Path, parts: Sequence[bytes | memoryview], exclusive: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path if exclusive else path.with_name(f"{path.name}.{uuid4().hex}{PARTIAL}")
    file = open(draft, "xb", buffering=0)  # noqa: SIM115 (another run's file must not be removed)
    try:
        with file:  # Windows cannot remove an open file, and NFS may fail only on closing
            for part in parts:
                with borrowed(np.frombuffer(part, np.uint8)) as data:
                    _write_all(file, data if file.tell() else _write_past_cache(file, data))
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def _write_all(file: FileIO, data: Array) -> None:
    while data.size:
        data = data[file.write(data.data) :]


def _write_past_cache(file: FileIO, data: Array) -> Array:
    """Write whole pages straight to the device, and return the rest.

    Filling the page cache costs as much processor time as the fit, and evicts the inputs.
    """
    if data.size < DIRECT_BYTES // 2 or not hasattr(os, "O_DIRECT"):
        return data
    import fcntl

    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        pages = _spare_pages.pop()
    except IndexError:
        pages = np.frombuffer(mmap.mmap(-1, DIRECT_BYTES), np.uint8)
    # Where the file system refuses, the ordinary write takes over and reports any real fault.
    with suppress(OSError):
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT)
        while count := min(DIRECT_BYTES, data.size - data.size % mmap.PAGESIZE):
            pages[:count] = data[:count]
            data = data[file.write(pages[:count].data) :]
    fcntl.fcntl(file, fcntl.F_SETFL, flags)
    _spare_pages.append(pages)
    return data


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
