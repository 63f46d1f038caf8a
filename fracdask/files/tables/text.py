"""Read a text table in pieces, with its numbers as numbers."""

import csv
import errno
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import FracdaskError, InputError, NotFoundError, PassingError
from fracdask.extras import require
from fracdask.files.tables.cells import TEXT, as_numbers, looks_numeric
from fracdask.files.tables.layout import MISSING, Layout, find_layout, opening_lines, split
from fracdask.files.tables.lines import LONGEST_LINE, lines_of, too_long
from fracdask.labels.names import may_be_id

OPENING_LINES = 60
CELLS_AT_ONCE = 500_000
ABSENT_LABELS = ["", "NA", "n/a", "N/A", "NaN", "nan"]
# Leading zeros, or more digits than a float keeps.
NOT_A_QUANTITY = re.compile(r"0\d+|\d{16,}")
PARQUET_ENDINGS = (".parquet", ".pq")


class Sheet(NamedTuple):
    """Some rows of a table. Columns are known by their position."""

    names: list[str] | None
    numeric: np.ndarray  # positions, ascending
    numbers: np.ndarray  # (rows, numeric)
    text: dict[int, np.ndarray]


class Wanted(NamedTuple):
    """What a reader needs of a table."""

    columns: Collection[str] | None = None  # no other column may make it fail
    # Levels, or True for all columns. They stay text where two spellings would be one number.
    spelled: Collection[str] | bool = ()
    text: Collection[str] = ()  # these stay text in any case


class TextAmongNumbersError(InputError):
    def __init__(self, message: str, column: Any = None) -> None:
        super().__init__(message)
        self.column = column


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        yield
    except FracdaskError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV in UTF-8.") from None
    except (OSError, ValueError, EOFError, zlib.error, csv.Error) as error:
        if getattr(error, "errno", None) == errno.ESTALE:
            raise PassingError(f"{path} does not answer ({error}). Run again.") from None
        raise InputError(
            f"{path} cannot be read: {str(error).strip().rstrip('.')}. If it is truncated or "
            "damaged, copy or save it again."
        ) from None


def _opened(file: IO[bytes], where: str) -> tuple[Layout, Iterator[list[str]]]:
    text = lines_of(file, where)
    opening = opening_lines(text, OPENING_LINES)
    layout = find_layout(opening, PurePath(where))
    return layout, _rows(chain(opening[layout.skipped :], text), layout, where)


def header_of(file: IO[bytes], where: str) -> list[str]:
    return _opened(file, where)[0].header or []


def sheets(file: IO[bytes], where: str, as_text: Collection[str] = ()) -> Iterator[Sheet]:
    """The first piece settles which columns are numbers."""
    layout, rows = _opened(file, where)
    names, numeric, count = layout.header, None, 0
    while piece := list(islice(rows, max(OPENING_LINES, CELLS_AT_ONCE // layout.width))):
        cells = np.array(piece, TEXT)
        if numeric is None:
            numeric, others = _classify(cells, names, as_text)
        numbers, wrong = as_numbers(cells[:, numeric], where)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            name = names[numeric[column]] if names else int(numeric[column])
            raise TextAmongNumbersError(
                f"{where}: column {name!r} has {cells[row, numeric[column]]!r} in row "
                f"{count + row} (counting from 0), among numbers. Correct it or, if the column "
                "describes the targets, list it in `annotations`.",
                name,
            )
        labels = {i: np.strings.strip(cells[:, i]).astype(object) for i in others}
        yield Sheet(names, numeric, numbers, labels)
        count += len(piece)
    if not count:
        raise InputError(f"{where} has a header but no rows.")


def _records(lines: Iterator[str], separator: str, where: str) -> Iterator[list[str]]:
    """Quotes let one row run over any number of lines."""
    length = 0

    def counted(line: str) -> str:
        nonlocal length
        length += len(line)
        if length > LONGEST_LINE:
            raise too_long(where)
        return line

    for row in csv.reader(map(counted, lines), delimiter=separator, skipinitialspace=True):
        length = 0
        yield row


def _rows(lines: Iterator[str], layout: Layout, where: str) -> Iterator[list[str]]:
    rows = _records(lines, layout.separator, where)
    if layout.separator == " ":
        rows = (split(line, " ") for line in lines)
    for number, row in enumerate(rows, layout.skipped + 1):
        if not any(map(str.strip, row)):
            continue
        if len(row) < layout.width or any(row[layout.width :]):
            raise InputError(
                f"{where}: line {number} has {len(row)} cells, where the others have "
                f"{layout.width}. Correct that line or, if the file is truncated, copy it again."
            )
        yield row[: layout.width]


def _classify(
    cells: np.ndarray, names: list[str] | None, as_text: Collection[str]
) -> tuple[np.ndarray, list[int]]:
    """A column is numeric if most of its opening cells are, so that a typing error is noticed."""
    numeric: list[int] = []
    text: list[int] = []
    for position, opening in enumerate(cells[:OPENING_LINES].T.tolist()):
        name = None if names is None else names[position]
        if not name and not (cells[:, position] != "").any():
            continue  # spreadsheets leave empty columns around a table
        labels = name is not None and (
            name in as_text
            or (name == "" and not numeric)
            or (may_be_id(name) and any(map(NOT_A_QUANTITY.fullmatch, opening)))
        )
        given = (cell.strip() for cell in opening if cell.strip().lower() not in MISSING)
        votes = [looks_numeric(cell) for cell in islice(given, 9)]
        (text if labels or 2 * sum(votes) < len(votes) else numeric).append(position)
    return np.array(numeric, int), text


def joined_text(pieces: list[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    return {position: np.concatenate([p[position] for p in pieces]) for position in pieces[0]}


def typed(cells: np.ndarray) -> np.ndarray:
    """Plain numbers become numbers. But 007 stays text, as 1.10 beside 1.1 does."""
    with suppress(ValueError, OverflowError):
        if ((whole := cells.astype(np.int64)).astype(str) == cells).all():
            return whole
    with suppress(ValueError):
        if any("." in cell for cell in cells[:OPENING_LINES]):
            numbers = np.where(cells == "", "nan", cells).astype(np.float64)
            return cells if _merges_spellings(cells, numbers) else numbers
    return cells


def _merges_spellings(cells: np.ndarray, numbers: np.ndarray) -> bool:
    """4.0 is only another way to write 4."""
    given = ~np.isnan(numbers)
    spellings = {re.sub(r"[.,]0*$", "", cell) for cell in set(cells[given])}
    return len(spellings) > len(set(numbers[given]))


def _levels(cells: np.ndarray, where: str) -> np.ndarray:
    with suppress(InputError):
        numbers, wrong = as_numbers(cells.astype(TEXT)[:, None], where)
        if not wrong.any() and not _merges_spellings(cells, numbers[:, 0]):
            return numbers[:, 0]
    return cells


def read_table(path: Path, wanted: Wanted) -> pd.DataFrame:
    """A first column without a name becomes the index."""
    if path.suffix.lower() in PARQUET_ENDINGS:
        with reading(path), open(path, "rb") as file:
            return require("pyarrow.parquet", "parquet").ParquetFile(file).read().to_pandas()
    with reading(path), open(path, "rb") as file:
        header = header_of(file, str(path))
    spelled = set(header) if wanted.spelled is True else set(wanted.spelled or ())
    pieces = _read_needed(path, header, wanted.columns, {*spelled, *wanted.text})
    names, numeric = pieces[0].names, pieces[0].numeric
    columns: dict[int, Any] = dict(
        zip(numeric, np.concatenate([p.numbers for p in pieces]).T, strict=True)
    )
    for position, cells in joined_text([piece.text for piece in pieces]).items():
        name = None if names is None else names[position]
        if name not in wanted.text:
            cells = _levels(cells, str(path)) if name and name in spelled else typed(cells)
        absent = cells.dtype == object and np.isin(cells, ABSENT_LABELS)
        columns[position] = np.where(absent, np.array(None), cells) if np.any(absent) else cells
    table = pd.DataFrame(dict(sorted(columns.items())))
    if names is None:
        return table.set_axis(pd.RangeIndex(table.shape[1]), axis=1)
    table = table.set_axis([names[position] for position in table.columns], axis=1)
    if table.columns[0] == "":
        return table.iloc[:, 1:].set_axis(pd.Index(table.iloc[:, 0].to_numpy()))
    return table


def _read_needed(
    path: Path, header: list[str], needed: Collection[str] | None, as_text: set[str]
) -> list[Sheet]:
    try:
        return _read_pieces(path, as_text)
    except InputError:
        if needed is None:
            raise
    # The other columns were tried first because they may settle what a comma means.
    return _read_pieces(path, as_text | (set(header) - set(needed)))


def _read_pieces(path: Path, as_text: set[str]) -> list[Sheet]:
    try:
        with reading(path), open(path, "rb") as file:
            return list(sheets(file, str(path), as_text))
    except TextAmongNumbersError as error:
        if not may_be_id(error.column):
            raise
        return _read_pieces(path, as_text | {error.column})
