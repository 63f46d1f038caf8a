"""An array that lies in one piece in a file, and the header of a .npy file, which describes one."""

import io
from typing import IO, NamedTuple

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

LONGEST_HEADER = 2**16


class Header(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool


def read_header(file: IO[bytes]) -> Header:
    # NumPy would read a header of any length before refusing it.
    start = io.BytesIO(file.read(LONGEST_HEADER))
    read = read_array_header_1_0 if read_magic(start) == (1, 0) else read_array_header_2_0
    shape, fortran, dtype = read(start)
    return Header(start.tell(), shape, dtype, fortran)


def mapped(file: IO[bytes], header: Header) -> np.ndarray:
    offset, shape, dtype, fortran = header
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code")
    return np.memmap(file, dtype, "r", offset, shape, "F" if fortran else "C")
