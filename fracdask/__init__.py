"""Fractional ridge regression for millions of targets."""

import lazy_loader

__version__ = "0.2.0"

# Names load on first use, so that `fracdask --help` does not wait for Dask, xarray and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
