"""One data set, 60 samples of a 6 × 5 × 4 grid, in every format and layout."""

import gzip
import json
import shutil
import warnings

import anndata
import dask.array as da
import h5py
import nibabel
import numpy as np
import pandas as pd
import scipy.io
import xarray as xr
import zarr
from scipy import sparse

from fracdask import open_targets

_rng = np.random.default_rng(0)
X = _rng.normal(size=(60, 4))
VOLUMES = (_rng.poisson(30, (60, 6, 5, 4)) * (_rng.uniform(size=(60, 6, 5, 4)) < 0.12)).astype("f4")
Y = VOLUMES.reshape(60, -1)
SAMPLES, GENES = [f"s{i}" for i in range(60)], [f"g{i}" for i in range(120)]
TABLE = pd.DataFrame(Y, SAMPLES, GENES)
LABELLED = xr.DataArray(
    VOLUMES, {"time": SAMPLES, "x": np.arange(6) * 2.5}, ["time", "x", "y", "z"], "bold"
)
AFFINE = np.array([[-2, 0, 0, 9], [0, 2.5, 0, -4], [0, 0, 3, 1], [0, 0, 0, 1.0]])
PLACES = nibabel.cifti2.BrainModelAxis.from_surface(np.arange(0, 240, 2), 300, "CortexLeft")
RUNS = [slice(0, 25), slice(25, 35), slice(35, 60)]


def zarr_array(values, **options):
    return lambda path: (
        zarr.create_array(path / "y.zarr", data=values, **options),
        path / "y.zarr",
    )[1]


def saved(name, write):
    def make(path):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            write(path / name)
        return path / name

    return make


def nifti(path, volumes=VOLUMES, kind=nibabel.Nifti1Image, affine=AFFINE):
    kind(np.moveaxis(volumes, 0, -1), affine).to_filename(path)
    return path


def scaled_nifti(path):
    image = nibabel.Nifti1Image(np.moveaxis((VOLUMES - 3) * 4, 0, -1).astype(">i2"), AFFINE)
    image.header.set_slope_inter(0.25, 3)
    image.to_filename(path)


def cifti(path, values=Y):
    image = nibabel.Cifti2Image(values, (nibabel.cifti2.SeriesAxis(0, 2, len(values)), PLACES))
    image.to_filename(path)


def hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("session/data", data=Y, **options)
        file["rate"] = [2.0]


def matlab73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("single")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def cells(matrix=Y, **parts):
    return anndata.AnnData(
        matrix, pd.DataFrame(index=SAMPLES), pd.DataFrame({"chrom": "X"}, GENES), **parts
    )


def with_options(make, **options):
    return lambda path: open_targets(make(path), **options)


def annotated(table):
    return table.T.rename_axis("gene_id").assign(symbol="ABC", chr=7, length=1200).reset_index()


def zipped(path, folder=None, **options):
    LABELLED[::-1].chunk(time=7).to_zarr(path.with_suffix(""), **options)
    root = path.parent if folder else path.with_suffix("")
    shutil.make_archive(path.with_suffix(""), "zip", root, folder)


def references(path, url="y.bin"):
    """As kerchunk describes NetCDF-3: big-endian chunks, at offsets in another file."""
    (path.parent / "y.bin").write_bytes(b"header" + Y.astype(">f4").tobytes())
    array = {"zarr_format": 2, "shape": Y.shape, "chunks": [20, 120], "dtype": ">f4", "order": "C"}
    refs = {
        ".zgroup": '{"zarr_format": 2}',
        "y/.zarray": array | dict.fromkeys(["compressor", "filters", "fill_value"]),
        "y/.zattrs": '{"_ARRAY_DIMENSIONS": ["time", "cell"]}',
        **{f"y/{i}.0": ["{{u}}", 6 + i * Y[:20].nbytes, Y[:20].nbytes] for i in range(3)},
    }
    path.write_text(json.dumps({"version": 1, "templates": {"u": url}, "refs": refs}))
    return path


def parquet_folder(path):
    """Part 10 follows part 9, and one part has a column in another type."""
    path.mkdir()
    (path / "_SUCCESS").touch()
    for i in range(11):
        part = TABLE[6 * i : 6 * i + 6].astype({"g0": "f4" if i else "i2"})
        part.to_parquet(path / f"part.{i}.parquet", row_group_size=4)


def tenx(path, group="matrix", ids="features/id", names="features/name"):
    matrix = sparse.csc_array(Y[::-1].T.astype("i4"))
    with h5py.File(path, "w") as file:
        own = file.create_group(group)
        own.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, shape=[120, 60])
        own.update({ids: np.array(GENES, "S"), names: np.array(["ABC"] * 120, "S")})
        own["barcodes"] = np.array(SAMPLES[::-1], "S")


def genes_in_rows(above, columns, below_header="", below=""):
    """Text with these columns before the samples', and with a format's own lines."""

    def write(path):
        table = pd.concat([pd.DataFrame(columns, GENES), TABLE[::-1].T], axis=1)
        header, rows = table.to_csv(sep="\t", index=False).split("\n", 1)
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
            file.write(f"{above}{header}\n{below_header}{rows}{below}")

    return write


GEO_ABOVE = '!Series_title\t"A study"\n\n' + '!Sample_title\t"a"\n' * 80
GEO_ABOVE += "!series_matrix_table_begin\n"
PACKING = {"bold": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -999}}
FORMATS = {
    "numpy_nd": lambda _: np.moveaxis(VOLUMES, 0, 2),
    "dask_by_sample": lambda _: da.from_array(VOLUMES, chunks=(7, 6, 5, 4)),
    "zarr_by_sample": zarr_array(VOLUMES, chunks=(1, 6, 5, 4)),
    "zarr_tiles": zarr_array(np.moveaxis(VOLUMES, 0, -1), chunks=(4, 2, 3, 25)),
    "zarr_shards": zarr_array(VOLUMES, chunks=(10, 3, 5, 2), shards=(30, 6, 5, 4)),
    "zarr_integers": zarr_array(Y.astype("u1"), chunks=(1, 120), zarr_format=2),
    "zarr_labelled": saved("y.zarr", lambda p: LABELLED[::-1].to_zarr(p, encoding=PACKING)),
    "nifti": saved("y.nii", nifti),
    "nifti_gz": saved("y.NII.GZ", nifti),
    "nifti2": saved("y.nii", lambda p: nifti(p, kind=nibabel.Nifti2Image)),
    "nifti_scaled": saved("y.nii.gz", scaled_nifti),
    "nifti_image": lambda path: nibabel.load(nifti(path / "y.nii.gz")),
    "nifti_runs": lambda path: [
        nifti(path / f"{i}.nii.gz", VOLUMES[r]) for i, r in enumerate(RUNS)
    ],
    "nifti_volumes": lambda path: (
        [nifti(path / f"v{i}.nii", VOLUMES[[i]]) for i in range(60)] and path / "v*.nii"
    ),
    "cifti": saved("y.dtseries.nii", cifti),
    "hdf5": saved("y.h5", hdf5),
    "hdf5_by_sample": saved("y.hdf5", lambda p: hdf5(p, chunks=(1, 120), compression="gzip")),
    "hdf5_dataset": lambda path: h5py.File(saved("y.h5", hdf5)(path))["session/data"],
    "matlab5": saved("y.mat", lambda p: scipy.io.savemat(p, {"Y": Y, "tr": 2})),
    "matlab73": saved("y.mat", lambda p: matlab73(p, Y=Y)),
    "netcdf": saved(
        "y.nc", lambda p: LABELLED[::-1].to_netcdf(p, engine="h5netcdf", encoding=PACKING)
    ),
    "npy": saved("y.npy", lambda p: np.save(p, Y)),
    "npy_fortran": saved("y.npy", lambda p: np.save(p, np.asfortranarray(VOLUMES).astype(">f4"))),
    "anndata": lambda _: cells(sparse.csr_matrix(Y))[::-1].copy(),
    "anndata_backed": lambda path: anndata.read_h5ad(
        saved("y.h5ad", cells().write_h5ad)(path), backed="r"
    ),
    "h5ad_dense": saved("y.h5ad", lambda p: cells().write_h5ad(p)),
    "h5ad_csr": saved("y.h5ad", lambda p: cells(sparse.csr_matrix(Y))[::-1].copy().write_h5ad(p)),
    "h5ad_csc": saved(
        "y.h5ad", lambda p: cells(sparse.csc_matrix(Y)).write_h5ad(p, compression="gzip")
    ),
    "h5ad_layer": with_options(
        saved("y.h5ad", lambda p: cells(Y + 1, layers={"counts": Y}).write_h5ad(p)),
        variable="counts",
    ),
    "h5ad_raw": with_options(
        saved("y.h5ad", lambda p: cells(-Y, raw=cells(sparse.csr_matrix(Y))).write_h5ad(p)),
        variable="raw",
    ),
    "anndata_zarr": saved("y.zarr", lambda p: cells().write_zarr(p, chunks=(16, 50))),
    "anndata_zarr_csr": saved("y.zarr", lambda p: cells(sparse.csr_matrix(Y)).write_zarr(p)),
    "csr": lambda _: sparse.csr_matrix(Y),
    "csc": lambda _: sparse.csc_array(Y.astype("i2")),
    "coo": lambda _: sparse.coo_array(Y),
    "mixed_list": lambda path: [Y[:25], sparse.csr_array(Y[25:35]), zarr_array(Y[35:])(path)],
    "csv": saved("y.csv", TABLE.to_csv),
    "csv_bare": saved("y.txt", lambda p: np.savetxt(p, Y)),
    "csv_european": saved(
        "y.csv", lambda p: TABLE.T.to_csv(p, sep=";", decimal=",", encoding="utf-8-sig")
    ),
    "tsv_genes_in_rows": saved(
        "y.tsv.gz", lambda p: annotated(TABLE[::-1]).to_csv(p, sep="\t", index=False)
    ),
    "frame_genes_in_rows": lambda _: annotated(TABLE),
    "parquet": saved("y.parquet", lambda p: TABLE.to_parquet(p, row_group_size=16)),
    "parquet_genes_in_rows": saved(
        "y.parquet", lambda p: annotated(TABLE).to_parquet(p, row_group_size=50)
    ),
    "parquet_folder": saved("y", parquet_folder),
    "netcdf3": saved(
        "y.nc", lambda p: LABELLED[::-1].to_netcdf(p, engine="scipy", encoding=PACKING)
    ),
    "netcdf3_records": saved(
        "y.cdf",
        lambda p: LABELLED.to_netcdf(
            p, format="NETCDF3_CLASSIC", engine="netcdf4", unlimited_dims=["time"]
        ),
    ),
    "zarr_zipped": saved("y.zarr.zip", zipped),
    "references": saved("y.json", references),
    "hdf5_any_ending": saved("y.loom", hdf5),
    "tenx": saved("y.h5", tenx),
    "npz": saved("y.npz", lambda p: np.savez(p, rate=2.0, Y=VOLUMES)),
    "npz_compressed": saved("y.npz", lambda p: np.savez_compressed(p, Y=Y.astype(">f4"))),
    "npz_sparse": saved("y.npz", lambda p: sparse.save_npz(p, sparse.csr_array(Y))),
    "longdouble": saved("y.npy", lambda p: np.save(p, Y.astype(np.longdouble))),
    "excel": saved("y.xlsx", lambda p: TABLE[::-1].to_excel(p, startrow=2, startcol=1)),
    "gct": saved(
        "y.gct",
        genes_in_rows(
            "#1.3\n120\t60\t1\t1\n", {"id": GENES, "gc": 0.4}, "dose\tna" + "\t5" * 60 + "\n"
        ),
    ),
    "geo": saved(
        "y.txt.gz",
        genes_in_rows(GEO_ABOVE, {"ID_REF": GENES}, below="!series_matrix_table_end\n"),
    ),
    "bed": saved(
        "y.bed.gz", genes_in_rows("", {"#chr": 1, "start": 10, "end": 11, "phenotype": GENES})
    ),
}
