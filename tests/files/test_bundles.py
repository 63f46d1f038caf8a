"""Zipped Zarr and kerchunk's references."""

import json
import os
import pickle
import zipfile

import anndata
import numcodecs
import pandas as pd
import pytest
import zarr
from cases import assert_same_values
from formats import FORMATS, SAMPLES, X, Y, cells, references, zipped
from test_web import web

from fracdask import Design, FracdaskError, fit, open_targets

DESIGN = pd.DataFrame(X, SAMPLES)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_fits(source, client=None, **options):
    result = fit(DESIGN, open_targets(source, **options), client=client)
    assert_same_values(result, fit(X, Y), 2e-5)


def edited(path, change):
    listing = json.loads(path.read_text())
    change(listing)
    path.write_text(json.dumps(listing))
    return path


def test_spellings_reach_workers_in_another_folder(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    zipped(tmp_path / "y.zarr.zip", folder="y.zarr", zarr_format=2)
    references(tmp_path / "y.json")
    for url in ("y.zarr.zip", "zip::y.zarr.zip", "zip://y.zarr/bold::y.zarr.zip"):
        assert_fits(url, client)
    assert_fits("reference://", client, storage_options={"fo": "y.json"})
    assert_fits("reference://y::y.json")


def test_on_the_web(tmp_path):
    zipped(tmp_path / "y.zarr.zip")
    references(tmp_path / "y.json")
    (tmp_path / "y").write_bytes(FORMATS["hdf5"](tmp_path).read_bytes())
    with web(tmp_path) as url:
        for name in ("y.zarr.zip", "y.json", "y"):
            assert_fits(f"{url}/{name}")
    with web(tmp_path, ranges=False) as url, pytest.raises(FracdaskError, match="Download"):
        open_targets(f"{url}/y.zarr.zip")


@pytest.mark.parametrize(
    "url",
    ["../y.bin", "{}/y.bin", "file://{}/own/../y.bin", "{}/own2/y.bin", ".keys/y.bin", "up/y.bin"],
)
def test_references_stay_in_their_folder(tmp_path, url):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/up").symlink_to(tmp_path)
    with pytest.raises(FracdaskError, match="outside its own folder.*trusted"):
        open_targets(references(tmp_path / "own/y.json", url.format(tmp_path)))


def test_a_server_is_asked_only_once_it_is_trusted(tmp_path):
    asked = []
    (tmp_path / "own").mkdir()
    with web(tmp_path, forbids=asked.append) as url:
        path = references(tmp_path / "y.json", f"{url}/y.bin")
        for trusted in ([], [url[:-1]], [f"{url}/own"]):
            with pytest.raises(FracdaskError, match="outside its own folder"):
                open_targets(path, storage_options={"trusted": trusted})
        assert not asked
        assert_fits(path, storage_options={"trusted": [url]})
        for address in (tmp_path / "y.bin", f"{url}/own/%2e%2e/y.bin", f"{url}/own/a::{url}/y.bin"):
            references(tmp_path / "own/y.json", str(address))
            with pytest.raises(FracdaskError, match="outside its own folder"):
                open_targets(f"{url}/own/y.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.update(gen=[{"key": "{{i}}"}]), "run as a program"),
        (lambda own: own["templates"].update(u="{{ 7 * 7 }}"), "template is more than a name"),
        (lambda own: own["templates"].update(u="y" * 5000), "over 4,096 characters"),
        (lambda own: own["refs"].update(a=["y.bin", -1, 2]), "neither data nor"),
        (lambda own: own["refs"].update(a=["y.bin", 0, 2**40]), "the limit is"),
        (lambda own: own["refs"].update({"a/" * 70: ""}), "over 64 deep"),
        (lambda own: own["templates"].update(u="gone.bin"), "gone.bin, which is missing"),
        (lambda own: own["refs"].update({"y/2.0": ["y.bin", 25_000, 9600]}), "shorter than"),
    ],
)
def test_bad_references_are_named(tmp_path, change, message):
    with pytest.raises(FracdaskError, match=message):
        fit(X, edited(references(tmp_path / "y.json"), change))


def test_the_limits_of_bundles(tmp_path, monkeypatch):
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(FracdaskError, match="nested too deeply"):
        open_targets(tmp_path / "deep.json")
    with pytest.raises(FracdaskError, match="references' own file"):
        open_targets("simplecache::reference://y.npy", storage_options={"fo": "y.json"})
    monkeypatch.setattr("fracdask.files.references.LARGEST_FILE", 10)
    with pytest.raises(FracdaskError, match="larger than"):
        open_targets(references(tmp_path / "y.json"))
    monkeypatch.setattr("fracdask.files.members.LARGEST_METADATA", 10)
    with zipfile.ZipFile(tmp_path / "y.zip", "w") as archive:
        archive.writestr("zarr.json", " " * 11)
    with pytest.raises(FracdaskError, match="the limit is 10"):
        open_targets(tmp_path / "y.zip")


def test_the_files_that_references_name_are_inputs(tmp_path):
    with pytest.raises(FracdaskError, match="overlaps the input"):
        fit(X, references(tmp_path / "y.json"), out=tmp_path / "y.bin", overwrite=True)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_pickle_in_an_anndata_is_run(tmp_path):
    path, data = tmp_path / "y.zarr", cells()
    data.obs["dose"] = X[:, 0]
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=2), "/", data)
    ids = max(path.glob("obs/_index/**/.zarray")).parent  # a newer anndata has values and a mask
    described = json.loads((ids / ".zarray").read_text())
    described["compressor"] = numcodecs.Pickle().get_config()
    (ids / ".zarray").write_text(json.dumps(described))
    (ids / "0").write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    for read, part in (
        (open_targets, ""),
        (Design, ":dose"),
        (Design, f"/{ids.relative_to(path)}"),
    ):
        with pytest.raises(FracdaskError, match="pickled"):
            read(f"{path}{part}")
    assert not (tmp_path / "ran").exists()
