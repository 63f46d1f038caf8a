"""Parquet files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO, Any

from fracdask.extras import require

ENDINGS = (".parquet", ".pq")


def parquet_file(file: IO[bytes]) -> Any:
    return require("pyarrow.parquet", "parquet").ParquetFile(file)


def read_fields(file: IO[bytes], groups: range, positions: Sequence[int]) -> list[Any]:
    """Arrow selects by name, and gives all the fields of one name together."""
    opened = parquet_file(file)
    stored = _numbered(opened.schema_arrow.names)
    wanted = list(dict.fromkeys(stored[position][0] for position in positions))
    table = opened.read_row_groups(groups, wanted, use_threads=False)
    columns = dict(zip(_numbered(table.column_names), table.columns, strict=True))
    return [columns[stored[position]] for position in positions]


def _numbered(names: list[str]) -> list[tuple[str, int]]:
    """Each name, and how often it has occurred so far."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [(name, next(counters[name])) for name in names]
