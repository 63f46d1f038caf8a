"""Preloaded by the worker processes of `local_cluster`."""

import signal


def dask_setup(worker: object) -> None:
    # A terminal sends Ctrl-C to the workers too. The driver ends them, once their writes are done.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
