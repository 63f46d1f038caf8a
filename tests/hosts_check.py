"""Run each route on four hosts that share nothing but MinIO, and cut one worker off on the way.

apt-get install iproute2    # and put minio on the PATH
python tests/hosts_check.py [SECONDS]    # as root; the cut lasts 30 s by default

A host is a network and a mount namespace. The driver, MinIO and the bridge between the hosts have
namespaces of their own too, so nothing here can reach the machine's network.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import psutil
import zarr
from distributed import Client
from jobs import assert_finishes_as_undisturbed
from servers import Minio, proxy, wait_until

import fracdask
from fracdask.store.layout import SCRATCH

HUB, SCHEDULER = "10.0.0.254", "tcp://10.0.0.1:8786"
WORKERS, CUT_OFF = (2, 3, 4), 4
SAMPLES, TARGETS = 2000, 12_000
# The regressors and the chunks of the targets that lead to each route.
ROUTES = {
    "direct": (5, (SAMPLES, 100)),
    "staged": (150, (20, TARGETS)),
    "summed": (3, (20, TARGETS)),
}
STORE_DELAY_SECONDS = 0.05


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def as_host(number, folder, port, *command):
    """Runs in a host's namespaces. It can write only to a folder that no other host sees."""
    wait_until(lambda: "eth0" in psutil.net_if_stats())
    shell(f"""
        ip link set lo up; ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up
        for place in / /tmp /dev/shm; do
            if mountpoint -q $place; then mount -o remount,bind,ro $place; fi
        done
        mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs {folder}""")
    os.chdir(folder)
    os.environ.update(HOME=folder, TMPDIR=folder, XDG_CACHE_HOME=folder)
    # Each host finds MinIO on its own loopback, by the same URL as the driver.
    with proxy(int(port), STORE_DELAY_SECONDS, host=HUB, port=int(port)):
        subprocess.run([sys.executable, "-m", *command])


def start_host(number, folder, minio, stack, *command):
    log = stack.enter_context(open(folder / f"host{number}.log", "a"))  # noqa: SIM115
    # The end of a process namespace's first process ends all that it has started.
    isolated = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    arguments = map(str, [number, folder, minio.port, *command])
    host = subprocess.Popen(
        [*isolated, sys.executable, __file__, "host", *arguments], stdout=log, stderr=log
    )
    stack.enter_context(host)
    stack.callback(host.kill)
    wait_until(lambda: os.readlink(f"/proc/{host.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
    shell(f"""
        ip link add host{number} type veth peer name eth0 netns {host.pid}
        ip link set host{number} master bridge0 up""")
    stack.callback(subprocess.run, ["ip", "link", "delete", f"host{number}"], capture_output=True)


def inputs_for(route, options):
    regressors, chunks = ROUTES[route]
    rng = np.random.default_rng(0)
    design = rng.normal(size=(SAMPLES, regressors))
    values = rng.normal(size=(SAMPLES, TARGETS)) + design[:, :1]
    url = f"s3://lab/{route}.zarr"
    zarr.create_array(url, data=values, chunks=chunks, compressors=None, storage_options=options)
    return design, url


def is_at_work(client):
    """Whether the worker to be cut off is inside a batch of blocks, or of a first pass."""
    stacks = client.call_stack()
    return any(
        not key.startswith("fracdask-load")
        for worker, tasks in stacks.items()
        if f"10.0.0.{CUT_OFF}:" in worker
        for key in tasks
    )


def check(route, client, options, seconds):
    design, targets = inputs_for(route, options)
    run = {"fractions": [0.3, 1], "memory": "60MB", "storage_options": options, "client": client}
    out = f"s3://lab/{route}-cut.zarr"
    assert fracdask.dry_run(fracdask.fit, design, targets, out=out, **run).route == route
    expected = fracdask.fit(design, targets, out=f"s3://lab/{route}-calm.zarr", **run)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(fracdask.fit, design, targets, out=out, **run)
        wait_until(lambda: job.done() or is_at_work(client))
        assert not job.done(), job.result()
        # Its packets vanish, and neither end is told.
        shell(f"ip link set host{CUT_OFF} nomaster")
        time.sleep(seconds)
        shell(f"ip link set host{CUT_OFF} master bridge0")
        result = job.result(300)
    left = len(client.nthreads())
    time.sleep(15)  # for whatever the worker was still sending
    assert_finishes_as_undisturbed(result, expected.compute(scheduler="sync"))
    alone = fracdask.fit(design, targets, **run | {"client": None})
    np.testing.assert_allclose(result.coef.compute(scheduler="sync"), alone.coef, atol=1e-10)
    store = fsspec.filesystem("s3", use_listings_cache=False, **options)
    litter = [name for name in store.find(out) if SCRATCH in name]
    assert not litter, litter
    print(f"The {route} route gave an undisturbed run's values, and ended with {left} workers.")


def main(folder, stack, seconds):
    shell(f"""
        ip link set lo up; ip link add bridge0 address 02:00:00:00:00:fe type bridge
        ip address add {HUB}/24 dev bridge0; ip link set bridge0 up""")
    minio = stack.enter_context(Minio(folder / "s3", host="0.0.0.0"))
    start_host(1, folder, minio, stack, "distributed.cli.dask_scheduler", "--host", SCHEDULER)
    client = stack.enter_context(Client(SCHEDULER, set_as_default=False, timeout=90))
    worker = ["distributed.cli.dask_worker", SCHEDULER, "--nthreads=1", "--memory-limit=2GB"]
    for number in set(WORKERS) - {CUT_OFF}:
        start_host(number, folder, minio, stack, *worker)
    for route in ROUTES:
        with ExitStack() as one_run:  # a worker that has lost its scheduler ends itself
            wait_until(lambda: len(client.nthreads()) == len(WORKERS) - 1)
            start_host(CUT_OFF, folder, minio, one_run, *worker)
            client.wait_for_workers(len(WORKERS), timeout=90)
            assert not any(client.run(os.path.exists, minio.folder).values())
            check(route, client, minio.options, seconds)
            client.retire_workers([w for w in client.nthreads() if f"10.0.0.{CUT_OFF}:" in w])


def as_hub(seconds="30"):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        try:
            main(Path(scratch), processes, float(seconds))
        except Exception:
            for log in sorted(Path(scratch).glob("*.log")):
                print(f"== {log.name}\n{log.read_text()[-3000:]}", file=sys.stderr)
            raise


if __name__ == "__main__":
    role, *rest = sys.argv[1:] or [""]
    if role in ("hub", "host"):
        (as_hub if role == "hub" else as_host)(*rest)
    else:
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        no_account = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        no_account |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        hub = [sys.executable, "-u", os.path.abspath(__file__), "hub", *sys.argv[1:]]
        os.execvpe("unshare", ["unshare", "--net", "--mount", *hub], kept | no_account)
