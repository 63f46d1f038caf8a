import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from cases import assert_same_values

import fracdask
from fracdask import FracdaskError, dry_run, fit, fit_cv
from fracdask.engine.plan import Demand, Resources, make_plan
from fracdask.engine.protocols import Access
from fracdask.numerics.kernel import Cost


@pytest.mark.parametrize("seed", range(200))
def test_a_plan_fits_its_budget_or_is_refused(seed):
    rng = np.random.default_rng(seed)

    def size(digits):
        return int(10 ** rng.uniform(0, digits))

    grain, flag = size(4), lambda: bool(rng.integers(2))
    inputs = [Access(size(5), grain, 2, size(6), flag())]
    demand = Demand(size(9), inputs, size(5), Cost(size(8), size(6), size(5), size(8), 448), flag())
    resources = Resources(size(2), size(1), 10 ** rng.uniform(6, 11), flag())
    try:
        plan = make_plan(demand, resources)
    except FracdaskError:
        narrowest = make_plan(demand._replace(targets=1), resources._replace(memory=1e15))
        assert narrowest.memory_per_worker > resources.memory / 2
        return
    assert plan.memory_per_worker <= resources.memory
    assert 1 <= plan.block_width <= demand.targets <= plan.blocks * plan.block_width
    assert plan.block_width < grain or plan.block_width % grain == 0 or plan.blocks == 1


@pytest.mark.parametrize(
    ("operation", "model"),
    [
        (fit, {}),
        (fit, {"keep": "compact"}),
        (fit_cv, {}),
        (fit_cv, {"cv": "loo"}),
        (fit_cv, {"scoring": "correlation"}),
    ],
)
@pytest.mark.parametrize("shape", [(300, 50), (60, 200)])
@pytest.mark.slow
def test_measured_memory_is_within_the_plan(rng, tmp_path, operation, model, shape):
    matrix, values = rng.normal(size=shape), rng.standard_normal((shape[0], 8000), "float32")
    stored = zarr.create_array(tmp_path / "y", data=values, chunks=(shape[0], 100))
    expected = operation(matrix, values, out=tmp_path / "warm", **model)
    run = {"out": tmp_path / "out", "memory": "40MB", **model}
    plan = dry_run(operation, matrix, stored, **run)
    assert not (tmp_path / "out").exists()
    tracemalloc.start()
    result = operation(matrix, stored, **run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= plan.memory_per_worker <= 40e6
    assert (plan.blocks, plan.bytes_read) == (result.encoding["blocks"], values.nbytes)
    name = "cv_score" if operation is fit_cv else "coef"
    assert_same_values(result[name], expected[name], 1e-5)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("memory", ["3MB", "6MB", None])
def test_results_do_not_depend_on_blocks_or_threads(rng, threads, memory):
    matrix, values = rng.normal(size=(100, 50)), rng.normal(size=(100, 700))
    with dask.config.set(num_workers=threads):
        result = fit(matrix, values, memory=memory)
    assert_same_values(result, fit(matrix, values))


def test_jobs_that_cannot_fit_are_refused_with_numbers(rng, tmp_path):
    matrix, huge = rng.normal(size=(100, 50)), da.zeros((100, 10**10), chunks=(100, 10**5))
    with pytest.raises(FracdaskError, match=r"result would take \d+.\d+ TiB.*Give `out`"):
        fit(matrix, huge)
    with pytest.raises(FracdaskError, match=r"needs \d+.\d+ TiB.*free"):
        fit(matrix, huge, out=tmp_path / "out", memory="20GB")
    with pytest.raises(FracdaskError, match=r"at least \d.\d+ MiB.*Raise `memory`"):
        fit(matrix, np.ones((100, 9)), memory="100kB")
    assert not list(tmp_path.iterdir())


def test_the_scheduler_holds_only_a_few_tasks(rng, tmp_path, client, narrow_blocks):
    stored = zarr.create_array(tmp_path / "y", data=rng.normal(size=(9, 100_000)), chunks=(9, 250))

    def tasks_ever(dask_scheduler):
        return dask_scheduler.n_tasks

    before = client.run_on_scheduler(tasks_ever)
    result = fracdask.fit(rng.normal(size=(9, 2)), stored, fractions=1, client=client)
    assert client.run_on_scheduler(tasks_ever) - before < result.encoding["blocks"] / 5
