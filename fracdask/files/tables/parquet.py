"""Parquet files, and folders of them that are one table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from fracdask.errors import InputError, NotFoundError, a_few
from fracdask.extras import require
from fracdask.files import urls
from fracdask.files.location import Location
from fracdask.files.patterns import counting_order
from fracdask.files.tables.text import typed
from fracdask.labels.forms import is_positional

ENDINGS = (".parquet", ".pq")
CELLS_AT_ONCE = 2**19
MOST_PARTS, DEEPEST_PART = 100_000, 16
HIVE_NULL, DASK_INDEX = "__HIVE_DEFAULT_PARTITION__", "__null_dask_index__"


def parquet_file(file: IO[bytes]) -> Any:
    return require("pyarrow.parquet", "parquet").ParquetFile(file)


def read_fields(file: IO[bytes], groups: range, positions: Sequence[int]) -> Iterator[Any]:
    """A few at a time, since Arrow needs several times their size to decode them."""
    opened = parquet_file(file)
    stored = _numbered(opened.schema_arrow.names)
    rows = sum(opened.metadata.row_group(group).num_rows for group in groups)
    step = max(1, CELLS_AT_ONCE // max(rows, 1))
    for start in range(0, len(positions), step):
        fields = [stored[position] for position in positions[start : start + step]]
        # Arrow selects by name, and gives all the fields of one name together.
        wanted = list(dict.fromkeys(name for name, _ in fields))
        table = opened.read_row_groups(groups, wanted, use_threads=False)
        columns = dict(zip(_numbered(table.column_names), table.columns, strict=True))
        yield from (columns[field] for field in fields)


def _numbered(names: list[str]) -> list[tuple[str, int]]:
    """Each name, and how often it has occurred so far."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [(name, next(counters[name])) for name in names]


def parts_of(location: Location) -> dict[str, Location]:
    """A folder's files by their paths in it, in counting order. A file is its own only part."""
    if location.protocol in urls.WEB or location.is_file():
        return {"": location}
    found = location.files_below()
    if any(
        name.startswith(("_delta_log/", ".hoodie/")) or ".metadata.json" in name for name in found
    ):
        raise InputError(
            f"{location} is a Delta, Hudi or Iceberg table, whose folder keeps deleted rows too. "
            "Read it with its own library, and give the frame."
        )
    names = [name for name in found if not _is_bookkeeping(name)]
    if not names:
        raise NotFoundError(f"{location} does not exist, or holds no Parquet file. Check the path.")
    if len(names) > MOST_PARTS or max(name.count("/") for name in names) > DEEPEST_PART:
        raise InputError(
            f"{location} has over {MOST_PARTS:,} files or {DEEPEST_PART} levels of folders, which "
            "is the limit. Write it again in fewer parts."
        )
    return {name: location / name for name in sorted(names, key=counting_order)}


def _is_bookkeeping(path: str) -> bool:
    """Such as _SUCCESS and .part-0.crc."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.split("/"))


def check_alike(first: Sequence[Any], other: Sequence[Any], part: Location) -> None:
    if list(first) != list(other):
        odd = a_few(sorted(map(str, set(first) ^ set(other)))) or "their order"
        raise InputError(
            f"The columns of {part} differ from those of its folder's first file, in {odd}. Give "
            "every part the same columns, of the same types."
        )


def joined_parts(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One below the other. A folder called "site=a" gives its rows that column."""
    if "" in frames and frames[""].index.name != DASK_INDEX:
        return frames[""]
    whole = pd.concat(frames.values())
    if whole.index.name == DASK_INDEX:
        whole.index.name = None
    only_count = all(is_positional(frame.index) for frame in frames.values())
    if whole.index.name is None and only_count:
        whole = whole.reset_index(drop=True)
    folders = [dict(f.split("=", 1) for f in path.split("/")[:-1] if "=" in f) for path in frames]
    lengths = [len(frame) for frame in frames.values()]
    for name in dict.fromkeys(name for own in folders for name in own if name not in whole):
        values = typed(np.array([unquote(own.get(name, HIVE_NULL)) for own in folders], object))
        column = pd.Series(np.repeat(values, lengths))
        whole[name] = column.mask(column == HIVE_NULL).to_numpy()
    return whole


def read_frame(location: Location) -> pd.DataFrame:
    frames: dict[str, pd.DataFrame] = {}
    for name, part in parts_of(location).items():
        with part.open() as file:
            frames[name] = parquet_file(file).read().to_pandas()
        check_alike(next(iter(frames.values())).columns, frames[name].columns, part)
    return joined_parts(frames)
