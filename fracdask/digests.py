"""Content hashes, which tell whether an input is the one that a stored result came from."""

from dataclasses import fields, is_dataclass

import numpy as np
import xxhash

from fracdask.numerics.factor.pieces import borrowed

SLAB_BYTES = 2**22
# A larger array is hashed as it lies, so its hash depends on its layout.
HUGE_BYTES = 2**26


def digest(*parts: object) -> str:
    """A 128-bit hash of arrays, dataclasses, containers and plain values."""
    state = xxhash.xxh3_128()
    _update(state, parts)
    return state.hexdigest()


def _update(state: xxhash.xxh3_128, part: object) -> None:
    if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
        state.update(f"{part.dtype.str}{part.shape}".encode())
        # Slabs keep the copy of a strided array small.
        rows = np.atleast_1d(part)
        if rows.nbytes > HUGE_BYTES and rows.flags.f_contiguous and rows.ndim > 1:
            rows = rows.T
            state.update(b"F")
        step = max(1, SLAB_BYTES * len(rows) // max(rows.nbytes, 1))
        for first in range(0, len(rows) if rows.size else 0, step):
            with borrowed(rows[first : first + step]) as slab:
                state.update(np.ascontiguousarray(slab).data)
    elif isinstance(part, np.ndarray):
        for first in range(0, len(part), 2**16):
            state.update("\0".join(map(str, part[first : first + 2**16])).encode() + b"\0")
    elif hasattr(part, "tocsc"):
        matrix = part.tocsc()
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        _update(
            state, [matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)]
        )
    elif is_dataclass(part):
        _update(state, [getattr(part, field.name) for field in fields(part)])
    elif isinstance(part, dict):
        _update(state, sorted(part.items()))
    elif isinstance(part, list | tuple):
        state.update(f"[{len(part)}".encode())
        for item in part:
            _update(state, item)
    else:
        state.update(repr(part).encode() + b"\0")
