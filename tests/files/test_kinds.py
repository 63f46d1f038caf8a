"""Files are known by their contents, and those that are not read are named."""

import contextlib
import gzip
import pickle
import shutil
import warnings
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
from cases import assert_same_values
from formats import FORMATS, SAMPLES, TABLE, X, Y, tenx
from scipy import sparse

from fracdask import Design, FracdaskError, fit, open_targets
from fracdask.engine.protocols import ReadLog

SCIPY = Path(scipy.io.__file__).parent


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("y.rds", gzip.compress(b"X\n\0\0\0\3"), "R data file.*write.csv"),
        ("y.csv", gzip.compress(b"RDX3\nX\n"), "R data file"),
        ("y.npy", pickle.dumps([1]), "a pickle"),
        ("scan", bytes(128) + b"DICM\2\0", "DICOM.*dcm2niix"),
        ("y.nc", b"GRIB\0\0\0\2", "GRIB"),
        ("y.nc", b"CDF\5", "CDF-5.*nccopy"),
        ("y.tif", b"II*\0", "GeoTIFF"),
        ("y.mtx.gz", gzip.compress(b"%%MatrixMarket matrix"), "Matrix Market"),
        ("y.hdf", b"\x0e\x03\x13\x01", "HDF4"),
        ("y.sas7bdat", b"\0", "SAS.*read_sas"),
        ("y.sav", b"$FL2@(#)", "SPSS"),
        ("y.dta", b"r\2\1\0", "Stata"),
        ("y.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        ("y.bed", b"\x6c\x1b\x01", "PLINK"),
        ("y.h5", b"<!DOCTYPE html>", "web page"),
        ("y.nc.gz", gzip.compress(b"CDF\1"), "NetCDF-3, but gzipped"),
        ("y.h5.xz", b"\xfd7zXZ\0", "compressed file"),
        ("y.json", b'{"a": [1, 2]}', "JSON, but not kerchunk's"),
        ("y.h5", b"1,2\n", "does not begin as a .h5 file"),
        ("y.bin", b"\0\1", "no format that is known"),
        ("y.npz", b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(tmp_path, name, start, message):
    (tmp_path / name).write_bytes(start)
    for read in (Design, open_targets):
        with pytest.raises(FracdaskError, match=f"{name} .*{message}") as caught:
            read(tmp_path / name)
        assert "damaged" not in str(caught.value)


def test_archives_and_folders_of_other_things(tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells/matrix.mtx.gz").touch()
    with pytest.raises(FracdaskError, match="Matrix Market"):
        open_targets(tmp_path / "cells")
    with pytest.raises(FracdaskError, match="zip archive that holds no Zarr"):
        open_targets(shutil.make_archive(tmp_path / "y", "zip", tmp_path / "cells"))


def values_of(targets):
    values = targets.source.read(tuple(slice(0, size) for size in targets.shape), ReadLog())
    return values.toarray() if sparse.issparse(values) else values


@pytest.mark.parametrize("path", sorted(SCIPY.glob("tests/data/*.nc")), ids=lambda p: p.name)
def test_scipys_netcdf_files(path):
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        for name, variable in file.variables.items():
            if variable.dtype.kind == "S" or not variable.size:
                with pytest.raises(FracdaskError, match="real numbers|empty"):
                    open_targets(path, variable=name)
            else:
                expected = np.ma.filled(variable[...].astype(float), np.nan)
                found = values_of(open_targets(path, variable=name))
                np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_scipys_matlab_files():
    read = 0
    for path in SCIPY.glob("matlab/tests/data/*.mat"):
        try:
            variables = {n: v for n, v in scipy.io.loadmat(path).items() if n[:2] != "__"}
        except Exception:
            variables = {None: None}
        for name, value in variables.items():
            expected = value.toarray() if sparse.issparse(value) else np.asarray(value)
            if expected.dtype.kind in "biuf" and expected.size:
                np.testing.assert_array_equal(
                    values_of(open_targets(path, variable=name)), expected
                )
                read += 1
            elif name is not None:
                with pytest.raises(FracdaskError, match="not a numeric array|complex|empty"):
                    open_targets(path, variable=name)
            else:  # SciPy cannot read all of it
                with contextlib.suppress(FracdaskError):
                    open_targets(path)
    assert read > 30


@pytest.mark.parametrize("format", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
@pytest.mark.parametrize("units", ["months since 1960-01-01", "seconds since onset"])
def test_undecodable_times_bounds_and_odd_records(tmp_path, format, units):
    with netCDF4.Dataset(tmp_path / "y.nc", "w", format=format) as file:
        for dim, size in {"time": None, "höhe": 7, "edge": 2}.items():
            file.createDimension(dim, size)
        file.createVariable("y", "i2", ("time", "höhe"))[:] = Y[:, :7]
        file.createVariable("edges", "f8", ("time", "edge"))[:] = X[:, :2]
        file.createVariable("time", "f8", ("time",))[:] = np.arange(60)
        file["time"].setncatts({"units": units, "bounds": "edges"})
    targets = open_targets(tmp_path / "y.nc")
    assert targets.axes.dims == ("time", "höhe")
    assert_same_values(fit(X, targets), fit(X, Y[:, :7]), 2e-5)


def test_tenx_of_version_2_has_a_group_for_each_genome(tmp_path):
    tenx(tmp_path / "y.h5", "GRCh38", "genes", "gene_names")
    result = fit(pd.DataFrame(X, SAMPLES), tmp_path / "y.h5")
    assert_same_values(result, fit(X, Y), 2e-5)
    assert result.sel(target="g5").gene_symbols == "ABC"


def test_parquet_folders_with_partitions_and_with_other_columns(tmp_path):
    path = tmp_path / "y.parquet"
    TABLE.assign(site=np.arange(60) % 2).to_parquet(path, partition_cols=["site"])
    assert_same_values(fit(pd.DataFrame(X, SAMPLES), path), fit(X, Y), 2e-5)
    assert Design(f"{path}:site").to_frame().site["s3"] == 1
    TABLE.iloc[:, 1:].to_parquet(path / "z.parquet")
    for read in (Design, open_targets):
        with pytest.raises(FracdaskError, match="z.parquet differ.*'g0'"):
            read(path)
    (path / "_delta_log").mkdir()
    (path / "_delta_log/0.json").touch()
    with pytest.raises(FracdaskError, match="Delta"):
        open_targets(path)


def test_npz_runs_no_pickle_and_keeps_its_limits(tmp_path, monkeypatch):
    np.savez(tmp_path / "y.npz", Y=np.array([[{}, {}]] * 2), Z=Y)
    with pytest.raises(FracdaskError, match="several arrays"):
        open_targets(tmp_path / "y.npz")
    with pytest.raises(FracdaskError, match="pickled"):
        open_targets(f"{tmp_path}/y.npz:Y")
    monkeypatch.setattr("fracdask.files.arrays.npz.MOST_ARRAYS", 1)
    with pytest.raises(FracdaskError, match="limit"):
        open_targets(tmp_path / "y.npz")
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    with pytest.raises(FracdaskError, match="TMPDIR"):
        open_targets(FORMATS["npz_compressed"](tmp_path))


def test_longdouble_in_memory():
    for values in (Y.astype(np.longdouble), TABLE.astype(np.longdouble)):
        assert_same_values(fit(X, values), fit(X, Y.astype(float)))


@pytest.mark.parametrize("limit", ["MOST_PARTS", "DEEPEST_PART"])
def test_the_limits_of_a_parquet_folder(tmp_path, monkeypatch, limit):
    TABLE.assign(site=1).to_parquet(tmp_path / "y", partition_cols=["site"])
    monkeypatch.setattr(f"fracdask.files.tables.parquet.{limit}", 0)
    with pytest.raises(FracdaskError, match="is the limit"):
        open_targets(tmp_path / "y")
