"""A hash of each column that does not depend on how its rows were cut into pieces."""

from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, compiled


def column_checksums(values: Any, first_row: int) -> Array:
    """Sums, modulo 2⁶⁴, of a hash of each non-zero value and its row."""
    sums = np.zeros(values.shape[1], np.uint64)
    if hasattr(values, "tocoo"):
        entries = values.tocoo()
        _add_entries(
            _bits(entries.data), entries.row.astype(np.int64) + first_row, entries.col, sums
        )
    else:
        _add_rows(_bits(values), first_row, sums)
    return sums


def _bits(values: Array) -> Array:
    return np.ascontiguousarray(values).view(f"u{values.dtype.itemsize}")


@compiled
def _mixed(bits: Any, row: Any) -> Any:
    """The finaliser of SplitMix64, in which every input bit reaches every output bit."""
    state = np.uint64(bits) + np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31)) if bits else np.uint64(0)


@compiled
def _add_rows(bits: Array, first_row: int, sums: Array) -> None:
    for i in range(bits.shape[0]):
        for t in range(bits.shape[1]):
            sums[t] += _mixed(bits[i, t], first_row + i)


@compiled
def _add_entries(bits: Array, rows: Array, columns: Array, sums: Array) -> None:
    for k in range(len(bits)):
        sums[columns[k]] += _mixed(bits[k], rows[k])
