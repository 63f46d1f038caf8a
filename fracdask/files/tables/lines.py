"""The lines of a text table, perhaps compressed, none of which may grow without end."""

import io
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression

from fracdask.errors import InputError

LONGEST_LINE = 2**26


def too_long(where: str) -> InputError:
    return InputError(
        f"{where} has a row of over {LONGEST_LINE // 2**20} MiB, which is the limit for a text "
        "table. Check that it is one, or save it with a row for each target, or as Zarr."
    )


class _ShortLines(io.RawIOBase):
    """Counts bytes as they pass, so that a long line is refused before it is put together."""

    def __init__(self, file: IO[bytes], where: str) -> None:
        self.file, self.where, self.unfinished = file, where, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.file.read(len(buffer))
        end = max(data.rfind(b"\n"), data.rfind(b"\r"))
        self.unfinished = self.unfinished + len(data) if end < 0 else len(data) - end - 1
        if self.unfinished > LONGEST_LINE:
            raise too_long(self.where)
        buffer[: len(data)] = data
        return len(data)


def lines_of(file: IO[bytes], where: str) -> IO[str]:
    unpacked = compr[infer_compression(where)](file, mode="rb")
    return io.TextIOWrapper(io.BufferedReader(_ShortLines(unpacked, where)), encoding="utf-8-sig")
