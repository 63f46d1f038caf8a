"""Arrays in MATLAB files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from scipy import sparse

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.files.tables.variables import NOT_DATA, SOME_MATRIX, complex_values, is_matrix
from fracdask.labels.forms import text_of

DTYPES = {
    "double": "float64",
    "single": "float32",
    "logical": "bool",
    "sparse": "float64",
    **{name: name for name in (f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))},
}
CONTAINERS = {"struct", "cell"}
WITHOUT_NUMBERS = {"char", "string", "function", "function_handle", "empty"}
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HDF5_START = 512


def is_hdf5_based(file: IO[bytes]) -> bool:
    file.seek(0)
    start = file.read(HDF5_START + len(HDF5_SIGNATURE))
    file.seek(0)
    return start.startswith(b"MATLAB 7.3") or start[HDF5_START:] == HDF5_SIGNATURE


def shapes_in(file: IO[bytes]) -> dict[str, tuple[int, ...]]:
    """Every variable, including those that `load` refuses."""
    if is_hdf5_based(file):
        with require("h5py", "hdf5").File(file) as opened:
            return {name: _hdf5_shape(opened[name]) for name in opened if not name.startswith("#")}
    shapes = {}
    for name, (shape, kind) in _listed(file).items():
        if kind in DTYPES:
            shapes[name] = shape
        elif kind in CONTAINERS:
            holds_arrays = is_matrix(shape) or _holds_arrays(_loaded(file, name))
            shapes[name] = SOME_MATRIX if holds_arrays else NOT_DATA
        else:
            shapes[name] = NOT_DATA if kind in WITHOUT_NUMBERS else SOME_MATRIX
    return shapes


def load(file: IO[bytes], name: str) -> Any:
    """A dense or sparse array of real numbers."""
    if is_hdf5_based(file):
        with require("h5py", "hdf5").File(file) as opened:
            item = opened[name]
            _check_hdf5(item, name)
            return _hdf5_sparse(item) if _is_sparse(item) else item[...].T
    _, kind = _listed(file)[name]
    _check_class(kind, name)
    values = _loaded(file, name)
    if values.dtype.kind == "c":
        raise complex_values(f"The MATLAB variable {name!r}")
    # MATLAB stores whole numbers in the smallest type that holds them.
    return values.astype(DTYPES[kind], copy=False) if values.dtype.kind in "iu" else values


def is_hdf5_dataset(file: IO[bytes], name: str) -> bool:
    """Whether a variable can be read in pieces."""
    if not is_hdf5_based(file):
        return False
    with require("h5py", "hdf5").File(file) as opened:
        _check_hdf5(opened[name], name)
        return not _is_sparse(opened[name])


def _check_class(kind: str, name: str) -> None:
    if kind not in DTYPES:
        raise InputError(
            f"The MATLAB variable {name!r} is not a numeric array: it is of class {kind!r}. Save "
            "the matrix as a variable of its own."
        )


def _listed(file: IO[bytes]) -> dict[str, tuple[tuple[int, ...], str]]:
    with _scipy_reader() as reader:
        try:
            listed = reader.whosmat(file)
        except TypeError:  # one variable, such as a string or a table, has no shape
            listed = [_listed_alone(reader, *own) for own in reader.varmats_from_mat(file)]
    return {name: (shape, kind) for name, shape, kind in listed if not name.startswith("__")}


def _listed_alone(reader: Any, name: str, file: IO[bytes]) -> tuple[str, tuple[int, ...], str]:
    try:
        [(_, shape, kind)] = reader.whosmat(file)
    except TypeError:
        shape, kind = SOME_MATRIX, "object"
    return name, shape, kind


def _loaded(file: IO[bytes], name: str) -> Any:
    with _scipy_reader() as reader:
        # Without mat_dtype, which drops imaginary parts.
        return reader.loadmat(file, variable_names=[name], spmatrix=False)[name]


@contextmanager
def _scipy_reader() -> Iterator[Any]:
    from scipy.io import matlab

    try:
        yield matlab
    except (matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(f"SciPy does not take it for a whole MATLAB file ({error})") from None


def _holds_arrays(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return bool(sparse.issparse(value))
    if value.dtype.names:
        return any(_holds_arrays(value[field]) for field in value.dtype.names)
    if value.dtype.kind == "O":
        return any(map(_holds_arrays, value.flat))
    return value.dtype.kind in "biufc" and value.size > 1


def _class_of(item: Any) -> str:
    if item.attrs.get("MATLAB_empty"):  # the dataset holds the shape, not values
        return "empty"
    return text_of(item.attrs.get("MATLAB_class", "unknown"))


def _is_sparse(item: Any) -> bool:
    return "MATLAB_sparse" in item.attrs


def _check_hdf5(item: Any, name: str) -> None:
    _check_class(_class_of(item), name)
    values = item.get("data") if _is_sparse(item) else item
    if values is not None and values.dtype.kind in "cV":  # fields `real` and `imag`
        raise complex_values(f"The MATLAB variable {name!r}")


def _hdf5_shape(item: Any) -> tuple[int, ...]:
    if _is_sparse(item):
        return int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
    if _class_of(item) in DTYPES:
        return tuple(item.shape[::-1])
    return SOME_MATRIX if _hdf5_holds_arrays(item, set()) else NOT_DATA


def _hdf5_holds_arrays(item: Any, seen: set[Any]) -> bool:
    kind = _class_of(item)
    if item in seen or kind in WITHOUT_NUMBERS:
        return False
    seen.add(item)
    if kind in DTYPES:
        return max(_hdf5_shape(item)) > 1
    if kind == "struct":
        return any(_hdf5_holds_arrays(field, seen) for field in item.values())
    if kind == "cell" and not is_matrix(item.shape):
        return any(_hdf5_holds_arrays(item.file[entry], seen) for entry in item[...].flat)
    return True  # a table, say


def _hdf5_sparse(item: Any) -> Any:
    shape = _hdf5_shape(item)
    if "data" not in item:  # all zeros
        return sparse.csc_array(shape)
    rows, pointers = (item[key][...].astype(np.int64) for key in ("ir", "jc"))
    matrix = sparse.csc_array((item["data"][...], rows, pointers), shape)
    matrix.check_format(full_check=True)
    return matrix
