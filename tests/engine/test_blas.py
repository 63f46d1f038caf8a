"""BLAS has one thread while ours run, and its own number afterwards. CI repeats this with MKL."""

import os
from concurrent.futures import ThreadPoolExecutor

import dask.config
import pytest
from jobs import X, values
from threadpoolctl import threadpool_info

import fracdask
from fracdask.numerics.blas import map_on_cores, one_blas_thread
from fracdask.operations.fit import Fit


def blas_pools():
    return [pool for pool in threadpool_info() if pool["user_api"] == "blas"]


def blas_threads(_=None):
    return {pool["num_threads"] for pool in blas_pools()}


# Read before any test runs, so that a limit which an earlier test left behind is noticed.
USUAL = blas_threads()


@pytest.fixture(autouse=True)
def _several_threads(need):
    need(min(USUAL) > 1, "BLAS has only one thread here")
    if wanted := os.environ.get("EXPECTED_BLAS"):
        assert {pool["internal_api"] for pool in blas_pools()} == {wanted}


@pytest.mark.usefixtures("narrow_blocks")
def test_a_job_limits_each_of_its_threads_and_restores_the_limit(monkeypatch):
    seen, apply = set(), Fit.apply
    monkeypatch.setattr(Fit, "apply", lambda *a: seen.update(blas_threads()) or apply(*a))
    with dask.config.set(num_workers=2):
        fracdask.fit(X, values(8))
    assert (seen, blas_threads()) == ({1}, USUAL)


def test_factorisations_side_by_side_are_each_limited():
    assert set.union(*map_on_cores(blas_threads, range(2 * max(USUAL)))) == {1}
    assert blas_threads() == USUAL


def test_the_first_of_two_overlapping_calls_leaves_first():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        early, late = one_blas_thread(), one_blas_thread()
        first.submit(early.__enter__).result()
        second.submit(late.__enter__).result()
        first.submit(early.__exit__, None, None, None).result()
        during = second.submit(blas_threads).result()
        second.submit(late.__exit__, None, None, None).result()
        after = [thread.submit(blas_threads).result() for thread in (first, second)]
    assert (during, after, blas_threads()) == ({1}, [USUAL, USUAL], USUAL)


@pytest.mark.usefixtures("narrow_blocks")
def test_a_failed_job_restores_the_limit():
    with pytest.raises(fracdask.FracdaskError, match="NaN"):
        fracdask.fit(X, values(8) * float("nan"), missing="raise")
    assert blas_threads() == USUAL
