"""Local file names with a star, which stand for all that match."""

import glob
import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

from fracdask.errors import FracdaskWarning, NotFoundError


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def matches(item: Any) -> list[Any]:
    """In counting order: 2 before 10. Anything but a pattern stands for itself."""
    path = os.path.expanduser(item) if is_path(item) else ""
    if "*" not in path or "://" in path or os.path.exists(path):
        return [item]
    if not (found := glob.glob(glob.escape(path).replace("[*]", "*"))):
        raise NotFoundError(f"No file matches {path}. Check the pattern.")
    return sorted(found, key=_counting_order)


def warn_of_alphabetical_order(items: Sequence[Any]) -> None:
    """A shell expands a pattern in that order."""
    paths = [os.fspath(item) for item in items if is_path(item)]
    if paths == sorted(paths) and paths != sorted(paths, key=_counting_order):
        warnings.warn(
            "The files are in alphabetical order, in which 10 comes before 2. If the samples are "
            "in counting order, give a pattern in quotes instead, such as 'run*.nii.gz'.",
            FracdaskWarning,
            stacklevel=4,
        )


def _counting_order(path: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
