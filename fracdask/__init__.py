"""Fractional ridge regression for millions of targets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fracdask.api import dry_run as dry_run
    from fracdask.api import fit as fit
    from fracdask.api import fit_cv as fit_cv
    from fracdask.api import predict as predict
    from fracdask.api import score as score
    from fracdask.compact import at_fractions as at_fractions
    from fracdask.design.design import Design as Design
    from fracdask.design.runs import drift as drift
    from fracdask.design.runs import lagged as lagged
    from fracdask.engine.launch import local_cluster as local_cluster
    from fracdask.errors import FracdaskError as FracdaskError
    from fracdask.errors import FracdaskWarning as FracdaskWarning
    from fracdask.exporting.files import export as export
    from fracdask.exporting.grids import to_grid as to_grid
    from fracdask.io.opening import open_targets as open_targets
    from fracdask.results import open_result as open_result

# Names load on first use, so that `fracdask --help` does not wait for Dask, xarray and numba.
_MODULES = {
    "Design": "design.design",
    "FracdaskError": "errors",
    "FracdaskWarning": "errors",
    "dry_run": "api",
    "fit": "api",
    "to_grid": "exporting.grids",
    "export": "exporting.files",
    "drift": "design.runs",
    "lagged": "design.runs",
    "at_fractions": "compact",
    "score": "api",
    "predict": "api",
    "fit_cv": "api",
    "local_cluster": "engine.launch",
    "open_result": "results",
    "open_targets": "io.opening",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fracdask' has no attribute {name!r}")
    return getattr(import_module(f"fracdask.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
