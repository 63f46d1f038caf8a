"""A sheet of an Excel workbook, as text for the one text reader."""

import csv
import datetime
import io
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from fracdask.errors import InputError, a_few
from fracdask.extras import require
from fracdask.files.unpacking import open_zip, unpacked_size

LARGEST_UNPACKED = 2**30
MOST_ROWS, MOST_CELLS = 2**20, 2**25


@contextmanager
def workbook(file: IO[bytes], where: object) -> Iterator[Any]:
    """Formulas give the values that were saved with them. Nothing is run, and no link followed."""
    if unpacked_size(open_zip(file, where)) > LARGEST_UNPACKED:
        raise _too_large(where, f"unpacks to over {LARGEST_UNPACKED // 2**30} GiB")
    load = require("openpyxl", "excel").load_workbook
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and other trimmings
        with closing(load(file, read_only=True, data_only=True, keep_links=False)) as book:
            yield book


def _too_large(where: object, reason: str) -> InputError:
    return InputError(f"{where} {reason}, which is the limit for Excel. Save the table as CSV.")


def only_sheet(book: Any, where: object, remedy: str) -> str:
    """Of those that are not empty."""
    used = [sheet.title for sheet in book.worksheets if any(map(any, _rows(sheet, where)))]
    if not used:
        raise InputError(f"{where} is empty.")
    if len(used) > 1:
        raise InputError(f"{where} has several sheets ({a_few(used, 10)}). {remedy}.")
    return str(used[0])


@contextmanager
def sheet_as_text(book: Any, name: str, where: object) -> Iterator[tuple[IO[bytes], str]]:
    """A file with tabs, and what to call it."""
    if name not in (names := [sheet.title for sheet in book.worksheets]):
        raise InputError(f"{where} has no sheet {name!r}. It has {a_few(names, 10)}.")
    with tempfile.TemporaryFile() as ragged, tempfile.TemporaryFile() as padded:
        text, lengths = io.TextIOWrapper(ragged, "utf-8", newline=""), []
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        for row in _rows(book[name], where):
            writer.writerow(row or [" "])
            lengths.append(len(row) or 1)
        text.detach().seek(0)
        # One tab more, so that even a single column is split at nothing else.
        width = max(lengths, default=0) + 1
        for line, length in zip(ragged, lengths, strict=True):
            padded.write(line[:-1] + b"\t" * (width - length) + b"\n")
        yield padded, f"{where} (sheet {name!r})"


def _rows(sheet: Any, where: object) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs declare them wrongly
    width = 0
    for count, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        if count > MOST_ROWS or count * max(width, len(row)) > MOST_CELLS:
            raise _too_large(where, f"spans over {MOST_ROWS:,} rows or {MOST_CELLS:,} cells")
        yield cells


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return " ".join(cell.splitlines()).strip()
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)
