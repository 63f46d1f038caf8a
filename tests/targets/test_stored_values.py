"""A container's labels arrive whole, and its values mean what it says."""

import contextlib

import anndata
import dask
import dask.array as da
import fsspec
import h5netcdf
import h5py
import netCDF4
import nibabel
import numcodecs
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from formats import cifti, matlab73
from scipy import sparse

from fracdask import Design, export, fit, open_targets
from fracdask.engine.protocols import ReadLog
from fracdask.engine.tasks import in_memory
from fracdask.errors import InputError
from fracdask.numerics.arrays import dense

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(zarr|xarray|anndata)")

X = np.random.default_rng(0).normal(size=(8, 2))
Y = X @ np.arange(1.0, 7).reshape(2, 3)
SAMPLES = ["s7", "s10", "é", "s0", "s3", "s1", "s5", "s2"]
SUBJECTS = [f"p{name}" for name in SAMPLES]
DATASET = xr.Dataset({"y": (("scan", "gene"), Y)}, {"scan": SAMPLES, "subject": ("scan", SUBJECTS)})
TREE = xr.DataTree.from_dict({"/": DATASET.drop_vars("y"), "/c": DATASET.drop_vars("subject")})


def values_of(source, box=None, **options):
    opened = open_targets(source, **options).source
    box = box or tuple(slice(0, size) for size in opened.shape)
    values = dense(in_memory(opened.read(box, ReadLog())))
    assert values.dtype == opened.read_dtype
    assert not np.ma.isMaskedArray(values)
    return values


def labels_of(source, **options):
    coords = open_targets(source, **options).axes.coords
    return {name: list(coordinate.values) for name, coordinate in coords.items()}


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def netcdf(path, source=DATASET, **options):
    source.to_netcdf(path / "y.nc", **options)
    return path / "y.nc"


def store(path, source=DATASET, **options):
    source.to_zarr(path, **options)
    return path


def classic(path):
    return netcdf(path, format="NETCDF4_CLASSIC")


AS_BYTES = DATASET.assign_coords(
    {name: ("scan", np.char.encode(DATASET[name].values)) for name in ("scan", "subject")}
)
LABELLED = {
    "characters": lambda path, _: classic(path),
    "unlisted_text": lambda path, _: netcdf(path, DATASET.reset_coords()),
    "unlisted_text_in_zarr": lambda path, _: store(path / "y.zarr", DATASET.reset_coords()),
    "unlisted_text_in_memory": lambda *_: DATASET.reset_coords(),
    "bytes_in_zarr": lambda path, _: store(path / "y.zarr", AS_BYTES, zarr_format=2),
    "bytes_in_memory": lambda *_: AS_BYTES,
    "tree": lambda *_: TREE,
    "tree_node": lambda *_: TREE["c"],
    "tree_in_netcdf": lambda path, _: netcdf(path, TREE),
    "tree_in_zarr": lambda path, _: store(path / "y.zarr", TREE),
    "tree_array_in_zarr": lambda path, _: store(path / "y.zarr", TREE, zarr_format=2) / "c/y",
    "tree_in_zarr_in_memory": lambda *_: zarr.open(store(zarr.storage.MemoryStore(), TREE)),
    "netcdf4_dataset": lambda path, keep: keep(netCDF4.Dataset(netcdf(path, TREE))),
    "netcdf4_variable": lambda path, keep: keep(netCDF4.Dataset(classic(path)))["y"],
    "netcdf3_variable": lambda path, keep: keep(
        netCDF4.Dataset(netcdf(path, format="NETCDF3_CLASSIC"))
    )["y"],
    "h5netcdf_group": lambda path, keep: keep(h5netcdf.File(netcdf(path, TREE)))["c"],
    "h5py_file": lambda path, keep: keep(h5py.File(classic(path))),
    "h5py_dataset": lambda path, keep: keep(h5py.File(netcdf(path, TREE)))["c/y"],
}


@pytest.mark.parametrize("name", LABELLED)
def test_labels_arrive(tmp_path, opened, name):
    source = LABELLED[name](tmp_path, opened)
    assert labels_of(source) == {"scan": SAMPLES, "subject": SUBJECTS}
    np.testing.assert_array_equal(values_of(source), Y)


def test_a_variable_of_a_tree_is_named_by_its_path(tmp_path):
    tree = TREE.copy()
    tree["x"] = xr.DataArray(X, dims=("scan", "regressor"))
    for source in (tree, netcdf(tmp_path, tree), store(tmp_path / "y.zarr", tree)):
        with pytest.raises(InputError, match="several arrays.*'c/y', 'x'"):
            open_targets(source)
        assert labels_of(source, variable="c/y")["scan"] == SAMPLES


def test_scales_on_one_axis_match_the_samples(tmp_path):
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["y"] = Y.T
        for name, labels in (("ids/scan", SAMPLES), ("subject", SUBJECTS)):
            file[name] = np.char.encode(labels)
            file[name].make_scale()
            file["y"].dims[1].attach_scale(file[name])
    assert labels_of(tmp_path / "y.h5") == {"scan": SAMPLES, "subject": SUBJECTS}
    result = fit(pd.DataFrame(X, SAMPLES).sort_index(), tmp_path / "y.h5", fractions=[1])
    np.testing.assert_allclose(result.r2, 1)


def test_whole_numbers_stay_whole_as_labels(tmp_path):
    ids = 2**60 + np.arange(8)
    path = netcdf(tmp_path, DATASET.assign_coords(scan=ids), encoding={"scan": {"_FillValue": -1}})
    assert labels_of(path)["scan"] == ids.tolist()


def test_more_labels_than_records_are_an_error(tmp_path):
    with netCDF4.Dataset(tmp_path / "y.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "i4", "time")[:] = np.arange(9)
        file.createVariable("y", "f8", "time")[:8] = Y[:, 0]
    with pytest.raises(InputError, match=r"'time' have shape \(9,\).*never written"):
        open_targets(tmp_path / "y.nc")


def test_partial_dimension_names_are_kept(tmp_path):
    zarr.create_array(tmp_path / "y", data=np.ones((8, 8)), dimension_names=[None, "sample"])
    assert open_targets(tmp_path / "y").named_sample_axis() == 1


def test_dimensions_named_obs_and_var_are_not_anndata(tmp_path):
    renamed = DATASET.assign_coords(gene=list("abc")).rename(scan="obs", gene="var")
    for path in (netcdf(tmp_path, renamed), store(tmp_path / "y.zarr", renamed)):
        assert labels_of(path)["obs"] == SAMPLES


def test_anndata_is_known_without_its_mark_and_from_its_matrix(tmp_path, opened):
    cells = anndata.AnnData(Y, pd.DataFrame(index=SAMPLES))
    cells.write_zarr(tmp_path / "y.zarr")
    zarr.open_group(tmp_path / "y.zarr", use_consolidated=False).attrs.clear()
    with h5py.File(tmp_path / "y.h5", "w") as file:
        anndata.io.write_elem(file.create_group("mod"), "rna", cells)
    for source in (tmp_path / "y.zarr", tmp_path / "y.zarr/X", tmp_path / "y.h5"):
        assert labels_of(source)["obs"] == SAMPLES


def test_anndata_with_records_for_tables(tmp_path):
    group = zarr.create_group(tmp_path / "y.zarr", zarr_format=2)
    group.create_array("X", data=Y)
    for key, names in (("obs", list("hgfedcba")), ("var", list("xyz"))):
        group.create_array(key, data=np.rec.fromarrays([np.array(names, "S1")], names="index"))
    assert labels_of(tmp_path / "y.zarr") == {"obs": list("hgfedcba"), "var": list("xyz")}


def test_labels_that_cannot_be_read_are_refused(tmp_path, opened):
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["frame/block0_values"] = Y
        file["frame"].attrs["pandas_type"] = np.bytes_("frame")
    for variable in (None, "frame", "frame/block0_values"):
        with pytest.raises(InputError, match="to_hdf.*read_hdf"):
            open_targets(tmp_path / "y.h5", variable=variable)
    with pytest.raises(InputError, match="h5netcdf.*labels.*path"):
        open_targets(opened(h5netcdf.File(netcdf(tmp_path)))["y"])


def test_a_pickled_zarr_array_is_not_read(tmp_path):
    zarr.create_array(
        tmp_path / "y", shape=(8, 3), dtype="f8", zarr_format=2, compressors=numcodecs.Pickle()
    )
    with pytest.raises(InputError, match="pickled"):
        open_targets(tmp_path / "y")


SCALED = {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)}
# The type, the stored values, the attributes and how many of the values are missing.
MARKED = {
    "default_fill": ("f4", [1, 9.969209968386869e36], {}, 1),
    "default_fill_of_integers": ("i4", [1, -2147483647], {}, 1),
    "default_fill_scaled": ("i2", [-32768, -32767, -32766], SCALED, 1),
    "default_fill_beside_a_mark": ("i2", [1, -32767, -9], {"missing_value": np.int16(-9)}, 2),
    "declared_fill": ("i2", [-9, -32767], {"_FillValue": -9}, 1),
    "bytes_have_no_default": ("u1", [0, 255], {}, 0),
    "range": ("f8", [-1, 0, 5, 6], {"valid_range": [0.0, 5.0], "valid_max": 1.0}, 2),
    "minimum": ("f4", [-1, 0.1], {"valid_min": np.float32(0.1)}, 1),
    "maximum_scaled": ("i2", [700, 701, 702], {"valid_max": np.int16(701), **SCALED}, 1),
    "maximum_reversed": ("i2", [1, 2, 3], {"valid_max": np.int16(2), "scale_factor": -2.0}, 1),
    "range_in_other_units": ("i2", [-5, 900], {"valid_range": [185.16, 331.16], **SCALED}, 0),
    "unsigned": ("i1", [1, -1, -127], {"_Unsigned": "true"}, 0),
    "unsigned_marks": (
        "i2",
        [1, -9, -6, -5, -1],
        {"_Unsigned": "true", "_FillValue": -9, "valid_range": np.int16([0, -6]), **SCALED},
        3,
    ),
}


@pytest.mark.filterwarnings("ignore:WARNING. valid_range not used", "ignore:invalid value")
@pytest.mark.parametrize("name", MARKED)
def test_netcdf_values_are_those_of_the_netcdf4_library(tmp_path, opened, name):
    dtype, stored, attrs, missing = MARKED[name]
    path, attrs = tmp_path / "y.nc", dict(attrs)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(stored))
        variable = file.createVariable("y", dtype, "time", fill_value=attrs.pop("_FillValue", None))
        variable[:] = np.array(stored, dtype)
        variable.setncatts(attrs)
    variable = opened(netCDF4.Dataset(path))["y"]
    expected = variable[:].astype(float).filled(np.nan)
    assert np.isnan(expected).sum() == missing
    for source in (
        path,
        variable,
        xr.load_dataset(path, engine="h5netcdf"),
        opened(xr.open_dataset(path, engine="h5netcdf")),
        opened(xr.open_dataset(path, engine="h5netcdf", decode_cf=False)),
    ):
        np.testing.assert_allclose(values_of(source), expected, rtol=1e-6)
    assert variable.mask
    assert variable.scale


def test_only_netcdf_has_a_default_fill_value(tmp_path):
    saturated = xr.DataArray(np.uint16([1, 65535]), name="y")
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["y"] = saturated
    path = store(tmp_path / "y.zarr", saturated)
    for source in (tmp_path / "y.h5", path, xr.open_zarr(path), saturated):
        assert values_of(source).tolist() == [1, 65535]


def test_a_range_does_not_outlive_arithmetic(tmp_path):
    kelvin = xr.DataArray([280.0, 290], name="y", attrs={"valid_min": 200.0})
    with xr.set_options(keep_attrs=True):
        celsius = xr.load_dataarray(netcdf(tmp_path, kelvin)) - 273
    assert values_of(celsius).tolist() == [7, 17]


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_dask_masks_become_nan(dtype):
    masked = np.ma.masked_equal(np.array([1, -9, 3], dtype), -9)
    lazy = da.from_array(masked, chunks=1)
    for source in (lazy, xr.DataArray(lazy), da.ma.masked_equal(da.from_array(masked.data), -9)):
        np.testing.assert_array_equal(values_of(source), [1, np.nan, 3])
    unannounced = da.from_delayed(dask.delayed(masked), masked.shape, dtype)
    if dtype == "f8":
        np.testing.assert_array_equal(values_of(unannounced), [1, np.nan, 3])
    else:
        with pytest.raises(InputError, match="masked values.*astype"):
            values_of(unannounced)


def test_nwb_series_are_in_their_units(tmp_path):
    counts, channels = np.arange(24, dtype="i2").reshape(8, 3), np.float32([1, 2, 4])
    with h5py.File(tmp_path / "y.h5", "w") as file:
        for root in (file, zarr.create_group(tmp_path / "y.zarr")):
            series = root.create_group("series")
            series["data"], series["channel_conversion"] = counts, channels
            series["data"].attrs.update({"conversion": 0.5, "offset": 10.0})
            series.attrs["neurodata_type"] = "ElectricalSeries"
    for name in ("y.h5", "y.zarr"):
        values = values_of(tmp_path / name, (slice(0, 8), slice(1, 3)))
        np.testing.assert_array_equal(values, (counts * channels / 2 + 10)[:, 1:])


def mark(item, kind):
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item


def add_sparse(file, values=Y):
    group, matrix = mark(file.create_group("Y"), "double"), sparse.csc_array(values)
    group.attrs["MATLAB_sparse"] = len(values)
    group.update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))


def add_struct(file, values=Y):
    mark(mark(file.create_group("Y"), "struct").create_dataset("field", data=values.T), "double")


def add_cell(file):
    entry = mark(file.create_dataset("#refs#/a", data=Y.T), "double")
    mark(file.create_dataset("Y", data=[[entry.ref]], dtype=h5py.ref_dtype), "cell")


def add_complex(file):
    mark(file.create_dataset("Y", data=np.rec.fromarrays([Y, Y], names="real,imag")), "double")


def beside_x(path, other):
    """A MATLAB file: version 7.3 if `other` is a function that adds Y to it."""
    if callable(other):
        matlab73(path / "y.mat", X=X)
        with h5py.File(path / "y.mat", "a") as file:
            other(file)
    else:
        scipy.io.savemat(path / "y.mat", {"X": X, "Y": other})
    return path / "y.mat"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"inner": {"field": Y}}, "class 'struct'"),
        (np.array([Y, "text"], object), "class 'cell'"),
        (Y * 1j, "complex"),
        (sparse.csc_array(Y * 1j), "complex"),
        (add_struct, "class 'struct'"),
        (add_cell, "class 'cell'"),
        (add_complex, "complex"),
        (lambda file: add_sparse(file, Y * 1j), "complex"),
    ],
)
def test_an_unreadable_matlab_variable_is_not_passed_over(tmp_path, other, message):
    path = beside_x(tmp_path, other)
    for read in (open_targets, Design):
        with pytest.raises(InputError, match="several arrays.*'X', 'Y'"):
            read(path)
    with pytest.raises(InputError, match=message):
        open_targets(path, variable="Y")
    with pytest.raises(InputError, match=message):
        Design(f"{path}:Y")


@pytest.mark.parametrize(
    "other", [{"tr": 2, "task": "faces"}, "text", lambda file: add_struct(file, np.ones((1, 1)))]
)
def test_matlab_settings_are_passed_over(tmp_path, other):
    np.testing.assert_array_equal(values_of(beside_x(tmp_path, other)), X)


def test_sparse_matlab_73_is_read(tmp_path):
    path = beside_x(tmp_path, add_sparse)
    with pytest.raises(InputError, match="several arrays"):
        open_targets(path)
    np.testing.assert_array_equal(values_of(path, variable="Y"), Y)
    np.testing.assert_array_equal(Design(f"{path}:Y").problem.matrix, Y)


SPARSE_PARTS = {f"Y/{part}": np.arange(3) for part in ("data", "indices", "indptr")}


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("y.h5", {"Y": Y * 1j}, "complex"),
        ("y.h5", {"Y": np.rec.fromarrays(Y.T)}, "records"),
        ("y.h5", SPARSE_PARTS, "sparse matrix"),
        ("y.h5", {"Y": h5py.SoftLink("/gone")}, "link to '/gone'"),
        ("y.h5", {"Y": h5py.ExternalLink("gone.h5", "/Y")}, "link to 'gone.h5'"),
        ("y.zarr", {"Y": Y * 1j}, "complex"),
        ("y.zarr", SPARSE_PARTS, "sparse matrix"),
        ("y.zarr", {"Y/values": Y}, "is a group"),
    ],
)
def test_an_unreadable_array_is_not_passed_over(tmp_path, name, members, message):
    path = tmp_path / name
    with h5py.File(tmp_path / "y.h5", "w") as file:
        root = file if name == "y.h5" else zarr.create_group(path)
        for key, values in {"X": X, **members}.items():
            root[key] = values
    with pytest.raises(InputError, match="several arrays.*'X', 'Y"):
        open_targets(path)
    with pytest.raises(InputError, match=message):
        open_targets(path, variable="Y")


def test_links_are_followed_on_disk_only(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.update(X=Y, alias=h5py.SoftLink("/X"), loop=h5py.SoftLink("/"))
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file.update(X=X, Y=h5py.ExternalLink("other.h5", "/X"))
    np.testing.assert_array_equal(values_of(tmp_path / "other.h5"), Y)
    np.testing.assert_array_equal(values_of(tmp_path / "y.h5", variable="Y"), Y)
    url = f"memory://{tmp_path.name}/y.h5"
    fsspec.filesystem("memory").put(str(tmp_path / "y.h5"), url)
    for source in (tmp_path / "y.h5", url):
        with pytest.raises(InputError, match="several arrays"):
            open_targets(source)
    with pytest.raises(InputError, match="link to 'other.h5'"):
        open_targets(url, variable="Y")


def test_complex_values_are_refused(tmp_path):
    values = Y * 1j
    image = nibabel.Nifti1Image(values[None, None], np.eye(4))
    image.to_filename(tmp_path / "y.nii")
    scipy.io.savemat(tmp_path / "y.mat", {"Y": values}, format="4")
    for source in (
        values,
        da.from_array(values),
        da.from_delayed(dask.delayed(values), Y.shape, float),
        sparse.csr_array(values),
        zarr.array(values),
        image,
        tmp_path / "y.nii",
        tmp_path / "y.mat",
    ):
        with pytest.raises(InputError, match="complex values"):
            values_of(source)


@pytest.mark.parametrize("cached", [False, True])
def test_an_image_keeps_its_current_affine(tmp_path, cached):
    nibabel.Nifti1Image(Y.T[None, None], np.eye(4)).to_filename(tmp_path / "y.nii")
    moved, edited = (nibabel.load(tmp_path / "y.nii") for _ in range(2))
    shifted = np.eye(4) - 90 * np.eye(4, k=3)
    moved.set_sform(shifted, "mni")
    edited.affine[:] = shifted
    for image, code in ((moved, 4), (edited, 2)):
        if cached:
            image.get_fdata()
        export(fit(X, image), "r2", tmp_path / "r2.nii", overwrite=True)
        saved = nibabel.load(tmp_path / "r2.nii")
        np.testing.assert_array_equal(saved.affine, shifted)
        assert saved.header["sform_code"] == code


@pytest.mark.parametrize("name", ["map.nii", "map.dscalar.nii"])
def test_an_exported_integer_keeps_its_width(tmp_path, name):
    path, values = tmp_path / "y.nii", np.tile(Y, 40)
    if name == "map.nii":
        nibabel.Nifti1Image(values.T[None, None], np.eye(4)).to_filename(path)
    else:
        cifti(path, values)
    result = fit(X, path)
    result["status"] = result["status"].astype("int32") + 39_000
    export(result, "status", tmp_path / name)
    assert (nibabel.load(tmp_path / name).get_fdata() == 39_000).all()


def test_a_range_in_unpacked_units_masks_no_packed_value(tmp_path):
    degrees = xr.DataArray([-20.0, 35.5], name="y", attrs={"valid_range": [-50.0, 50.0]})
    packed = {"y": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}}
    path = netcdf(tmp_path, degrees, encoding=packed)
    for source in (path, xr.load_dataset(path)):
        np.testing.assert_allclose(values_of(source), degrees, rtol=1e-6)
