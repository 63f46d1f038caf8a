"""What the kernels share: the array type, the loop compiler and reusable buffers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Record = TypeVar("Record")
Loop = TypeVar("Loop", bound=Callable[..., Any])

EPS64 = float(np.finfo(np.float64).eps)


def _compiler(*liberties: str) -> Callable[[Loop], Loop]:
    jit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=set(liberties))

    def compile_loop(loop: Loop) -> Loop:
        try:
            return cast(Loop, jit(cache=True)(loop))
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return cast(Loop, jit()(loop))

    return compile_loop


# Innermost loops run along contiguous targets, so that they vectorise.
compiled = _compiler("contract")
# For a loop that sums along its innermost axis, which vectorises only if it may be reordered.
compiled_sum = _compiler("contract", "reassoc")


@cache
def precision_of(dtype: DTypeLike) -> float:
    """The relative rounding of values stored in this type. Integers are exact."""
    return max(float(np.finfo(dtype).eps), EPS64) if np.dtype(dtype).kind == "f" else EPS64


def result_dtype(stored: DTypeLike) -> str:
    return "float32" if np.result_type(stored, np.float32) == np.float32 else "float64"


def column_lengths(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def for_blas(matrix: Array, dtype: DTypeLike) -> Array:
    """The matrix in a type and layout that BLAS takes as it is."""
    return np.asarray(matrix, dtype, order="F" if matrix.flags.f_contiguous else "C")


def in_type(record: Record, dtype: DTypeLike) -> Record:
    """A dataclass, with its arrays of floats in this type."""
    members = vars(record).items()
    floats = {n: v for n, v in members if isinstance(v, np.ndarray) and v.dtype.kind == "f"}
    changes = {name: for_blas(value, dtype) for name, value in floats.items()}
    return replace(record, **changes)  # type: ignore[type-var]


def ratio(numerator: Array, denominator: Array, defined: Array) -> Array:
    """The quotient, or 0 where it is not defined."""
    return np.where(defined, numerator / np.where(defined, denominator, 1), 0)


def dense(values: Any) -> Any:
    return values.tocsr().toarray() if hasattr(values, "tocsr") else values


class Workspace:
    """Named buffers that one thread reuses: fresh pages cost more than the work done in them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._parts: dict[str, Workspace] = {}

    def of(self, owner: str) -> "Workspace":
        """A workspace whose names do not clash with this one's."""
        return self._parts.setdefault(owner, Workspace())

    def __call__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            # A vector load that straddles two cache lines costs double.
            padded = np.empty(size + 64, np.uint8)
            buffer = self._buffers[name] = padded[-padded.ctypes.data % 64 :][:size]
        return np.ndarray(shape, dtype, buffer)

    def product(self, name: str, left: Array, right: Array) -> Array:
        return np.matmul(left, right, out=self(name, (len(left), right.shape[1]), right.dtype))


def select_rows(values: Array, rows: Array, work: Workspace) -> Array:
    """It is a view if they lie together."""
    if len(rows) and (np.diff(rows) == 1).all():
        return values[rows[0] : rows[-1] + 1]
    out = work("rows", (len(rows), *values.shape[1:]), values.dtype)
    return np.take(values, rows, axis=0, out=out, mode="clip")
