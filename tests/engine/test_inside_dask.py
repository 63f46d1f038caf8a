"""Calls from within Dask tasks, and on clusters whose workers have not arrived."""

import signal

import dask.array
import dask.config
import joblib
import pytest
from dask.system import CPU_COUNT
from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client, LocalCluster, Scheduler, SpecCluster, Worker, get_client, get_worker
from distributed.system import MEMORY_LIMIT
from jobs import X, assert_finishes_as_undisturbed, store, values

import fracdask

# Importing dask-jobqueue takes Ctrl-C away from pytest.
signal.signal(signal.SIGINT, signal.default_int_handler)

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module", params=["processes", "threads"])
def lone_thread(request):
    """The default client of a cluster that has only one thread."""
    if request.param == "processes":
        with fracdask.local_cluster(1, memory="2GB") as client:
            yield client
    else:
        size = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": None}
        with (
            LocalCluster(processes=False, **size, **LOOPBACK) as cluster,
            Client(cluster) as client,
        ):
            yield client


@pytest.fixture
def subject():
    # Local, so that it travels by value to workers that cannot import this file.
    def fit(design, targets, how="plain", out=None):
        if how == "touched":
            get_client()
        clients = {"client": get_client, "address": lambda: get_worker().scheduler.address}
        client = clients[how]() if how in clients else None
        return fracdask.fit_cv(design, targets, per_target=False, client=client, out=out).compute()

    return fit


@pytest.fixture(scope="module")
def expected():
    return fracdask.fit_cv(X, values(2), per_target=False)


@pytest.mark.parametrize("how", ["plain", "touched", "client", "address"])
def test_one_subject_for_each_task(expected, lone_thread, subject, tmp_path, how):
    def lazily(design, targets):
        return subject(design, dask.array.from_array(targets, chunks=(-1, 250)), how)

    futures = [
        lone_thread.submit(subject, X, store(tmp_path / "y", 2), how, tmp_path / "out"),
        lone_thread.submit(lazily, X, values(2), pure=False),
    ]
    for future in futures:
        assert_finishes_as_undisturbed(future.result(90), expected)


@pytest.mark.usefixtures("lone_thread")
def test_under_the_dask_back_end_of_joblib(expected, subject):
    with joblib.parallel_config(backend="dask"):
        calls = [joblib.delayed(subject)(X, values(2)) for _ in range(2)]
        first, second = joblib.Parallel(n_jobs=2, timeout=90)(calls)
    assert_finishes_as_undisturbed(first, expected)
    assert_finishes_as_undisturbed(second, expected)


def plan_on(client):
    plan = fracdask.dry_run(fracdask.fit, X, values(1), client=client)
    return plan.threads, plan.memory_budget / 0.75


def test_a_task_plans_for_its_own_share_of_the_worker():
    size = {"n_workers": 1, "threads_per_worker": 4, "memory_limit": "8GB"}
    with LocalCluster(processes=False, **size, **LOOPBACK) as cluster, Client(cluster) as client:
        assert client.submit(plan_on, None).result(90) == (1, min(8e9, MEMORY_LIMIT) / 4)


@pytest.mark.parametrize(("kind", "queue"), [("slurm", SLURMCluster), ("pbs", PBSCluster)])
@pytest.mark.parametrize("configured", [False, True])
@pytest.mark.parametrize(
    ("options", "each"),
    [
        ({}, (4, 16e9)),
        ({"processes": 1}, (16, 64e9)),
        ({"worker_extra_args": ["--nthreads=2", "--memory-limit", "3GB"]}, (2, 3e9)),
        ({"worker_extra_args": ["--memory-limit", "auto"]}, (4, 2e9)),
    ],
)
def test_the_workers_that_a_queue_will_start(kind, queue, configured, options, each):
    options = {"cores": 16, "memory": "64GB", **options}
    settings = {f"jobqueue.{kind}.{name}": value for name, value in options.items()}
    with (
        dask.config.set(settings if configured else {}),
        queue(**{} if configured else options, scheduler_options=LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        assert plan_on(client) == pytest.approx(each, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "each"),
    [
        ({"threads_per_worker": 3, "memory_limit": "900MB"}, (3, 9e8)),
        ({"threads_per_worker": 1, "memory_limit": 0.25}, (1, MEMORY_LIMIT / 4)),
        ({"threads_per_worker": 1}, (1, MEMORY_LIMIT / CPU_COUNT)),
        ({"memory_limit": None}, (CPU_COUNT, MEMORY_LIMIT)),
    ],
)
def test_the_workers_that_a_local_cluster_will_start(options, each):
    with LocalCluster(n_workers=0, **options, **LOOPBACK) as cluster, Client(cluster) as client:
        assert plan_on(client) == pytest.approx(each)


def test_the_workers_that_another_kind_of_cluster_will_start():
    scheduler = {"cls": Scheduler, "options": LOOPBACK}
    worker = {"cls": Worker, "options": {"nthreads": 3, "memory_limit": "5TB"}}
    with SpecCluster(scheduler=scheduler, worker=worker) as cluster, Client(cluster) as client:
        assert plan_on(client) == (3, 5e12)


def test_an_adaptive_cluster_runs_the_plan_that_its_workers_would_get(tmp_path):
    targets, size = store(tmp_path / "y", 8), {"threads_per_worker": 2, "memory_limit": "900MB"}
    undisturbed = fracdask.fit(X, targets, client=None).compute(scheduler="sync")
    with LocalCluster(n_workers=0, **size, **LOOPBACK) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        before = plan_on(client)
        assert_finishes_as_undisturbed(fracdask.fit(X, targets, out=tmp_path / "out"), undisturbed)
        assert (len(client.nthreads()), plan_on(client)) == (1, before)
