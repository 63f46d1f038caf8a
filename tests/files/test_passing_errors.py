"""Errors that are retried, as NFS and each store's library raise them.

No client of Google's or Azure's is made here: it might look for a metadata server.
"""

import errno
import io
import json
import os
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from azure.core import exceptions as azure
from gcsfs.retry import ChecksumError, validate_response
from google.auth import exceptions as google
from jobs import X, assert_finishes_as_undisturbed, store, values

from fracdask import FracdaskError, fit
from fracdask.engine import overlap
from fracdask.errors import PassingError
from fracdask.files import location
from fracdask.files.location import Location
from fracdask.store import lease

pytestmark = pytest.mark.usefixtures("narrow_blocks")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(location, "sleep", lambda _: None)
    monkeypatch.setattr(overlap, "OUTAGE_POLL_SECONDS", 0)


def from_gcsfs(status):
    with pytest.raises(Exception) as raised:  # noqa: PT011 (each status has its own type)
        validate_response(
            status, json.dumps({"error": {"code": status, "message": "No."}}), "lab/y.zarr"
        )
    return raised.value


def from_azure(status):
    response = SimpleNamespace(status_code=status, reason="No.", text=lambda: "")
    return azure.HttpResponseError(response=response)


def after_failing_once(error):
    calls = count()

    def call(*_):
        if not next(calls):
            raise error
        return "answered"

    return Location("memory://lab").attempt(call)


@pytest.mark.parametrize(
    "error",
    [
        *map(from_gcsfs, (408, 429, 500, 502, 503, 504)),
        ChecksumError(),
        requests.exceptions.ReadTimeout(),
        requests.exceptions.ChunkedEncodingError(),
        google.TransportError(),
        google.RefreshError(retryable=True),
        *map(from_azure, (429, 500, 503)),
        azure.ServiceRequestError("No."),
        azure.ServiceResponseError("No."),
        azure.IncompleteReadError("No."),
    ],
    ids=repr,
)
def test_passing_errors_are_retried(error):
    assert after_failing_once(error) == "answered"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (from_gcsfs(400), "cannot be used"),
        (from_gcsfs(401), "refused"),
        (from_gcsfs(403), "refused"),
        (from_gcsfs(404), "does not exist"),
        (google.RefreshError("invalid_grant"), "refused"),
        (from_azure(400), "cannot be used"),
        (from_azure(403), "refused"),
        (azure.ClientAuthenticationError("No."), "refused"),
    ],
)
def test_lasting_errors_are_not(error, message):
    with pytest.raises(FracdaskError, match=message):
        after_failing_once(error)


def stale():
    return OSError(errno.ESTALE, os.strerror(errno.ESTALE))


def stale_once(monkeypatch, part, mode):
    """The first such file opens, and then fails: so NFS treats one that another host replaced."""
    failed = []

    class Stale(io.FileIO):
        def readinto(self, _):
            raise stale()

        write = writelines = read = readinto

    def opened(path, how):
        can_open = how == "wb" or os.path.exists(path)
        if part in str(path) and how == mode and can_open and not failed:
            failed.append(path)
            return Stale(path, how)
        return open(path, how)

    monkeypatch.setattr(location, "open", opened, raising=False)
    return failed


@pytest.mark.parametrize("part", [lease.FOLDER, "y.zarr/c/", "y.zarr/zarr.json"])
def test_a_stale_handle_on_reading(tmp_path, monkeypatch, part):
    targets, failed = store(tmp_path / "y.zarr", 3), stale_once(monkeypatch, part, "rb")
    assert_finishes_as_undisturbed(fit(X, targets, out=tmp_path / "out"), fit(X, values(3)))
    assert failed


@pytest.mark.parametrize("function", ["fsync", "replace", "listdir"])
def test_a_stale_handle_on_writing(tmp_path, monkeypatch, function):
    real, calls = getattr(os, function), count()

    def failing(*arguments):
        if next(calls) in (0, 3):
            raise stale()
        return real(*arguments)

    expected = fit(X, values(3))
    monkeypatch.setattr(os, function, failing)
    assert_finishes_as_undisturbed(fit(X, values(3), out=tmp_path / "out"), expected)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_stale_handle_on_a_single_file(tmp_path, monkeypatch):
    np.save(tmp_path / "y.npy", values(3))
    real, calls = np.memmap.__new__, count()

    def mapped(*arguments):
        if not next(calls):
            raise stale()
        return real(*arguments)

    monkeypatch.setattr(np.memmap, "__new__", mapped)
    assert_finishes_as_undisturbed(fit(X, tmp_path / "y.npy"), fit(X, values(3)))
    assert next(calls) > 1


def test_scratch_is_not_written_again_from_spent_parts(tmp_path, monkeypatch):
    stale_once(monkeypatch, "piece", "wb")
    with pytest.raises(PassingError):
        Location(tmp_path).write_scratch("piece", iter([np.ones(3)]))


def test_a_lease_that_is_being_signed_is_still_held(tmp_path, monkeypatch):
    with lease.leased(Location(tmp_path)) as held:
        (tmp_path / held.key).write_bytes(b"")
        monkeypatch.setattr(lease, "sleep", lambda _: held.sign())
        assert held.is_held()
