"""Find the separator, the header and the first row of data in the opening lines of a text table."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from fracdask.errors import InputError

# In order of trust: a tab or semicolon is seldom part of a value, but a comma or space often is.
SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "-", ".", "?"]
)
NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?|inf(inity)?)", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    header: list[str] | None
    width: int
    skipped: int  # lines above the first row of data
    # Of a format with a column for each sample: how many others come first, and which has the IDs.
    described: int = 0
    key: int = 0


def _split(line: str, separator: str) -> list[str]:
    text = line.strip() if separator == " " else line.rstrip("\r\n")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _width(line: str, separator: str) -> int:
    """By the wrong separator, a line of a wide table is one cell that is too long to be read."""
    try:
        return len(_split(line, separator)) if separator in line else 1
    except csv.Error:
        return 1


def find_layout(lines: Sequence[str], path: PurePath) -> Layout:
    numbered = [
        (number, line)
        for number, line in enumerate(lines)
        if line.strip('\t;|, "\r\n') and not re.match(r"sep=.\s*$", line)
    ]
    if not numbered:
        raise InputError(f"{path} is empty.")
    separator, width = _separator([line for _, line in numbered], path)
    rows = [(number, _split(line, separator)) for number, line in numbered]
    used = max(_filled(cells) for _, cells in rows)
    while len(rows) > 1 and _is_title(rows[0][1], rows[1][1], width, used):
        rows.pop(0)
    number, first = rows[0]
    below = [cells for _, cells in rows[1:]]
    if len(first) == width - 1 and not any(any(cells[len(first) :]) for cells in below):
        width -= 1  # each row but the header ends in a separator
    quoted = [lines[number].count('"') for number, _ in rows[:2]]
    if _is_header(first, width) or _is_header_of_ids(first, below, quoted):
        # R leaves out the name of the column that holds the row names.
        return Layout(separator, [""] * (width - len(first)) + first[:width], width, number + 1)
    return Layout(separator, None, width, number)


def _separator(lines: list[str], path: PurePath) -> tuple[str, int]:
    """The first separator that splits most lines, past any titles, into equally many cells."""
    for separator in SEPARATORS:
        widths = [_width(line, separator) for line in lines]
        width, count = Counter(reversed(widths[len(widths) // 2 :])).most_common(1)[0]
        if width == 1 or count < len(widths) // 4:
            continue
        spaces_in_text = separator == " " and not NUMBER.fullmatch(_split(lines[-1], " ")[-1])
        if spaces_in_text and path.suffix.lower() in (".csv", ".tsv"):
            continue
        one_name = separator == "," and (widths[0], width) == (1, 2)
        if one_name and all(NUMBER.fullmatch(line.strip()) for line in lines[1:]):
            break  # one column, with decimal commas
        return separator, width
    return ";", 1


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING


def _is_title(cells: list[str], following: list[str], width: int, used: int) -> bool:
    if cells[0].startswith("#") and len(cells) != width:
        return True
    if all(map(_is_value, cells)) and len(cells) >= width - 1:
        return False
    heads_values = any(NUMBER.fullmatch(cell) for cell in following)
    if width == 1:
        return not heads_values and cells[0].startswith("#")
    if len(cells) < width - 1 or any(cells[width:]):
        return True
    only_first_cell = bool(cells[0]) and _filled(cells) == 1
    return only_first_cell and used > 1 and not (heads_values and width == 2)


def _is_header(cells: list[str], width: int) -> bool:
    if len(cells) < width or not all(map(_is_value, cells)):
        return True
    # pandas names the columns of a bare matrix 0, 1, 2, ... and leaves its index unnamed.
    counted = cells[1:] if not cells[0] else cells
    return counted == [str(i) for i in range(len(counted))] and (len(counted) > 2 or not cells[0])


def _is_header_of_ids(cells: list[str], below: list[list[str]], quoted: list[int]) -> bool:
    """Numbers in the first row, where its form shows that it is not one of the others."""
    names = cells if cells[0] else cells[1:]
    if not below or not names or not all(map(NUMBER.fullmatch, names)):
        return False
    if not all(map(str.isdecimal, names)):  # such as times, over rows with names
        return not cells[0] and not any(_is_value(row[0]) for row in below)
    over_row_labels = not cells[0] and all(row[0] for row in below)
    in_quotes = quoted[0] >= 2 * len(names) > quoted[1]
    columns = list(zip(*below, strict=False))[len(cells) - len(names) :]
    over_fractions = (
        len(names) > 2
        and len(set(names)) >= 0.75 * len(names)
        and all(2 * sum(map(_has_fraction, column)) > len(column) for column in columns)
    )
    return over_row_labels or in_quotes or over_fractions


def _has_fraction(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not cell.lstrip("-−").isdecimal()
