import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import fracdask

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# Idle BLAS threads would spin on the core that another test process needs.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

# Cloud clients in the tests may know only dummy keys and a loopback endpoint.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummykey",
    AWS_SECRET_ACCESS_KEY="dummysecret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def need():
    """Skip for a missing outside resource, except in CI, which must have them all."""

    def check(found, reason):
        if not found:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
        return found

    return check


@pytest.fixture
def data(need):
    need(SHARED_DATA.is_dir(), "the real data sets are not at ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def scheduler_address():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(scheduler_address):
    """A client of two worker processes. It is not the default client."""
    from distributed import Client

    with Client(scheduler_address, set_as_default=False) as opened:
        yield opened


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in a scratch folder: (status, stdout, stderr)."""
    from fracdask.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    monkeypatch.setattr("warnings.formatwarning", warnings.formatwarning)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", [fracdask.__name__, *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def narrow_blocks(monkeypatch):
    """Make every block one input chunk wide, so that small jobs have many."""
    monkeypatch.setattr("fracdask.engine.plan._preferred_width", lambda *_: 250)
