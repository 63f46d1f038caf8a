import asyncio
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from cases import assert_same_values

from fracdask import FracdaskError, FracdaskWarning, fit, open_result, open_targets

X = np.random.default_rng(0).normal(size=(40, 4))
Y = np.random.default_rng(1).normal(size=(40, 300))
SCANS, GENES = [f"s{i}" for i in range(40)], [f"g{i}" for i in range(300)]
LABELLED = xr.DataArray(Y, {"scan": SCANS, "gene": GENES}, name="y").assign_coords(
    chromosome=("gene", np.arange(300) % 7)
)


def stored(path, array=LABELLED, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        array.to_zarr(path, consolidated=False, **options)
    return path


def plain(path, **options):
    zarr.create_array(path, data=Y, **options)
    return path


CONTAINERS = {
    "fortran": lambda _: np.asfortranarray(Y),
    "list": lambda _: Y.tolist(),
    "dask": lambda _: da.from_array(Y, chunks=(40, 70)),
    "dask_by_sample": lambda _: da.from_array(Y, chunks=(7, 300)),
    "frame": lambda _: pd.DataFrame(Y),
    "xarray_transposed": lambda _: LABELLED.T,
    "xarray_dask": lambda _: LABELLED.chunk(gene=50),
    "xarray_lazy": lambda path: xr.open_zarr(stored(path), consolidated=False, chunks=None).y,
    "dataset": lambda _: LABELLED.to_dataset(),
    "zarr2": lambda path: plain(path, zarr_format=2, chunks=(40, 64)),
    "zarr3": lambda path: str(plain(path, chunks=(16, 64))),
    "shards": lambda path: plain(path, chunks=(40, 20), shards=(40, 100)),
    "zarr_object": lambda path: zarr.open_array(plain(path), mode="r"),
    "zarr_in_memory": lambda _: zarr.array(Y, chunks=(40, 32)),
    "group2": lambda path: stored(path, zarr_format=2),
    "group3": lambda path: stored(path, LABELLED.T),
    "array_in_group": lambda path: stored(path) / "y",
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_container_does_not_matter(tmp_path, container, on_cluster, request):
    client = request.getfixturevalue("client") if on_cluster else None
    result = fit(X, CONTAINERS[container](tmp_path / "y.zarr"), client=client)
    assert_same_values(result, fit(X, Y))


@pytest.mark.parametrize("container", ["xarray_transposed", "group2", "group3", "array_in_group"])
def test_labels_reach_the_stored_result_and_match_samples(tmp_path, rng, container):
    order = rng.permutation(40)
    design = pd.DataFrame(X, SCANS, ["face", "house", "cat", "shoe"]).iloc[order]
    fit(design, CONTAINERS[container](tmp_path / "y.zarr"), out=tmp_path / "out.zarr")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = [xr.open_zarr(tmp_path / "out.zarr", consolidated=c) for c in (None, False)]
    for result in (*results, open_result(tmp_path / "out.zarr")):
        assert_same_values(result, fit(X, Y))
        picked = result.coef.sel(fraction=0.3, target="g10", regressor="house")
        assert (picked.gene, picked.chromosome) == ("g10", 3)
        assert (
            result.status.flag_meanings.split()[result.status.flag_values.index(2)] == "non_finite"
        )


def test_sample_labels_that_differ_are_listed():
    with pytest.raises(FracdaskError, match="1 in the design but not in the targets.*'other'"):
        fit(pd.DataFrame(X, ["other", *SCANS[1:]]), LABELLED)
    with pytest.raises(FracdaskError, match="of the design repeat.*'s1'"):
        fit(pd.DataFrame(X, ["s1", *SCANS[1:]]), LABELLED)


def test_identical_repeated_labels_match_and_repeated_genes_stay(tmp_path):
    runs = np.repeat(["a", "b"], 20)
    result = fit(pd.DataFrame(X, runs), pd.DataFrame(Y, runs, ["g"] * 300), out=tmp_path / "o")
    assert_same_values(result, fit(X, Y))
    assert set(result.target.values) == {"g"}


def test_dates_match_dates(tmp_path):
    days = pd.date_range("2020-01-01", periods=40)
    path = stored(tmp_path / "y.zarr", LABELLED.assign_coords(scan=days))
    assert_same_values(fit(pd.DataFrame(X, days)[::-1], path), fit(X, Y))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_decoded(tmp_path, zarr_format):
    values = LABELLED.where(Y[3, 5] != LABELLED) + 100
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 100.0, "_FillValue": -32768}
    path = stored(tmp_path / "y", values, zarr_format=zarr_format, encoding={"y": packing})
    with pytest.warns(FracdaskWarning, match="1 of 300"):
        result, expected = (
            fit(X, y) for y in (path, xr.open_zarr(path, consolidated=False).y.values)
        )
    assert_same_values(result, expected, 1e-6)


def test_zeros_stay_zeros_in_format_2(tmp_path):
    counts = np.random.default_rng(0).poisson(1, Y.shape)
    group = zarr.create_group(tmp_path / "y", zarr_format=2)
    group.create_array("y", data=counts, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["a", "b"]})
    assert_same_values(fit(X, tmp_path / "y"), fit(X, counts))


def test_several_variables_need_a_choice(tmp_path):
    path = stored(tmp_path / "y", xr.Dataset({"y": LABELLED, "other": LABELLED * 2}))
    with pytest.raises(FracdaskError, match="several arrays.*'other', 'y'"):
        open_targets(path)
    with pytest.raises(FracdaskError, match="no variable 'z'.*'other', 'y'"):
        open_targets(path, variable="z")
    assert_same_values(fit(X, open_targets(path, variable="y")), fit(X, Y))


def test_absent_chunks_are_counted_but_an_empty_file_is_an_error(tmp_path):
    path = plain(tmp_path / "y", chunks=(40, 100))
    (path / "c/0/1").unlink()
    with pytest.warns(FracdaskWarning, match="1 chunks"):
        result = fit(X, path)
    assert (result.absent_chunks, result.count_constant) == (1, 100)
    (path / "c/0/1").touch()
    with pytest.raises(FracdaskError, match="c/0/1 is an empty file"):
        fit(X, path)
    (path / "c/0/1").write_bytes(b"not a chunk")
    with pytest.raises(FracdaskError, match="cannot be decoded"):
        fit(X, path)


def test_a_vanished_array_is_an_error(tmp_path):
    targets = open_targets(plain(tmp_path / "y"))
    (tmp_path / "y").rename(tmp_path / "moved")
    with pytest.raises(FracdaskError, match="vanished"):
        fit(X, targets)


def test_a_coordinate_cannot_replace_a_variable_or_leave_the_store(tmp_path):
    values = LABELLED.rename(chromosome="alpha").assign_coords({"../x": ("gene", np.arange(300))})
    result = fit(X, values, out=tmp_path / "out")
    assert {"target_alpha", "target_.._x"} <= set(result.coords)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_reading_inside_a_running_event_loop_as_in_a_notebook(tmp_path):
    async def cell():
        return fit(X, open_targets(Y, mask=zarr.create_array(tmp_path / "m", data=np.ones(300))))

    assert_same_values(asyncio.run(cell()), fit(X, Y))
