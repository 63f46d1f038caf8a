"""`open_targets`: from whatever the user has to a source, its axes and its mask."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fracdask.aliases import Table
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.files.patterns import matches, warn_of_alphabetical_order
from fracdask.options import SampleId, StorageOptions, TargetOptions, Transform
from fracdask.targets.align import Targets
from fracdask.targets.concat import joined
from fracdask.targets.formats.registry import open_source
from fracdask.targets.masks import open_mask

TargetsLike = Targets | Table | Sequence[Table]


@documented
def open_targets(
    source: TargetsLike,
    *,
    variable: str | None = None,
    sample_dim: str | int | None = None,
    mask: TargetsLike | None = None,
    storage_options: StorageOptions = None,
    annotations: Collection[str] = (),
    zscore_runs: Table | bool | None = None,
    sample_id: SampleId = None,
    transform: Transform | None = None,
    skip: int = TargetOptions.skip,
    average: Table | None = None,
) -> Targets:
    """Open targets, without reading their values where the format allows it.

    Parameters
    ----------
    source : array, table, AnnData, image, path or URL
        With one axis of samples; the others are flattened into `target`. A list, or a pattern
        such as "run*.nii.gz", is joined along samples.

    Returns
    -------
    Targets
        For any function that takes `targets`.

    Examples
    --------
    >>> targets = fracdask.open_targets(Y, mask=np.arange(8) < 2)
    >>> fracdask.fit(X, targets).target.values.tolist()
    [0, 1]
    """
    if isinstance(source, Targets):
        if variable is not None or annotations:
            raise InputError(
                "These targets are already open. Give `variable` and `annotations` with the source."
            )
        targets = source
    else:
        listed = [annotations] if isinstance(annotations, str) else annotations
        opened = [open_source(item, variable, listed, storage_options) for item in _items(source)]
        targets = Targets(*opened[0], sample_dim, is_list=_is_list(source))
        if listed and targets.axes.table is None:
            raise InputError("`annotations` has no effect on these targets, which are no table.")
        if len(opened) > 1:
            targets = Targets(*joined(opened, targets.named_sample_axis()), parts=opened)
    given: dict[str, Any] = {
        "sample_dim": sample_dim,
        "mask": None if mask is None else open_mask(mask, targets.axes, storage_options),
        "zscore_runs": None if zscore_runs is False else zscore_runs,
        "sample_id": sample_id,
        "transform": transform,
        "average": average,
        "skip": skip or None,
    }
    return replace(targets, **{name: value for name, value in given.items() if value is not None})


def _is_list(source: Any) -> bool:
    """Of sources, and not of numbers."""
    if not isinstance(source, list | tuple) or not source:
        return False
    return not isinstance(source[0], list | tuple | int | float | np.number)


def _items(source: Any) -> list[Any]:
    listed = source if _is_list(source) else [source]
    warn_of_alphabetical_order(listed)
    return [path for item in listed for path in matches(item)]
