"""The sources that a list or a pattern stands for."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.files.patterns import each_file, is_path
from fracdask.targets.source import Axes, Source


def is_list(source: Any) -> bool:
    """Of sources, and not of numbers."""
    if not isinstance(source, list | tuple) or not source:
        return False
    return not isinstance(source[0], list | tuple | int | float | np.number)


def items_of(source: Any) -> list[Any]:
    listed = source if is_list(source) else [source]
    return [path for item in listed for path in (each_file(item) if _has_star(item) else [item])]


def _has_star(item: Any) -> bool:
    return is_path(item) and "*" in os.fspath(item)


def refuse_both_of_a_pair(items: Sequence[Any], opened: Sequence[tuple[Source, Axes]]) -> None:
    """A pattern may match an image's header and its values, which would count it twice."""
    names: dict[str, str] = {}
    for item, (source, axes) in zip(items, opened, strict=True):
        if is_path(item) and axes.geometry and len(source.locations) > 1:
            name = os.path.basename(item)
            if (first := names.setdefault(source.locations[0].url, name)) != name:
                raise InputError(f"{first} and {name} are one image. Give only one of its files.")
