"""Run an operation for plain arrays: no labels, no store, and an error for NaN."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fracdask.design.checks import real_array
from fracdask.design.splits import Splits
from fracdask.engine.array_reader import ArrayReader
from fracdask.engine.executor import Executor
from fracdask.engine.memory_sink import MemorySink
from fracdask.engine.plan import SMALL_JOB_FLOPS, Demand, Resources, make_plan
from fracdask.engine.progress import Progress
from fracdask.engine.tasks import NonFiniteTargetError
from fracdask.engine.threads import ThreadRunner, core_count
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, precision_of
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.k_fold import KFold
from fracdask.numerics.factor.factors import factor
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.kernel import ONE_TARGET, Workload
from fracdask.numerics.ridge.folds import ridge_folds
from fracdask.numerics.ridge.kernel import RidgeKernel
from fracdask.operations.base import Operation, Outputs
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.fit import Fit
from fracdask.operations.levels import Levels, checked_levels

Build = Callable[[Problem, list[Split]], Operation]
PACKAGE_FRACTIONS = np.arange(1, 11) / 10


class Path(NamedTuple):
    coef: Array  # (p, f, t)
    alphas: Array  # (f, t)
    offsets: Array  # (f, t)


def is_streamed(y: Any) -> bool:
    """Dask, Zarr and HDF5 arrays, which are read block by block."""
    return getattr(y, "chunks", None) is not None


def checked_targets(y: Any, samples: int) -> Any:
    values = y if is_streamed(y) else real_array(y, "targets")
    if values.ndim not in (1, 2) or not values.size or values.shape[0] != samples:
        raise InputError(
            f"X has {samples} samples, so y must be ({samples},) or ({samples}, targets), "
            f"not {values.shape}."
        )
    return values


def output_dtype(matrix: Any) -> str:
    return "float32" if getattr(matrix, "dtype", None) == np.float32 else "float64"


def solve(
    build: Build,
    problem: Problem,
    y: Any,
    splits: list[Split],
    summable: bool = True,
    model_parts: Sequence[ArrayReader] = (),
) -> Outputs:
    try:
        if is_streamed(y):
            return _stream(build, problem, y, splits, summable, model_parts)
        return _in_memory(build(problem, splits), y, model_parts)
    except NonFiniteTargetError as error:
        raise InputError(
            f"y has NaN or infinity in target {error.args[0]}. Repair or remove it."
        ) from None


def _in_memory(operation: Operation, y: Array, model_parts: Sequence[ArrayReader]) -> Outputs:
    reader, cost = ArrayReader(y.reshape(len(y), -1)), operation.cost
    targets = reader.values.shape[1]
    threads = 1 if targets * cost.flops < SMALL_JOB_FLOPS else core_count()
    outputs = sum(variable.bytes_per_target for variable in operation.variables)
    plan = make_plan(
        Demand(targets, [reader.access], outputs, cost, False), Resources(1, threads, np.inf)
    )
    sink, runner = MemorySink.allocate(operation, targets), ThreadRunner(threads)
    Executor([*model_parts, reader], plan, sink, runner, Progress(), True).execute(operation)
    return sink.arrays


def _stream(
    build: Build,
    problem: Problem,
    y: Any,
    splits: list[Split],
    summable: bool,
    model_parts: Sequence[ArrayReader],
) -> Outputs:
    from fracdask.design.rows import Rows
    from fracdask.labels.keys import Labels
    from fracdask.run.execution import run_job
    from fracdask.run.job import Job, Samples
    from fracdask.targets.open import open_targets

    aligned = open_targets(y, sample_dim=0).align(Rows(Labels(len(problem.matrix))))
    job = Job(
        lambda samples: build(samples.problem, samples.splits),
        Samples(problem, splits),
        {"target": aligned.coords["target"]},
        {"missing": "raise"},
        model_parts,
        aligned=aligned,
        summable=summable,
        footprint=lambda samples: RidgeKernel.footprint(
            samples.problem, samples.splits, ONE_TARGET
        ),
    )
    return {str(name): array.to_numpy() for name, array in run_job(job, progress=False).items()}


def ridge_fields(problem: Problem, levels: Levels, y: Any, dtype: str) -> dict[str, Any]:
    kernel = RidgeKernel(factor(problem), precision_of(y.dtype))
    return {"kernel": kernel, "levels": levels, "dtype": dtype, "problem": None}


def distinct_levels(values: Any, as_alphas: bool = False) -> tuple[Levels, Any]:
    """The levels without repeats, and the index that gives back the order and the repeats."""
    given = np.atleast_1d(real_array(PACKAGE_FRACTIONS if values is None else values, "fracs"))
    rounded, distinct = given if as_alphas else given.round(12), given
    index: Any = slice(None)
    if given.ndim == 1 and len(set(rounded.tolist())) < len(given):
        distinct, index = np.unique(rounded, return_inverse=True)
    return checked_levels(None, distinct) if as_alphas else checked_levels(distinct, None), index


def fit_path(problem: Problem, y: Any, dtype: str, fracs: Any, as_alphas: bool = False) -> Path:
    """With `as_alphas`, the alphas that it returns are empty."""
    levels, index = distinct_levels(fracs, as_alphas)
    out = solve(partial(_fit, levels, y, dtype), problem, y, [])
    alphas = np.zeros((0, 0), dtype) if as_alphas else out["alpha"][index]
    return Path(out["coef"][index].transpose(2, 0, 1), alphas, out["intercept"][index])


def fit_own_alphas(problem: Problem, y: Any, dtype: str, alphas: Array) -> Path:
    """`alphas` is (f, t), as `fit_path` returns them."""
    targets = 1 if y.ndim == 1 else y.shape[1]
    if alphas.shape[1] != targets or not (alphas >= 0).all():
        raise InputError(
            f"Alphas for each target must be (alphas, {targets}) and not negative, but their shape "
            f"is {alphas.shape} and the least is {alphas.min(initial=np.inf)}."
        )
    build = partial(_fit, Levels("alpha", alphas.max(axis=1)), y, dtype)
    out = solve(build, problem, y, [], model_parts=[ArrayReader(alphas)])
    return Path(out["coef"].transpose(2, 0, 1), np.zeros((0, 0), dtype), out["intercept"])


def _fit(levels: Levels, y: Any, dtype: str, problem: Problem, _: list[Split]) -> Fit:
    return Fit(**ridge_fields(problem, levels, y, dtype), keep="coef")


def cross_validate(
    problem: Problem,
    y: Any,
    dtype: str,
    levels: Levels,
    splits: Splits,
    own_fractions: bool = False,
    **model: Any,
) -> Outputs:
    """With `own_fractions`, each fold is fitted at its own fractions, as in a grid search."""

    workload = Workload(math.prod(y.shape[1:]), dtype)

    def build(rows: Problem, own: list[Split]) -> CrossValidate:
        fields = ridge_fields(rows, levels, y, dtype) | model
        if not own_fractions:
            return CrossValidate.of(rows, splits.method, own, workload, **fields)
        folds = ridge_folds(rows, fields["kernel"].factors, own, model["scoring"], "float64")
        fractions = np.append(levels.values, 0)
        folds = tuple(replace(fold, own_fractions=fractions) for fold in folds)
        return CrossValidate(**fields, validation=KFold(folds, model["scoring"]), splits=())

    return solve(build, problem, y, splits.listed, summable=splits.method != "loo")


def squeezed(values: Array, fracs: Any, y: Any) -> Array:
    """Drop the last two axes, fraction and target, where the arguments had none."""
    one_fraction = fracs is not None and np.ndim(fracs) == 0
    return values[..., 0 if one_fraction else slice(None), 0 if y.ndim == 1 else slice(None)]
