"""Read a text table in pieces, with its numbers as numbers."""

import errno
import io
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from packaging.version import Version

from fracdask.errors import FracdaskError, InputError, NotFoundError, PassingError
from fracdask.files.patterns import starred
from fracdask.files.tables.cells import as_numbers, looks_numeric
from fracdask.files.tables.dialects import MOST_LEADING_LINES, unwrapped
from fracdask.files.tables.layout import MISSING, Layout, find_layout
from fracdask.files.tables.lines import full_rows, lines_of
from fracdask.labels.names import may_be_id, respelled

OPENING_LINES = 60
CELLS_AT_ONCE = 1_000_000
ABSENT_LABELS = ["", "NA", "n/a", "N/A", "NaN", "nan"]
# Leading zeros, or more digits than a float keeps.
NOT_A_QUANTITY = re.compile(r"0\d+|\d{16,}")
ABSENT_NUMBERS = [*MISSING, *map(str.upper, MISSING), "NaN"]


class Sheet(NamedTuple):
    """A table's cells. Columns are known by their position."""

    numeric: np.ndarray  # positions, ascending
    numbers: np.ndarray  # (rows, numeric)
    text: dict[int, np.ndarray]


# Before 3.1, pandas loses the last digits unless it is asked not to.
EVERY_DIGIT = {"float_precision": "round_trip"} if Version(pd.__version__) < Version("3.1") else {}


class Wanted(NamedTuple):
    """What a reader needs of a table."""

    columns: Collection[str] = ()
    # Levels, or True for all columns. They stay text where two spellings would be one number.
    spelled: Collection[str] | bool = ()
    text: Collection[str] = ()  # these stay text in any case
    others: bool = False  # whether, beside `columns`, another column may make it fail


class _TextAmongNumbersError(InputError):
    def __init__(self, message: str, column: Any) -> None:
        super().__init__(message)
        self.column = column


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        yield
    except (FracdaskError, MemoryError, Warning):
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV in UTF-8.") from None
    except Exception as error:  # each library has its own
        if getattr(error, "errno", None) == errno.ESTALE:
            raise PassingError(f"{path} does not answer ({error}). Run again.") from None
        raise InputError(
            f"{path} cannot be read: {str(error).strip().rstrip('.')}. Check that it is complete, "
            "or save it again."
        ) from error


def layout_of(file: IO[bytes], where: str) -> Layout:
    lines, layout = unwrapped(lines_of(file, where), where)
    if layout is not None:
        return layout
    blank, opening = 0, list(islice(lines, OPENING_LINES))
    while opening[:1] == ["\n"] and blank < MOST_LEADING_LINES:
        blank, opening = blank + 1, [*opening[1:], *islice(lines, 1)]
    layout = find_layout(opening, PurePath(where))
    return layout._replace(skipped=layout.skipped + blank)


def read_sheet(
    file: IO[bytes],
    where: str,
    layout: Layout,
    as_text: Collection[str],
    may_be_text: Callable[[Any], bool],
) -> Sheet:
    """A column that starts with numbers may prove to be text, as chromosomes 1 to 22 and X do."""
    while True:
        try:
            return _spooled(_pieces(file, where, layout, as_text))
        except _TextAmongNumbersError as error:
            if not may_be_text(error.column):
                raise
            as_text = {*as_text, error.column}


def _spooled(pieces: Iterator[Sheet]) -> Sheet:
    """Text cannot be read by target, so its numbers go once to a file that vanishes with us."""
    texts, rows = [], 0
    with tempfile.TemporaryFile() as spool:
        for piece in pieces:
            spool.write(piece.numbers.tobytes())
            texts.append(piece.text)
            rows += len(piece.numbers)
        spool.flush()
        shape = (rows, len(piece.numeric))
        numbers = np.memmap(spool, np.float64, "r", shape=shape) if shape[1] else np.empty(shape)
    text = {position: np.concatenate([own[position] for own in texts]) for position in piece.text}
    return piece._replace(numbers=np.asarray(numbers), text=text)


def _pieces(
    file: IO[bytes], where: str, layout: Layout, as_text: Collection[str]
) -> Iterator[Sheet]:
    """The first piece settles which columns are numbers."""
    lines = unwrapped(lines_of(file, where), where).lines
    rows = full_rows(islice(lines, layout.skipped, None), layout, where)
    names, count = layout.header, 0
    while piece := list(islice(rows, max(OPENING_LINES, CELLS_AT_ONCE // layout.width))):
        if not count:
            opening = _cells(piece[:OPENING_LINES], layout)
            has_blank_column = (opening == "").all(axis=0).any()
            cells = _cells(piece, layout) if has_blank_column else opening
            numeric, others = _classify(cells, layout, as_text)
        frame = _parsed(
            piece, layout, na_values=ABSENT_NUMBERS, converters=dict.fromkeys(others, str.strip)
        )
        values = frame.iloc[:, numeric]
        if all(dtype.kind in "biuf" for dtype in set(values.dtypes)):
            numbers = values.to_numpy(np.float64)
        else:  # decimal commas, say, or a typing error
            cells = _cells(piece, layout)[:, numeric]
            numbers, wrong = as_numbers(cells, where)
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                name = names[numeric[column]] if names else int(numeric[column])
                raise _TextAmongNumbersError(
                    f"{where}: column {name!r} has {cells[row, column]!r} in row {count + row} "
                    "(counting from 0), among numbers. Correct it or, if the column describes the "
                    "targets, list it in `annotations`.",
                    name,
                )
        if frame[others].isna().any(axis=None):  # pandas 3 applies `na_values` to text too
            frame = _parsed(piece, layout, usecols=others, dtype=object, na_filter=False)
            frame = frame.map(str.strip)
        yield Sheet(numeric, numbers, {i: frame[i].to_numpy(object, copy=True) for i in others})
        count += len(piece)
    if not count:
        raise InputError(f"{where} has a header but no rows.")


def _parsed(rows: list[str], layout: Layout, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO("".join(rows).encode()),
        sep=layout.separator,
        header=None,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        low_memory=False,
        **EVERY_DIGIT,
        **options,
    )


def _cells(rows: list[str], layout: Layout) -> np.ndarray:
    return _parsed(rows, layout, dtype=object, na_filter=False).to_numpy()


def _classify(
    cells: np.ndarray, layout: Layout, as_text: Collection[str]
) -> tuple[np.ndarray, list[int]]:
    """A column is numeric if most of its opening cells are, so that a typing error is noticed."""
    numeric: list[int] = []
    text: list[int] = []
    for position, opening in enumerate(cells[:OPENING_LINES].T.tolist()):
        name = None if layout.header is None else layout.header[position]
        if not name and not (cells[:, position] != "").any():
            continue  # spreadsheets leave empty columns around a table
        labels = name is not None and (
            name in as_text
            or position < layout.described
            or (name == "" and not numeric)
            or (may_be_id(name) and any(map(NOT_A_QUANTITY.fullmatch, opening)))
        )
        given = (cell.strip() for cell in opening if cell.strip().lower() not in MISSING)
        votes = [looks_numeric(cell) for cell in islice(given, 9)]
        is_text = not layout.described and 2 * sum(votes) < len(votes)
        (text if labels or is_text else numeric).append(position)
    return np.array(numeric, int), text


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
        numbers, wrong = as_numbers(cells[:, None], where)
        if not wrong.any() and not _merges_spellings(cells, numbers[:, 0]):
            return numbers[:, 0]
    return cells


def read_text(file: IO[bytes], where: str, wanted: Wanted) -> pd.DataFrame:
    """A first column without a name becomes the index."""
    layout = layout_of(file, where)
    header = layout.header or []
    if layout.described:
        return _by_sample(read_sheet(file, where, layout, (), may_be_id), header, layout.key)
    wanted = wanted._replace(columns=starred(wanted.columns, header))
    renamed = respelled(wanted.columns, header)

    def among(names: Collection[str]) -> set[str]:
        return {name for name in header if renamed.get(name, name) in names}

    spelled = set(header) if wanted.spelled is True else among(wanted.spelled or ())
    text = among(wanted.text)
    try:
        sheet = read_sheet(file, where, layout, spelled | text, may_be_id)
    except InputError:
        if wanted.others or not wanted.columns:
            raise
        # The other columns were tried first because they may settle what a comma means.
        unused = set(header) - among(wanted.columns)
        sheet = read_sheet(file, where, layout, spelled | text | unused, may_be_id)
    columns: dict[int, Any] = dict(zip(sheet.numeric, sheet.numbers.T, strict=True))
    for position, cells in sheet.text.items():
        name = header[position] if header else ""
        if name not in text:
            cells = _levels(cells, where) if name and name in spelled else typed(cells)
        if cells.dtype == object:
            cells = np.where(np.isin(cells, ABSENT_LABELS), np.array(None), cells)
        columns[position] = cells
    table = pd.DataFrame(dict(sorted(columns.items())))
    if not header:
        return table.set_axis(pd.RangeIndex(table.shape[1]), axis=1)
    table = table.set_axis([header[position] for position in table.columns], axis=1)
    if table.columns[0] == "":
        return table.iloc[:, 1:].set_axis(pd.Index(table.iloc[:, 0].to_numpy()))
    return table


def _by_sample(sheet: Sheet, header: list[str], key: int) -> pd.DataFrame:
    """Of a format that has a column for each sample."""
    samples = typed(np.array(header, object)[sheet.numeric])
    return pd.DataFrame(sheet.numbers.T, pd.Index(samples), pd.Index(sheet.text[key]))
