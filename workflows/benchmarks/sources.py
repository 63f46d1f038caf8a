"""A fit from each kind of file, against its library's reading and then our fit in memory."""

import json
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from harness import check_close, print_row, race, regression, shape_name
from scipy import sparse

import fracdask
from fracdask.files.tables.text import EVERY_DIGIT

REGRESSORS = 20
LARGE, MEDIUM, TEXT, SHEET = (500, 100_000), (20_000, 500), (200, 10_000), (100, 1000)


class Case(NamedTuple):
    name: str
    file: str
    shape: tuple[int, int]  # samples, targets
    write: Callable[[Path, Any], Any]
    library: str
    read: Callable[[Path], Any]  # gives (samples, targets)


def field(values: Any) -> xr.DataArray:
    return xr.DataArray(values, dims=("time", "cell"), name="y")


def write_netcdf3(path: Path, values: Any) -> None:
    field(values).to_netcdf(path, engine="scipy", unlimited_dims=["time"])


def write_zip(path: Path, values: Any) -> None:
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=values, chunks=(len(values), 2000))


def read_zip(path: Path) -> Any:
    with zarr.storage.ZipStore(path) as store:
        return zarr.open_array(store, mode="r")[...]


def write_hdf5(path: Path, values: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("y", data=values, chunks=(len(values), 2000))


def read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["y"][...]


def write_references(path: Path, values: Any) -> None:
    write_hdf5(data := path.with_suffix(".h5"), values)
    with h5py.File(data) as file:
        stored = file["y"]
        array = {"shape": stored.shape, "chunks": stored.chunks, "dtype": stored.dtype.str}
        array |= dict.fromkeys(["compressor", "filters", "fill_value"])
        refs: dict[str, Any] = {".zarray": json.dumps(array | {"zarr_format": 2, "order": "C"})}
        for number in range(stored.id.get_num_chunks()):
            chunk = stored.id.get_chunk_info(number)
            key = f"0.{chunk.chunk_offset[1] // stored.chunks[1]}"
            refs[key] = [str(data), chunk.byte_offset, chunk.size]
    path.write_text(json.dumps({"version": 1, "refs": refs}))


def read_references(path: Path) -> Any:
    return zarr.open_array("reference://", storage_options={"fo": str(path)}, mode="r")[...]


def write_parquet_folder(path: Path, values: Any) -> None:
    path.mkdir()
    for number, rows in enumerate(np.array_split(values, 8)):
        pd.DataFrame(rows).add_prefix("g").to_parquet(path / f"part.{number}.parquet")


def counts(values: Any) -> Any:
    return sparse.csr_array(np.where(values > 2.3, 3 * values, 0).astype("int32"))


def write_tenx(path: Path, values: Any) -> None:
    matrix = counts(values)
    parts = {"data": matrix.data, "indices": matrix.indices.astype(int), "indptr": matrix.indptr}
    for name, size in zip(("barcodes", "features/id"), values.shape, strict=True):
        parts[name] = np.array([f"{name[0]}{number}" for number in range(size)], "S")
    with h5py.File(path, "w") as file:
        for name, part in parts.items():
            file.create_dataset(f"matrix/{name}", data=part, compression="gzip", shuffle=True)


def read_tenx(path: Path) -> Any:
    with h5py.File(path) as file:
        group = file["matrix"]
        shape = [len(group[name][...].astype(str)) for name in ("barcodes", "features/id")]
        parts = tuple(group[name][...] for name in ("data", "indices", "indptr"))
        return sparse.csr_array(parts, shape)


def by_gene(values: Any, **described: Any) -> pd.DataFrame:
    genes = [f"g{number}" for number in range(values.shape[1])]
    table = pd.DataFrame(values.T.astype(float).round(4)).add_prefix("s")
    return pd.concat([pd.DataFrame({**described, "id": genes}), table], axis=1)


def write_text(path: Path, values: Any, above: str = "", below: str = "", **described: Any) -> None:
    table = by_gene(values, **described).to_csv(sep="\t", index=False)
    path.write_text(above.format(*values.shape) + table + below)


def read_text(path: Path, **options: Any) -> Any:
    """With every digit, as we read it."""
    table = pd.read_csv(path, sep="\t", **EVERY_DIGIT, **options)
    return table.filter(regex=r"^s\d").to_numpy().T


def read_npz(path: Path) -> Any:
    with np.load(path) as arrays:
        return arrays["arr_0"]


SOURCES = [
    Case(
        "NetCDF-3",
        "y.nc",
        LARGE,
        write_netcdf3,
        "xarray",
        lambda p: xr.load_dataarray(p, engine="scipy").values,
    ),
    Case("zipped Zarr", "y.zarr.zip", LARGE, write_zip, "Zarr", read_zip),
    Case("kerchunk references", "y.json", LARGE, write_references, "fsspec", read_references),
    Case("HDF5 under another ending", "y.bin", LARGE, write_hdf5, "h5py", read_hdf5),
    Case("a Parquet folder", "y.parquet", MEDIUM, write_parquet_folder, "pandas", pd.read_parquet),
    Case("10x's HDF5", "y.h5", (5000, 10_000), write_tenx, "h5py", read_tenx),
    Case("`.npz`", "y.npz", LARGE, np.savez, "NumPy", read_npz),
    Case("compressed `.npz`", "y.npz", (500, 20_000), np.savez_compressed, "NumPy", read_npz),
    Case(
        "sparse `.npz`",
        "y.npz",
        (5000, 10_000),
        lambda p, y: sparse.save_npz(p, counts(y)),
        "SciPy",
        sparse.load_npz,
    ),
    Case(
        "Excel",
        "y.xlsx",
        SHEET,
        lambda p, y: by_gene(y).to_excel(p, index=False),
        "pandas",
        lambda p: pd.read_excel(p, index_col=0).to_numpy().T,
    ),
    Case(
        "GCT",
        "y.gct",
        TEXT,
        partial(write_text, above="#1.2\n{1}\t{0}\n", Name="gene"),
        "pandas",
        partial(read_text, skiprows=2),
    ),
    Case(
        "a GEO series matrix",
        "y.txt",
        TEXT,
        partial(
            write_text, above="!series_matrix_table_begin\n", below="!series_matrix_table_end\n"
        ),
        "pandas",
        partial(read_text, comment="!"),
    ),
    Case("BED", "y.bed", TEXT, partial(write_text, chr=1, start=10, end=11), "pandas", read_text),
]


def fits(case: Case, folder: Path) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """From the file, and from what its library reads."""
    design, values = regression(case.shape[0], REGRESSORS, case.shape[1], "float32")
    path, fit = folder / case.file, partial(fracdask.fit, design, progress=False)
    with warnings.catch_warnings(action="ignore"):
        case.write(path, values)
    return partial(fit, path), lambda: fit(case.read(path))


def run() -> None:
    for case in SOURCES:
        with tempfile.TemporaryDirectory() as folder:
            calls = fits(case, Path(folder))
            check_close(*(call().coef.values[-1] for call in calls), 1e-4)
            work = f"`fit` from {case.name}, {shape_name(*case.shape)}"
            print_row(work, f"{case.library}, then our `fit`", *race(*calls), 1 / 1.5)
