"""A hash of each column that does not depend on its type, or on how its rows were cut up."""

from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, compiled


def column_checksums(values: Any, rows: Array | None = None, counted: Array | None = None) -> Array:
    """Sums, modulo 2⁶⁴, of each value's bits times a key of its row. Zeros add nothing.

    `rows` are the design's rows that these are, and those not `counted` are left out.
    """
    keys = _keys(np.arange(values.shape[0]) if rows is None else rows)
    if counted is not None:
        keys[~counted] = 0
    sums = np.zeros(values.shape[1], np.uint64)
    if hasattr(values, "tocoo"):
        entries = values.tocoo()
        _add_entries(_floats(entries.data), keys[entries.row], entries.col.astype(np.int64), sums)
    elif values.flags.f_contiguous:
        _add_columns(_floats(values.T), keys, sums)
    else:
        _add_rows(_floats(values), keys, sums)
    return sums


def _floats(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)


def _keys(rows: Array) -> Array:
    """Odd numbers from SplitMix64, in which every input bit reaches every output bit."""
    state = (rows.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return (state ^ (state >> 31)) | 1


@compiled
def _folded(value: Any) -> Any:
    """A product carries bits only upwards, so the sign and the exponent are copied down."""
    bits = np.float64(value).view(np.uint64)
    return bits ^ (bits >> np.uint64(32)) ^ (bits >> np.uint64(52))


@compiled
def _add_rows(values: Array, keys: Array, sums: Array) -> None:
    for i in range(values.shape[0]):
        key = keys[i]
        for t in range(values.shape[1]):
            sums[t] += _folded(values[i, t]) * key


@compiled
def _add_columns(values: Array, keys: Array, sums: Array) -> None:
    for t in range(values.shape[0]):
        total = np.uint64(0)
        for i in range(values.shape[1]):
            total += _folded(values[t, i]) * keys[i]
        sums[t] = total


@compiled
def _add_entries(values: Array, keys: Array, columns: Array, sums: Array) -> None:
    for k in range(len(values)):
        sums[columns[k]] += _folded(values[k]) * keys[k]
