"""Web servers that hide what they lack, or give no ranges or no lengths."""

import gzip
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from jobs import CHUNK, SAMPLES, X, assert_finishes_as_undisturbed, store, values
from servers import serving

from fracdask import FracdaskError, fit, open_result, open_targets
from fracdask.errors import FracdaskWarning
from fracdask.files import seekable
from fracdask.files.location import Location

pytestmark = pytest.mark.usefixtures("narrow_blocks")
SERVERS = {
    "full": {},
    "403": {"absent": 403},
    "no ranges": {"ranges": False},
    "no lengths": {"lengths": False},
    "neither": {"ranges": False, "lengths": False},
}
on_each_server = pytest.mark.parametrize("habits", SERVERS.values(), ids=SERVERS)


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = server.folder / self.path.lstrip("/")
        if server.forbids(path):
            return self.send_error(403)
        if not path.is_file():
            return self.send_error(server.absent)
        body = path.read_bytes()
        wanted = server.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if wanted:
            first, last = wanted.groups()
            body = body[int(first) : int(last or len(body)) + 1] if first else body[-int(last) :]
        self.send_response(206 if wanted else 200)
        if server.lengths:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def web(folder, absent=404, ranges=True, lengths=True, forbids=lambda _: False):
    with serving(Files) as server:
        server.folder, server.absent, server.forbids = folder, absent, forbids
        server.ranges, server.lengths = ranges, lengths
        yield f"http://127.0.0.1:{server.server_port}"


def write(path, targets):
    match "".join(path.suffixes):
        case ".npy":
            np.save(path, targets)
        case ".nii" | ".nii.gz":
            nibabel.Nifti1Image(targets.T.reshape(5, 10, -1, SAMPLES), np.eye(4)).to_filename(path)
        case ".h5":
            with h5py.File(path, "w") as file:
                file["y"] = targets
        case ".parquet":
            pd.DataFrame(targets[:, :20]).add_prefix("v").to_parquet(path)
        case ".csv.gz":
            with gzip.open(path, "wb") as file:
                np.savetxt(file, targets, delimiter=",")


@on_each_server
@pytest.mark.parametrize("name", ["y.npy", "y.nii", "y.nii.gz", "y.h5", "y.parquet", "y.csv.gz"])
def test_single_files(tmp_path, monkeypatch, habits, name):
    monkeypatch.setattr(seekable, "BUFFER_BYTES", 4096)
    write(tmp_path / name, values(2))
    with web(tmp_path, **habits) as url:
        result = fit(X, f"{url}/{name}", storage_options={"block_size": 2**15})
    assert_finishes_as_undisturbed(result, fit(X, tmp_path / name))


@on_each_server
def test_shards_and_results(tmp_path, habits):
    store(tmp_path / "y.zarr", 4, shards=(SAMPLES, 4 * CHUNK))
    expected = fit(X, tmp_path / "y.zarr", out=tmp_path / "fit.zarr").compute()
    with web(tmp_path, **habits) as url:
        assert_finishes_as_undisturbed(fit(X, f"{url}/y.zarr"), expected)
        assert_finishes_as_undisturbed(open_result(f"{url}/fit.zarr"), expected)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidated", [False, True])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_labels_where_absent_keys_are_forbidden(tmp_path, zarr_format, consolidated):
    labelled = xr.DataArray(values(2), {"voxel": range(5, 505)}, ["scan", "voxel"], name="y")
    labelled.to_zarr(tmp_path / "y.zarr", zarr_format=zarr_format, consolidated=consolidated)
    with web(tmp_path, absent=403) as url:
        result = fit(X, open_targets(f"{url}/y.zarr", variable="y"))
    assert_finishes_as_undisturbed(result, fit(X, labelled))


def test_a_forbidden_chunk_is_absent_only_if_the_server_hides_absence(tmp_path):
    zarr.open_array(store(tmp_path / "y.zarr", 3))[:, :CHUNK] = 0
    with web(tmp_path, absent=403) as url, pytest.warns(FracdaskWarning, match="fill value"):
        assert fit(X, f"{url}/y.zarr").attrs["absent_chunks"] == 1
    with (
        web(tmp_path, forbids=lambda path: path.name == "1") as url,
        pytest.raises(FracdaskError, match="c/0/1 is refused"),
    ):
        fit(X, f"{url}/y.zarr")


def test_access_that_lapses_is_not_absence(tmp_path):
    store(tmp_path / "y.zarr", 1)
    lapsed = False
    with web(tmp_path, absent=403, forbids=lambda _: lapsed) as url:
        targets = Location(f"{url}/y.zarr")
        assert targets.read("c/0/9") is None
        lapsed = True
        # A reader looks at the metadata again after each absent chunk.
        with pytest.raises(FracdaskError, match="refused"):
            targets.read("zarr.json")


@pytest.mark.parametrize("name", ["typo.zarr", "typo.npy"])
@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "does not exist"), (403, "refused, or it does not exist"), (400, "cannot be used.*400")],
)
def test_the_message_follows_the_status(tmp_path, name, status, message):
    with web(tmp_path, absent=status) as url, pytest.raises(FracdaskError, match=message):
        fit(X, f"{url}/{name}")


@on_each_server
def test_a_truncated_file(tmp_path, habits):
    np.save(tmp_path / "y.npy", values(2))
    (tmp_path / "y.npy").write_bytes((tmp_path / "y.npy").read_bytes()[:-8])
    with web(tmp_path, **habits) as url, pytest.raises(FracdaskError, match="truncated"):
        fit(X, f"{url}/y.npy")
