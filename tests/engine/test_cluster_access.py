"""Only its owner can use a cluster that we start, or read about it."""

import http.client
import json
import os
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
from distributed import Security
from jobs import X, store, values
from servers import assert_refuses_strangers, wait_until

import fracdask
from fracdask import FracdaskError
from fracdask.engine.launch import queue_cluster

OPTIONS = {"cores": 1, "memory": "1GB", "scheduler_options": {"host": "127.0.0.1"}}


def status_of(port, page):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", page)
    return connection.getresponse().status


def assert_serves_no_pages(client):
    info = client.scheduler_info(n_workers=-1)
    for node in (info, *info["workers"].values()):
        for page in ("/health", "/status", "/metrics", "/info/main/logs.html"):
            assert status_of(node["services"]["dashboard"], page) == 404


def assert_is_private(client):
    (worker,) = client.scheduler_info()["workers"].items()
    for address in (client.scheduler.address, worker[0], worker[1]["nanny"]):
        assert_refuses_strangers(address)
    assert_serves_no_pages(client)
    assert client.submit(abs, -1).result(60) == 1


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Commands that keep the job's script in `script` and run nothing. Returns our own folder."""
    commands, folder = tmp_path / "bin", tmp_path / "my work"
    commands.mkdir(), folder.mkdir()
    submit = f'cp "$1" {tmp_path}/new && mv {tmp_path}/new {tmp_path}/script; echo 1'
    for name, text in {"sbatch": submit, "qsub": submit, "scancel": "", "qdel": ""}.items():
        (commands / name).write_text(f"#!/bin/sh\n{text}\n")
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.chdir(folder)
    return folder


def test_a_local_cluster_is_private():
    with fracdask.local_cluster(1) as client:
        assert_is_private(client)
        with pytest.raises(FracdaskError, match="a client that has its keys"):
            fracdask.fit(X, values(1), client=client.scheduler.address)


def test_a_dashboard_on_request(queue):
    asked = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    for cluster in (
        fracdask.local_cluster(0, dashboard=True),
        queue_cluster("slurm", 1, OPTIONS | asked),
    ):
        with cluster as client:
            assert status_of(client.scheduler_info()["services"]["dashboard"], "/status") == 200
            assert_refuses_strangers(client.scheduler.address)


@pytest.mark.parametrize("kind", ["slurm", "pbs"])
def test_a_queue_cluster_is_private(queue, kind):
    script = queue.parent / "script"
    with queue_cluster(kind, 1, OPTIONS) as client:
        (keys,) = queue.iterdir()
        assert stat.S_IMODE(keys.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in keys.iterdir()} == {0o600}
        job = subprocess.Popen(["bash", script], stderr=subprocess.PIPE, start_new_session=True)
        try:
            client.wait_for_workers(1, timeout=90)
            assert_is_private(client)
            processes = psutil.Process(job.pid).children(recursive=True)
            shown = script.read_text() + str([(p.cmdline(), p.environ()) for p in processes])
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            log = job.communicate()[1].decode()
        assert (keys / "key").read_text().splitlines()[2] not in shown + log
    assert not list(queue.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_keys(queue, tmp_path, number):
    store(tmp_path / "y", 1), np.save(tmp_path / "x.npy", X)
    cluster = {"kind": "slurm", "workers": 1, "memory": "1GB", "options": OPTIONS}
    job = {"design": "x.npy", "targets": "y", "run": {"out": "out", "cluster": cluster}}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    with subprocess.Popen([sys.executable, "-m", "fracdask", "run", tmp_path / "job.yaml"]) as run:
        wait_until(lambda: (tmp_path / "out").exists() or run.poll() is not None)
        during = list(queue.iterdir())
        run.send_signal(number)
    assert (len(during), run.returncode, list(queue.iterdir())) == (1, 128 + number, [])


@pytest.mark.parametrize("asked", [{}, {"security": True}, {"protocol": "tls://"}])
def test_the_configuration_of_the_queue_is_kept(queue, tmp_path, asked):
    configured = {
        "jobqueue.slurm.shared-temp-directory": str(tmp_path),
        "jobqueue.slurm.job-script-prologue": ["module load python"],
        "jobqueue.slurm.worker-extra-args": ["--lifetime", "1h"],
        "jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"},
    }
    options = {"cores": 1, "memory": "1GB", **asked}
    with dask.config.set(configured), queue_cluster("slurm", 1, options) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
    script = (tmp_path / "script").read_text()
    for part in ("module load python", "--lifetime 1h", f"--tls-key {tmp_path}/.fracdask-keys-"):
        assert part in script


def test_no_keys_on_request(queue):
    with queue_cluster("slurm", 1, OPTIONS | {"protocol": "tcp://"}) as client:
        assert (client.scheduler.address[:6], list(queue.iterdir())) == ("tcp://", [])


@pytest.mark.parametrize("given_in", ["options", "configuration"])
def test_the_users_own_keys(queue, tmp_path, given_in):
    keys, path = Security.temporary(), str(tmp_path / "own.pem")
    Path(path).write_text(keys.tls_ca_file + keys.tls_worker_key)
    roles = ["scheduler", "client", "worker"]
    settings = {f"distributed.comm.tls.{role}.cert": path for role in roles}
    settings["distributed.comm.tls.ca-file"] = path
    with dask.config.set(settings):
        own = Security(require_encryption=True)
    options = {"security": own} if given_in == "options" else {"protocol": "tls://"}
    with (
        dask.config.set({} if given_in == "options" else settings),
        queue_cluster("slurm", 1, OPTIONS | options) as client,
    ):
        assert (client.security.tls_ca_file, list(queue.iterdir())) == (path, [])
        assert_refuses_strangers(client.scheduler.address)
    assert "tls://" in shlex.split((tmp_path / "script").read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_temp_directory": "absent"}, "keys cannot be written.*shared_temp_directory"),
        ({"security": False}, "protocol: tcp://"),
        ({"no_such_option": 1}, "no_such_option"),
    ],
)
def test_bad_options_leave_no_keys(queue, options, message):
    with pytest.raises(FracdaskError, match=message), queue_cluster("slurm", 1, OPTIONS | options):
        pass
    assert not list(queue.iterdir())
