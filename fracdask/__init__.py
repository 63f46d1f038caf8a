"""Fractional ridge regression for millions of targets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"

if TYPE_CHECKING:
    from fracdask.api.functions import directional_derivative as directional_derivative
    from fracdask.api.functions import dry_run as dry_run
    from fracdask.api.functions import fit as fit
    from fracdask.api.functions import fit_cv as fit_cv
    from fracdask.api.functions import influence as influence
    from fracdask.api.functions import predict as predict
    from fracdask.api.functions import score as score
    from fracdask.api.functions import sensitivity as sensitivity
    from fracdask.compat.drop_ins import FracRidgeRegressor as FracRidgeRegressor
    from fracdask.compat.drop_ins import FracRidgeRegressorCV as FracRidgeRegressorCV
    from fracdask.compat.estimators import FractionalRidge as FractionalRidge
    from fracdask.compat.estimators import FractionalRidgeCV as FractionalRidgeCV
    from fracdask.compat.function import fracridge as fracridge
    from fracdask.compat.function import vec_len as vec_len
    from fracdask.compat.lmabc import cv_penlmabc as cv_penlmabc
    from fracdask.design.design import Design as Design
    from fracdask.design.runs import drift as drift
    from fracdask.design.runs import lagged as lagged
    from fracdask.engine.launch import local_cluster as local_cluster
    from fracdask.errors import FracdaskError as FracdaskError
    from fracdask.errors import FracdaskWarning as FracdaskWarning
    from fracdask.output.export import export as export
    from fracdask.output.report import write_report as write_report
    from fracdask.result.compact import at_fractions as at_fractions
    from fracdask.result.grid import to_grid as to_grid
    from fracdask.result.open import open_result as open_result
    from fracdask.targets.open import open_targets as open_targets

# Names load on first use, so that `fracdask --help` does not wait for Dask, xarray and numba.
_MODULES = {
    "Design": "design.design",
    "FracdaskError": "errors",
    "FracdaskWarning": "errors",
    "dry_run": "api.functions",
    "fit": "api.functions",
    "write_report": "output.report",
    "directional_derivative": "api.functions",
    "influence": "api.functions",
    "sensitivity": "api.functions",
    "cv_penlmabc": "compat.lmabc",
    "FracRidgeRegressorCV": "compat.drop_ins",
    "FracRidgeRegressor": "compat.drop_ins",
    "FractionalRidge": "compat.estimators",
    "FractionalRidgeCV": "compat.estimators",
    "vec_len": "compat.function",
    "fracridge": "compat.function",
    "to_grid": "result.grid",
    "export": "output.export",
    "drift": "design.runs",
    "lagged": "design.runs",
    "at_fractions": "result.compact",
    "score": "api.functions",
    "predict": "api.functions",
    "fit_cv": "api.functions",
    "local_cluster": "engine.launch",
    "open_result": "result.open",
    "open_targets": "targets.open",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fracdask' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fracdask.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
