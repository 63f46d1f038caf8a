"""Jobs that are killed, lose their workers or fill their disk."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import dask.config
import numpy as np
import psutil
import pytest
import zarr
from distributed import WorkerPlugin
from jobs import OPERATIONS, X, assert_finishes_as_undisturbed, done_blocks, store
from servers import wait_until

import fracdask
from fracdask import FracdaskError, open_result
from fracdask.engine import cluster, plan
from fracdask.run.routes.scratch import Scratch
from fracdask.store.blocks import BlockStore


def _driver(name, targets, out, started):
    plan._preferred_width = lambda *_: 250
    OPERATIONS[name](np.ones((40, 1)))  # loads the kernels
    started.set()
    OPERATIONS[name](targets, out=out, overwrite=True)


@pytest.mark.usefixtures("narrow_blocks")
@pytest.mark.slow
def test_kill_9_of_the_driver_at_20_random_moments(tmp_path):
    context, moments = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["fracdask.api.fit", "fracdask.api.fit_cv", "distributed"])
    targets, names, unfinished = store(tmp_path / "y", 40), ["fit", "compact", "cv", "shared"], 0
    expected = {name: OPERATIONS[name](targets).compute() for name in names}
    for attempt, name in enumerate(names * 5):
        # The second half start by clearing a finished result.
        out, started = tmp_path / f"{name}{min(attempt // 4, 2)}", context.Event()
        driver = context.Process(target=_driver, args=(name, targets, out, started))
        driver.start()
        assert started.wait(60)
        if attempt % 3:
            wait_until(lambda: done_blocks(out) < 40 or not driver.is_alive())  # noqa: B023
            blocks = moments.randint(1, 40)
            wait_until(lambda: done_blocks(out) >= blocks or not driver.is_alive())  # noqa: B023
        time.sleep(moments.uniform(0, 0.005 if attempt % 3 else 0.08))
        driver.kill()
        driver.join()
        try:
            assert_finishes_as_undisturbed(open_result(out), expected[name])
        except FracdaskError:
            unfinished += 1
        assert_finishes_as_undisturbed(OPERATIONS[name](targets, out=out), expected[name])
    assert unfinished >= 10


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("workers", [[], ["--workers", "2"]], ids=["threads", "processes"])
@pytest.mark.slow
def test_a_signal_stops_the_command_and_leaves_a_store_that_resumes(tmp_path, number, workers):
    targets, out = store(tmp_path / "y", 100), tmp_path / "out"
    np.save(tmp_path / "x.npy", X)
    arguments = ["fit", tmp_path / "x.npy", targets, "--out", out, "--cv", "5", "--memory", "8MB"]
    command = [sys.executable, "-m", "fracdask", *arguments, *workers]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        wait_until(lambda: done_blocks(out) >= 3 or job.poll() is not None)
        children = psutil.Process(job.pid).children(recursive=True)
        # A terminal sends Ctrl-C to all of the command's processes.
        (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
        error = job.communicate(timeout=60)[1]
    assert (job.returncode, "Traceback" in error) == (128 + number, False), error
    assert all(c.status() == psutil.STATUS_ZOMBIE for c in psutil.wait_procs(children, 2)[1])
    with pytest.raises(FracdaskError, match="unfinished"):
        open_result(out)
    result = fracdask.fit_cv(X, targets, out=out)
    assert result.encoding["reused_blocks"] >= 3
    assert_finishes_as_undisturbed(result, fracdask.fit_cv(X, targets))


@pytest.mark.usefixtures("narrow_blocks")
@pytest.mark.slow
def test_workers_arrive_late_die_and_are_all_replaced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cluster, "WAITING_NOTICE_SECONDS", 0)
    monkeypatch.setattr(cluster, "BATCH_SECONDS", 0.05)
    targets, out = store(tmp_path / "y", 200), tmp_path / "out"
    expected = fracdask.fit_cv(X, targets)
    with fracdask.local_cluster(0, memory="2GB") as client, ThreadPoolExecutor() as pool:
        job = pool.submit(fracdask.fit_cv, X, targets, out=out, client=client)
        wait_until(lambda: "waiting for workers" in caplog.text or job.done())
        client.cluster.scale(2)
        for victims in (1, 2):
            client.wait_for_workers(2)
            goal = done_blocks(out) + 5
            wait_until(lambda: done_blocks(out) >= goal or job.done())  # noqa: B023
            assert not job.done()
            for nanny in list(client.cluster.workers.values())[:victims]:
                os.kill(nanny.pid, signal.SIGKILL)
            time.sleep(0.3)
        assert_finishes_as_undisturbed(job.result(120), expected)


def _killer(marks, victims):
    """Kill a worker as it starts a task of the kind that is next in `victims`."""

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            deaths = len(list(marks.iterdir()))
            kind = "root" if key.startswith("fracdask-load") else "batch"
            if finish == "executing" and victims[deaths : deaths + 1] == [kind]:
                (marks / str(deaths)).touch()
                os.kill(os.getpid(), signal.SIGKILL)

    marks.mkdir()
    return Killer()


@pytest.fixture
def unforgiving():
    """A cluster whose scheduler gives a task up, with KilledWorker, at its first death."""
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        fracdask.local_cluster(1) as client,
    ):
        yield client


def test_a_task_that_dask_gives_up_is_submitted_again(tmp_path, unforgiving):
    targets, marks = store(tmp_path / "y", 2), tmp_path / "marks"
    unforgiving.register_plugin(_killer(marks, ["root", "batch"]))
    result = fracdask.fit(X, targets, out=tmp_path / "out")
    assert len(list(marks.iterdir())) == 2
    assert_finishes_as_undisturbed(result, fracdask.fit(X, targets))


def test_a_block_that_keeps_killing_workers_ends_the_job(tmp_path, unforgiving, monkeypatch):
    monkeypatch.setattr(cluster, "RESUBMISSIONS", 1)
    unforgiving.register_plugin(_killer(tmp_path / "marks", ["batch"] * 2))
    with pytest.raises(FracdaskError, match="Workers keep dying on block 0"):
        fracdask.fit(X, store(tmp_path / "y", 1))


def test_a_worker_that_outlasts_its_job_leaves_no_scratch_file(rng, tmp_path, monkeypatch):
    targets = zarr.create_array(tmp_path / "y", data=rng.normal(size=(200, 9000)), chunks=(1, 9000))
    works, process, out = [], Scratch.process, tmp_path / "out"
    monkeypatch.setattr(Scratch, "process", lambda *a: works.append(a[0]) or process(*a))
    fracdask.fit(rng.normal(size=(200, 40)), targets, fractions=1, memory="20MB", out=out)
    with pytest.raises(FracdaskError, match="was removed"):
        list(process(works[0], iter([0]), {}, Event()))
    assert not [path for path in out.glob("_fracdask/scratch/**/*") if path.is_file()]


def test_a_local_cluster_listens_on_loopback_only():
    before = dict(os.environ)
    with fracdask.local_cluster(1) as client:
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
        if "MALLOC_TRIM_THRESHOLD_" not in before:
            assert min(map(int, client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values())) > 2**25
    assert dict(os.environ) == before


@pytest.mark.usefixtures("narrow_blocks")
def test_no_task_writes_after_a_failed_call_returns(tmp_path, client):
    targets, out = store(tmp_path / "y", 200), tmp_path / "out"
    (targets / "c/0/20").write_bytes(b"damaged")
    with pytest.raises(FracdaskError, match="cannot be decoded"):
        fracdask.fit(X, targets, out=out, client=client)
    assert not any(
        client.run(lambda: sum(a.running for a in cluster._activities.values())).values()
    )
    assert done_blocks(out) < 200


@pytest.mark.usefixtures("narrow_blocks")
def test_a_full_disk(tmp_path, need, monkeypatch):
    targets, disk = store(tmp_path / "y", 20), tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    )
    need(mounted.returncode == 0, "mounting a small file system needs root")
    try:
        with pytest.raises(FracdaskError, match=r"needs 6.\d+ MiB.*4.00 MiB free"):
            fracdask.fit(X, targets, out=disk / "out")
        assert not list(disk.iterdir())
        commit = BlockStore.commit

        def filling(self, stage, block, *rest):
            if block == 8:
                subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
            return commit(self, stage, block, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(BlockStore, "commit", filling)
            with pytest.raises(FracdaskError, match="disk.*is full"):
                OPERATIONS["fit"](targets, out=disk / "out")
        (disk / "filler").unlink()
        result = OPERATIONS["fit"](targets, out=disk / "out")
        assert result.encoding["reused_blocks"] > 0
        assert_finishes_as_undisturbed(result, OPERATIONS["fit"](targets))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_forked_child_can_make_requests_of_its_own():
    code = """
import os, sys
from fracdask.files.location import each
each(abs, range(99))
sys.exit(os.wait()[1] if os.fork() else sum(each(abs, [-1, 1])) - 2)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_a_queue_that_refuses_the_job_is_reported(tmp_path):
    store(tmp_path / "y", 1), np.save(tmp_path / "x.npy", X)
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho invalid partition >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    queue = (
        "{kind: slurm, workers: 1, memory: 1GB, options: {scheduler_options: {host: 127.0.0.1}}}"
    )
    (tmp_path / "job.yaml").write_text(
        f"design: x.npy\ntargets: y\nrun: {{out: o, cluster: {queue}}}"
    )
    command = [sys.executable, "-m", "fracdask", "run", tmp_path / "job.yaml"]
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(
        command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert not list(tmp_path.glob(".fracdask-keys-*"))
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "invalid partition" in done.stderr
