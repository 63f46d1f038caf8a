"""The arrays of NumPy's .npz, and the sparse matrix that SciPy saves in one."""

import zipfile
from typing import IO, Any

import numpy as np
import psutil
from scipy import sparse

from fracdask.errors import InputError, ResourceError
from fracdask.files import npy
from fracdask.files.tables.variables import NOT_DATA, SOME_MATRIX, complex_values
from fracdask.files.unpacking import open_zip, temporary_copy, unpacked_size

MOST_ARRAYS = 10_000
SPARSE = "sparse"  # the name of SciPy's matrix, which has none


class Npz:
    def __init__(self, file: IO[bytes], where: object) -> None:
        self.file, self.where, self.archive = file, where, open_zip(file, where)
        self.names = [name.removesuffix(".npy") for name in self.archive.namelist()]
        if len(self.names) > MOST_ARRAYS:
            raise InputError(
                f"{where} has over {MOST_ARRAYS:,} arrays, which is the limit. Stack them into one."
            )
        self.is_sparse = {"format", "shape", "data"} <= set(self.names)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        if self.is_sparse:
            return {SPARSE: SOME_MATRIX}
        headers = {name: self._header(name) for name in self.names}
        return {name: NOT_DATA if h.dtype.kind in "SU" else h.shape for name, h in headers.items()}

    def in_place(self, name: str) -> npy.Header | None:
        """Where the array lies in the archive, unless it is compressed or sparse."""
        if self.is_sparse:
            return None
        header, member = self._usable(name), self.archive.getinfo(f"{name}.npy")
        if member.compress_type != zipfile.ZIP_STORED:
            return None
        with self.archive.open(member):  # leaves the file at the member's first byte
            return header._replace(offset=self.file.tell() + header.offset)

    def load(self, name: str) -> Any:
        """A dense array is unpacked into a temporary file, and mapped."""
        if self.is_sparse:
            return self._sparse()
        header, member = self._usable(name), self.archive.getinfo(f"{name}.npy")
        with (
            self.archive.open(member) as stream,
            temporary_copy(stream, member.file_size, self.where) as copy,
        ):
            return np.asarray(npy.mapped(copy, header))

    def _header(self, name: str) -> npy.Header:
        with self.archive.open(f"{name}.npy") as member:
            return npy.read_header(member)

    def _usable(self, name: str) -> npy.Header:
        header, what = self._header(name), f"{name!r} in {self.where}"
        if header.dtype.kind == "c":
            raise complex_values(what)
        if header.dtype.hasobject:
            raise InputError(f"{what} is pickled, and reading it could run code. Save numbers.")
        size = header.offset + header.dtype.itemsize * np.prod(header.shape, dtype=object)
        if size > self.archive.getinfo(f"{name}.npy").file_size:
            raise InputError(
                f"{what} is truncated: its header promises more values. Save it again."
            )
        return header

    def _sparse(self) -> Any:
        if (size := unpacked_size(self.archive)) > psutil.virtual_memory().available:
            raise ResourceError(
                f"{self.where} is loaded whole, and its {size / 1e9:,.1f} GB do not fit in memory. "
                "Save the matrix as .h5ad, which is read in pieces."
            )
        for name in self.names:
            self._usable(name)
        self.file.seek(0)
        matrix = sparse.load_npz(self.file)
        if hasattr(matrix, "check_format"):  # SciPy's own code trusts the indices
            matrix.check_format(full_check=True)
        return matrix
