"""One place has many URLs. None of these tests connects to anything."""

import os
from pathlib import PureWindowsPath

import pytest

from fracdask import FracdaskError
from fracdask.files import location, urls
from fracdask.files.location import Location


def assert_same_place(one, other):
    one, other = Location(one), Location(other)
    for outer, inner in ((one, other), (other, one)):
        assert outer.contains(inner)
        assert outer.contains(inner / "coef")
        assert not (outer / "coef").contains(inner)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("s3://lab/y.zarr", "s3a://lab/y.zarr"),
        ("s3://lab/y.zarr", "S3://lab/y.zarr"),
        ("s3://lab/y.zarr", "s3://lab//y.zarr//"),
        ("s3://lab/y.zarr", "s3:///lab/./a/../y.zarr/."),
        ("s3://lab/y.zarr", "s3://lab/y.zarr?versionId=3"),
        ("s3://lab/y.zarr", "s3://key:secret@lab/y.zarr"),
        ("s3://lab/y.zarr", "simplecache::s3://lab/y.zarr"),
        ("s3://lab/y.zarr", "FileCache://::simplecache::S3A://lab/y.zarr/"),
        ("s3://lab/y.zarr", "dir://y.zarr::s3://lab"),
        ("sftp://127.0.0.1/y.zarr", "ssh://me:secret@localhost:22//y.zarr"),
        ("http://127.0.0.1/a b.zarr", "HTTPS://me:secret@127.0.0.1/a%20b.zarr?sesame"),
        ("memory://y.zarr", "memory:///y.zarr"),
    ],
)
def test_spellings_of_a_url(one, other):
    assert_same_place(one, other)


@pytest.mark.parametrize(
    "spelling",
    [
        "data/y.zarr",
        "file://{}/data/y.zarr",
        "FILE://{}/data/y.zarr",
        "local://{}//data/./y.zarr/",
        "simplecache::file://{}/data/y.zarr",
        "{}/data/other/../y.zarr",
        "{}/link.zarr",
        "{}/within/..",
    ],
)
def test_spellings_of_a_path(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/y.zarr/c").mkdir(parents=True)
    (tmp_path / "link.zarr").symlink_to("data/y.zarr")
    (tmp_path / "within").symlink_to("data/y.zarr/c")
    assert_same_place(tmp_path / "data/y.zarr", spelling.format(tmp_path))


def test_one_file_with_two_real_paths(tmp_path):
    (tmp_path / "y.csv").touch()
    os.link(tmp_path / "y.csv", tmp_path / "same.csv")
    assert Location(tmp_path / "same.csv").contains(Location(tmp_path / "y.csv"))


def test_an_archive_holds_its_members(tmp_path):
    member = Location(f"zip://y.zarr::{tmp_path}/all.zip")
    assert Location(tmp_path / "all.zip").contains(member)
    assert (member / "coef").url == f"zip://y.zarr/coef::{tmp_path}/all.zip"
    assert member.name == "y.zarr"


@pytest.mark.parametrize(
    "other", ["s3://lab/y.zarr2", "s3://lab2/y.zarr", "s3://lab/Y.zarr", "s3://lab/y?zarr"]
)
def test_other_places(other):
    for place in map(Location, (other, "memory://lab/y.zarr", "/lab/y.zarr")):
        assert not place.contains(Location("s3://lab/y.zarr"))
        assert not Location("s3://lab/y.zarr").contains(place)


def test_an_unknown_protocol_is_named():
    with pytest.raises(FracdaskError, match="not known: s4"):
        Location("s4://lab/y.zarr").contains(Location("y.zarr"))


@pytest.mark.parametrize("root", ["s3://lab", "http://127.0.0.1?token=x", "/"])
def test_a_root_is_its_own_parent(root):
    assert (Location(root) / "y.zarr").parent.parent.url == root


class WindowsPath(PureWindowsPath):
    """Windows' rules for paths, on a disk without files."""

    def resolve(self):
        return self

    expanduser = resolve

    def exists(self):
        return False


@pytest.mark.parametrize("folder", [r"C:\data", r"\\server\share\data"])
def test_windows_paths(monkeypatch, folder):
    for module in (location, urls):
        monkeypatch.setattr(module, "Path", WindowsPath)
    store = Location(rf"{folder}\y.zarr")
    assert store.name == "y.zarr"
    assert (store / "layers/raw").parent.name == "layers"
    assert WindowsPath(store.parent.url) == WindowsPath(folder)
    assert WindowsPath(store.parent.parent.parent.url) == WindowsPath(folder).parent
    assert Location(folder.upper()).contains(store)
    assert not store.contains(Location(rf"{folder}\y.zarr2"))
