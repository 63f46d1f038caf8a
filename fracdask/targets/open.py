"""`open_targets`: from whatever the user has to a source, its axes and its mask."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fracdask.aliases import Table
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.options import SampleId, StorageOptions, TargetOptions, Transform
from fracdask.targets.align import Targets
from fracdask.targets.concat import joined
from fracdask.targets.formats.registry import Opened, open_source
from fracdask.targets.hemispheres import Surface, by_hemisphere, checked_sides, side_by_side
from fracdask.targets.items import is_list, items_of, refuse_both_of_a_pair
from fracdask.targets.masks import open_mask

TargetsLike = Targets | Table | Sequence[Table] | Mapping[str, Table | Sequence[Table]]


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
        such as "run*.nii.gz", is joined along samples. Two hemispheres are given as
        {"left": ..., "right": ...}, unless the files say which they are.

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
        opened = _runs(source, sample_dim, variable, listed, storage_options)
        are_listed = any(map(is_list, source.values() if isinstance(source, dict) else [source]))
        if "hemispheres" in opened[0][1].geometry:
            sample_dim = None  # it was that of each hemisphere
        targets = Targets(*opened[0], sample_dim, is_list=are_listed)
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


def _runs(source: Any, sample_dim: str | int | None, *options: Any) -> list[Opened]:
    """The items to join along samples. Each holds both hemispheres, if there are two."""

    def opened(given: Any) -> list[Opened]:
        items = items_of(given)
        each = [open_source(item, *options) for item in items]
        refuse_both_of_a_pair(items, each)
        return each

    if isinstance(source, dict):
        sides = {side: opened(given) for side, given in checked_sides(source, "targets").items()}
    elif not (sides := by_hemisphere(runs := opened(source))):
        return runs
    surfaces = {
        side: [Surface(*run, Targets(*run, sample_dim).named_sample_axis()) for run in own]
        for side, own in sides.items()
    }
    return side_by_side(surfaces)
