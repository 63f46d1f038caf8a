import gzip
from itertools import count

import h5py
import numpy as np
import pytest
from jobs import SAMPLES, X, assert_finishes_as_undisturbed, store, values
from neighbours import assert_replaces_only_itself
from sftp_server import PASSWORD, serving_sftp

from fracdask import FracdaskError, fit
from fracdask.engine import overlap
from fracdask.files import location
from fracdask.store.blocks import BlockStore

pytestmark = pytest.mark.usefixtures("narrow_blocks")


@pytest.fixture
def sftp(tmp_path):
    with serving_sftp(tmp_path) as server:
        yield server


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.slow
def test_from_shards_to_a_result_that_resumes(sftp, tmp_path, on_cluster, request):
    store(tmp_path / "y.zarr", 4, shards=(SAMPLES, 500))
    run = {"out": f"{sftp.url}/out.zarr", "storage_options": sftp.options}
    run["client"] = request.getfixturevalue("client") if on_cluster else None
    assert_finishes_as_undisturbed(fit(X, f"{sftp.url}/y.zarr", **run), fit(X, values(4)))
    assert fit(X, f"{sftp.url}/y.zarr", **run).encoding["reused_blocks"] > 0
    assert len(sftp.connections) <= (3 if on_cluster else 1)


@pytest.mark.parametrize("name", ["y.npy", "y.h5", "y.csv.gz"])
def test_single_files(sftp, tmp_path, name):
    np.save(tmp_path / "y.npy", values(2))
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["y"] = values(2)
    with gzip.open(tmp_path / "y.csv.gz", "wb") as file:
        np.savetxt(file, values(2), delimiter=",")
    result = fit(X, f"{sftp.url}/{name}", storage_options=sftp.options)
    assert_finishes_as_undisturbed(result, fit(X, tmp_path / name))


def test_a_name_is_no_pattern(sftp):
    assert_replaces_only_itself(f"{sftp.url}/lab", "fit[1]", sftp.options)


def test_a_lost_connection_is_made_again(sftp, monkeypatch):
    monkeypatch.setattr(overlap, "OUTAGE_SECONDS", 0)
    commit, commits = BlockStore.commit, count()

    def cut_off(*arguments):
        if next(commits) == 1:
            sftp.hang_up()
        return commit(*arguments)

    monkeypatch.setattr(BlockStore, "commit", cut_off)
    result = fit(X, values(3), out=f"{sftp.url}/out.zarr", storage_options=sftp.options)
    assert_finishes_as_undisturbed(result, fit(X, values(3)))
    assert len(sftp.connections) == 2


@pytest.mark.parametrize(
    ("name", "password", "message"),
    [
        ("y.npy", "wrong-password", "refused.*credentials"),
        ("y.npy", PASSWORD, "does not exist"),
        ("y?.npy", PASSWORD, "Rename it"),
    ],
)
def test_lasting_failures_are_not_retried(sftp, monkeypatch, name, password, message):
    monkeypatch.setattr(location, "sleep", lambda _: pytest.fail("retried"))
    with pytest.raises(FracdaskError, match=message) as raised:
        fit(X, f"{sftp.url}/{name}", storage_options=sftp.options | {"password": password})
    assert password not in str(raised.value)
