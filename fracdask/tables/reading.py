"""Read a table from a text or Parquet file, with its numbers as numbers."""

import csv
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd

from fracdask.errors import FracdaskError, InputError, NotFoundError
from fracdask.extras import require
from fracdask.tables.layout import MISSING, NUMBER, Layout, find_layout

OPENING_LINES = 60
LARGEST_TEXT_BYTES = 4 * 2**30
SPELT_MISSING = sorted(
    {case(word) for word, case in product(MISSING, (str.lower, str.upper, str.title))} | {"NaN"}
)
GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+"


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
        raise InputError(
            f"{path} cannot be read: {str(error).strip()}. If it is truncated or damaged, copy "
            "or save it again."
        ) from None


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def why_not_numeric(column: pd.Series) -> str:
    cells = column.astype(str)
    row = int(np.argmax(~cells.str.fullmatch(NUMBER).fillna(True).astype(bool) & column.notna()))
    return f"{column.name!r} has {cells.iloc[row]!r} in row {row}, counting from 0"


def read_table(path: Path) -> pd.DataFrame:
    """A first column without a name becomes the index."""
    with reading(path):
        if path.suffix.lower() in (".parquet", ".pq"):
            require("pyarrow", "parquet")
            return pd.read_parquet(path)
        if path.stat().st_size > LARGEST_TEXT_BYTES:
            raise InputError(
                f"{path} is over the 4 GiB limit for text. Save it as Parquet or Zarr."
            )
        with fsspec.open(
            path, "rt", compression="infer", encoding="utf-8-sig", expand=False
        ) as text:
            layout = find_layout(list(islice(text, OPENING_LINES)), path)
            text.seek(0)
            cells = _read_cells(text, layout)
    return _named(_with_numbers(cells, path), layout, path)


def _read_cells(text: Any, layout: Layout) -> pd.DataFrame:
    for _ in range(layout.skipped):
        text.readline()
    return pd.read_csv(
        text,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        header=None,
        names=range(layout.width),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
    )


def _with_numbers(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Convert every column that holds only numbers and missing values."""
    text = cells.to_numpy(object).astype(np.dtypes.StringDType())
    text = np.strings.strip(text)
    text = text[(text != "").any(axis=1)]
    missing = np.isin(np.strings.lower(text), list(MISSING))
    columns: dict[int, Any] = {}
    comma_columns = []
    for position in range(text.shape[1]):
        column, absent = text[:, position], missing[:, position]
        columns[position] = _parsed(column, absent)
        if columns[position].dtype == object and all(map(NUMBER.fullmatch, column[~absent])):
            comma_columns.append(position)
    if comma_columns:
        numeric = [p for p, values in columns.items() if values.dtype != object] + comma_columns
        plain = _without_commas(text[:, numeric], path)
        for index, position in enumerate(numeric):
            columns[position] = _parsed(plain[:, index], missing[:, position])
    return pd.DataFrame(columns)


def _parsed(column: np.ndarray, absent: np.ndarray) -> np.ndarray:
    filled = np.strings.replace(np.where(absent, "nan", column), "−", "-")
    if not (np.strings.find(filled, "_") >= 0).any():  # Python would read 1_2 as twelve
        for dtype in (np.int64, np.float64):
            try:
                return filled.astype(dtype)
            except (ValueError, OverflowError):
                continue
    lowered = np.strings.lower(column[~absent])
    if np.isin(lowered, ["true", "false"]).all() and not absent.any():
        return lowered == "true"
    return np.where(column == "", np.array(None), column.astype(object))


def _without_commas(text: np.ndarray, path: Path) -> np.ndarray:
    """Decide, once for the file, whether a comma is the decimal mark or groups thousands."""
    marked = {
        str(cell)
        for cell in text[(np.strings.find(text, ",") >= 0) | (np.strings.find(text, ".") >= 0)]
    } - MISSING
    decimal_comma = re.compile(rf"[^.,]*,[^.,]*|{GROUPED % r'[.]'}(,\d+)?")
    decimal_point = re.compile(rf"[^.,]*[.][^.,]*|{GROUPED % ','}([.]\d+)?")
    as_comma, as_point = (
        all(map(form.fullmatch, marked)) for form in (decimal_comma, decimal_point)
    )
    if as_comma == as_point:
        example = min(cell for cell in marked if "," in cell)
        raise InputError(
            f"{path} has numbers such as {example!r}, and its other numbers do not settle whether "
            "the comma is a decimal mark. Save it with decimal points and no thousands separators."
        )
    if as_point:
        return np.strings.replace(text, ",", "")
    return np.strings.replace(np.strings.replace(text, ".", ""), ",", ".")


def _named(table: pd.DataFrame, layout: Layout, path: Path) -> pd.DataFrame:
    if not len(table):
        raise InputError(f"{path} has a header but no rows.")
    names = layout.header or [""] * layout.width
    # Spreadsheets leave empty columns around a table.
    kept = [i for i, name in enumerate(names) if name or table[i].notna().any()]
    table = table[kept]
    if layout.header is None:
        return table.set_axis(pd.RangeIndex(len(kept)), axis=1)
    table = table.set_axis([names[i] for i in kept], axis=1)
    if table.columns[0] == "":
        index = pd.Index(table.iloc[:, 0], name=None)
        # R counts rows from 1 and pandas from 0. Neither is a label.
        counts = index.equals(pd.RangeIndex(1, len(index) + 1))
        table = table.iloc[:, 1:].set_axis(pd.RangeIndex(len(index)) if counts else index)
    return table
