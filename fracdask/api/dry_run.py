"""`dry_run`: the plan of any other function's job."""

from __future__ import annotations

from collections.abc import Callable

from fracdask.docstrings import documented
from fracdask.engine.plan import Plan
from fracdask.errors import InputError
from fracdask.run.execution import Planned


@documented
def dry_run(operation: Callable[..., object], /, *args: object, **kwargs: object) -> Plan:
    """Check and plan a job, without reading its targets or writing anything.

    Parameters
    ----------
    operation : function
        Any that takes the run options, such as `fracdask.fit`.
    *args
        Its arguments.
    **kwargs
        Its options.

    Returns
    -------
    Plan
        Its blocks, route, memory and bytes. Print it for a table.

    Examples
    --------
    >>> fracdask.dry_run(fracdask.fit, X, Y, memory="100MB").targets
    8
    """
    if "run" in getattr(operation, "__annotations__", ()):
        try:
            operation(*args, **kwargs, only_plan=True)
        except Planned as planned:
            return planned.args[0]  # type: ignore[no-any-return]
    raise InputError(
        "dry_run's first argument must be a function that runs a job, such as fracdask.fit."
    )
