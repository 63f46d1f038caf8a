import logging
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler
from itertools import count
from threading import Event

import fsspec
import pytest
import xarray as xr
import zarr
from jobs import OPERATIONS, X, assert_finishes_as_undisturbed, store, values
from neighbours import assert_replaces_only_itself
from servers import KEY, SECRET, Minio, proxy, s3_options, serving

from fracdask import FracdaskError, fit, fit_cv, open_result, predict
from fracdask.engine import overlap
from fracdask.files import location
from fracdask.store.blocks import BlockStore

pytestmark = pytest.mark.usefixtures("narrow_blocks")
BLOCKS, TARGETS, OUT = 12, "s3://lab/y.zarr", "s3://lab/out.zarr"


@pytest.fixture
def s3(tmp_path, need):
    need(shutil.which("minio"), "the S3 tests need MinIO (conda-forge's minio-server)")
    with Minio(tmp_path / "s3") as server:
        store(TARGETS, BLOCKS, storage_options=server.options)
        yield server


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.slow
def test_s3_to_s3_with_resume_and_overwrite(s3, on_cluster, request, caplog):
    caplog.set_level(logging.DEBUG, "fracdask")
    run = {"out": OUT, "storage_options": s3.options}
    run["client"] = request.getfixturevalue("client") if on_cluster else None
    assert_finishes_as_undisturbed(fit(X, TARGETS, **run), fit(X, values(BLOCKS)))
    assert fit(X, TARGETS, **run).encoding["reused_blocks"] == BLOCKS
    with pytest.raises(FracdaskError, match="another job"):
        fit_cv(X, TARGETS, **run)
    result, expected = fit_cv(X, TARGETS, overwrite=True, **run), fit_cv(X, values(BLOCKS))
    assert_finishes_as_undisturbed(xr.open_zarr(OUT, storage_options=s3.options), expected)
    assert_finishes_as_undisturbed(
        predict(OUT, X, storage_options=s3.options), predict(expected, X)
    )

    assert_finishes_as_undisturbed(predict(result, X), predict(expected, X))
    with pytest.raises(FracdaskError, match="overlaps"):
        predict(result, X, overwrite=True, **run)

    filesystem = fsspec.filesystem("s3", skip_instance_cache=True, **s3.options)
    stored = filesystem.cat("lab/out.zarr", recursive=True, on_error="omit")
    assert not any("/r2/" in name for name in stored)
    everything = f"{stored}{result!r}{result.attrs}{result.encoding}{caplog.text}"
    assert KEY not in everything
    assert SECRET not in everything


@pytest.mark.parametrize("name", ["fit[1]", "fit*", "fit?"])
@pytest.mark.slow
def test_a_name_on_s3_is_no_pattern(s3, name):
    assert_replaces_only_itself("s3://lab", name, s3.options)


@pytest.mark.parametrize("name", ["fit[1]", "fit*", "fit?"])
@pytest.mark.parametrize("protocol", ["memory", "file"])
def test_a_name_elsewhere_is_no_pattern(tmp_path, protocol, name):
    assert_replaces_only_itself(f"{protocol}://{tmp_path}", name, {})


def test_brackets_where_a_host_could_be():
    assert location.Location("memory://fit[1].zarr").read("zarr.json") is None


@pytest.mark.parametrize("out", ["s3a://lab/y.zarr/fit", "S3://lab/y.zarr/fit/"])
def test_out_never_lies_in_an_input_on_s3(s3, out):
    with pytest.raises(FracdaskError, match="overlaps the input"):
        fit(X, TARGETS, out=out, overwrite=True, storage_options=s3.options)


def test_an_open_zarr_array_on_s3(s3):
    opened = zarr.open_array(TARGETS, mode="r", storage_options=s3.options)
    assert_finishes_as_undisturbed(fit(X, opened), fit(X, values(BLOCKS)))


@pytest.mark.parametrize(
    ("targets", "out", "changed", "message"),
    [
        (TARGETS, None, {"secret": "wrong-secret"}, "refused.*credentials"),
        (None, OUT, {"key": "wrong-key"}, "refused.*credentials"),
        ("s3://absent/y.zarr", None, {}, "does not exist"),
        (None, "s3://absent/out.zarr", {}, "does not exist.*bucket"),
        (None, TARGETS, {}, "not a fracdask result"),
    ],
)
def test_lasting_failures_are_not_retried(s3, monkeypatch, targets, out, changed, message):
    monkeypatch.setattr(location, "sleep", lambda _: pytest.fail("retried"))
    with pytest.raises(FracdaskError, match=message) as raised:
        fit(X, targets or values(1), out=out, storage_options=s3.options | changed)
    shown = "".join(traceback.format_exception(raised.value))
    assert not any(secret in shown for secret in (KEY, SECRET, "wrong-"))
    assert not (s3.folder / "absent").exists()


def test_a_tenth_of_the_requests_answered_503(s3):
    with proxy(s3.port, failing=0.1) as flaky:
        result = OPERATIONS["shared"](
            TARGETS, out=OUT, storage_options=s3_options(flaky.server_port)
        )
        assert_finishes_as_undisturbed(result, OPERATIONS["shared"](values(BLOCKS)))
    assert flaky.refused > 10


def test_the_server_stops_and_restarts(s3, monkeypatch):
    monkeypatch.setattr(location, "RETRY_PAUSES", (0.01,))
    monkeypatch.setattr(overlap, "OUTAGE_POLL_SECONDS", 0.1)
    failed, commit, commits = Event(), BlockStore.commit, count()

    def interrupted(*arguments):
        if next(commits) == 4:
            s3.stop()
        try:
            return commit(*arguments)
        except FracdaskError:
            failed.set()
            raise

    monkeypatch.setattr(BlockStore, "commit", interrupted)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(fit, X, TARGETS, out=OUT, storage_options=s3.options)
        assert failed.wait(60)
        s3.start()
        assert_finishes_as_undisturbed(job.result(120), fit(X, values(BLOCKS)))


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def test_reading_over_flaky_http(tmp_path):
    labelled = xr.DataArray(values(8), dims=["scan", "voxel"], name="y").chunk(voxel=250)
    labelled.assign_coords(voxel=range(5, 2005)).to_zarr(tmp_path / "y.zarr", zarr_format=2)
    expected = fit(X, tmp_path / "y.zarr", out=tmp_path / "fit.zarr").compute()
    with (
        serving(partial(QuietFiles, directory=tmp_path)) as files,
        proxy(files.server_port, failing=0.1) as flaky,
    ):
        url = f"http://reader:hunter2@127.0.0.1:{flaky.server_port}"
        result = fit(X, f"{url}/y.zarr?token=sesame")
        assert_finishes_as_undisturbed(result, expected)
        assert_finishes_as_undisturbed(open_result(f"{url}/fit.zarr"), expected)
        with pytest.raises(FracdaskError, match="does not exist") as absent:
            fit(X, f"{url}/typo.zarr?token=sesame")
        with pytest.raises(FracdaskError, match="can only be read") as unwritable:
            fit(X, values(1), out=f"{url}/out.zarr")
    shown = f"{result.attrs}{absent.value}{unwritable.value}"
    assert "hunter2" not in shown
    assert "sesame" not in shown


def test_another_fsspec_file_system(tmp_path):
    targets, out = store(f"memory:/{tmp_path}/y.zarr", 3), f"memory:/{tmp_path}/out.zarr"
    fit_cv(X, targets, out=out)
    assert_finishes_as_undisturbed(fit(X, targets, out=out, overwrite=True), fit(X, values(3)))
