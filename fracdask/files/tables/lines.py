"""The lines and rows of a text table, perhaps compressed. None may grow without end."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression

from fracdask.errors import InputError
from fracdask.files.tables.layout import SEPARATORS, Layout

LONGEST_LINE = 2**26


def _too_long(where: str) -> InputError:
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
            raise _too_long(self.where)
        buffer[: len(data)] = data
        return len(data)


def lines_of(file: IO[bytes], where: str) -> Iterator[str]:
    """From the start. Each is looked at as it comes, so that huge cells are refused at once."""
    file.seek(0)
    unpacked = compr[infer_compression(where)](file, mode="rb")
    limit = csv.field_size_limit()
    for line in io.TextIOWrapper(io.BufferedReader(_ShortLines(unpacked, where)), "utf-8-sig"):
        if "\0" in line:  # pandas would end the cell there
            raise csv.Error("it has zero bytes, which UTF-8 text does not")
        for start in range(0, len(line) - limit, limit):
            if all(line.find(mark, start, start + limit) < 0 for mark in SEPARATORS):
                raise csv.Error(f"it has a cell of {limit:,} characters or more")
        yield line


def full_rows(lines: Iterator[str], layout: Layout, where: str) -> Iterator[str]:
    """The text of each row that is not blank. pandas would pad a short one without a word."""
    separator, width = layout.separator, layout.width
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    for number, line in enumerate(lines, layout.skipped + 1):
        if not line.lstrip(separator + ' \t\n"') and line.count('"') % 2 == 0:
            continue
        if _evident_width(line, separator) == width:
            yield line
            continue
        rest = _bounded(chain([line], lines), where)
        cells = next(csv.reader(rest, delimiter=separator, skipinitialspace=True))
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{where}: line {number} has {len(cells)} cells, where the others have {width}. "
                "Correct that line or, if the file is truncated, copy it again."
            )
        row = io.StringIO()
        csv.writer(row, delimiter=separator, quoting=csv.QUOTE_ALL).writerow(cells[:width])
        yield row.getvalue()


def _evident_width(line: str, separator: str) -> int | None:
    """None if quotes hide a separator or the end of the line."""
    parts = line.split('"')
    if len(parts) % 2 == 0 or separator in "".join(parts[1::2]):
        return None
    return len(line.split()) if separator == " " else line.count(separator) + 1


def _bounded(lines: Iterator[str], where: str) -> Iterator[str]:
    """Quotes let one row run over any number of lines."""
    length = 0
    for line in lines:
        length += len(line)
        if length > LONGEST_LINE:
            raise _too_long(where)
        yield line
