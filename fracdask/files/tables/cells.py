"""Tell a table's numbers from its text, and read the spellings that pandas does not."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError
from fracdask.files.tables.layout import MISSING, NUMBER
from fracdask.labels.calendars import DATE

GROUPED = r"[-+−]?[1-9]\d{0,2}(%s\d{3})+"
DECIMAL_COMMA = re.compile(rf"[^.,]*,[^.,]*|{GROUPED % '[.]'}(,\d+)?")
DECIMAL_POINT = re.compile(rf"[^.,]*[.][^.,]*|{GROUPED % ','}([.]\d+)?")
TRUTHS = {"true": "1", "false": "0"}


def looks_numeric(cell: str) -> bool:
    is_number = NUMBER.fullmatch(cell) and not DATE.fullmatch(cell)  # such as 31.01.2020
    return bool(is_number) or cell.lower() in TRUTHS


def as_numbers(cells: np.ndarray, where: Any) -> tuple[np.ndarray, np.ndarray]:
    """The cells (rows, columns) as floats, and which of them are not numbers."""
    # Spellings repeat, so each is looked at once.
    codes, spellings = pd.factorize(cells.ravel())
    plain = [_plain(spelling) for spelling in spellings]
    marks = _marks([text for text in plain if text is not None], where)
    values = [_number(text, marks) for text in plain]
    wrong = np.array([value is None for value in values], bool)[codes].reshape(cells.shape)
    return np.array(values, np.float64)[codes].reshape(cells.shape), wrong


def _plain(spelling: str) -> str | None:
    text = spelling.strip().lower()
    if text in MISSING:
        return "nan"
    return TRUTHS.get(text, text.replace("−", "-")) if looks_numeric(text) else None


def _marks(numbers: list[str], where: Any) -> dict[int, str | None]:
    """Decide whether a comma is the decimal mark or groups thousands."""
    # What fits neither form, such as a date, is text.
    example = next((text for text in numbers if "," in text and _is_marked(text)), None)
    if example is None:
        return {}
    marked = list(filter(_is_marked, numbers))
    as_comma = all(map(DECIMAL_COMMA.fullmatch, marked))
    as_point = all(map(DECIMAL_POINT.fullmatch, marked))
    if as_comma == as_point:
        raise InputError(
            f"{where} has numbers such as {example!r}, and its other numbers do not settle whether "
            "the comma is a decimal mark. Save it with decimal points and no thousands separators."
        )
    return {ord(","): None} if as_point else {ord("."): None, ord(","): "."}


def _is_marked(text: str) -> bool:
    return bool(DECIMAL_COMMA.fullmatch(text) or DECIMAL_POINT.fullmatch(text))


def _number(text: str | None, marks: dict[int, str | None]) -> float | None:
    if text is None or (marks and ("," in text or "." in text) and not _is_marked(text)):
        return None
    try:
        return float(text.translate(marks))
    except ValueError:
        return None
