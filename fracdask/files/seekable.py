"""Files that can be read anywhere, on servers whose own files cannot."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

BUFFER_BYTES = 2**20


class _Ranges(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], Any], size: Callable[[], int]) -> None:
        self.read_range, self.size, self.position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self.size()
        self.position = offset + (self.position if whence == os.SEEK_CUR else 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        data = self.read_range(self.position, self.position + len(buffer))
        memoryview(buffer)[: len(data)] = data
        self.position += len(data)
        return len(data)


def from_ranges(read: Callable[[int, int], Any], size: Callable[[], int]) -> IO[bytes]:
    return io.BufferedReader(_Ranges(read, size), BUFFER_BYTES)


@contextmanager
def from_stream(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The stream is fetched only as far as it is read, and what has passed is kept on disk."""
    with tempfile.TemporaryFile() as spool:

        def fetch(end: float = float("inf")) -> int:
            size = spool.seek(0, os.SEEK_END)
            while size < end and (data := stream.read(BUFFER_BYTES)):
                size += spool.write(data)
            return size

        def read(start: int, end: int) -> bytes:
            fetch(end)
            spool.seek(start)
            return spool.read(end - start)

        yield from_ranges(read, fetch)
