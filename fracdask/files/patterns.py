"""Names with a star, which stand for all that match, and "FILE:PART"."""

import glob
import os
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from fracdask.errors import FracdaskWarning, NotFoundError


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def matches(item: Any) -> list[Any]:
    """In counting order: 2 before 10. Anything but a pattern stands for itself."""
    path = os.path.expanduser(item) if is_path(item) else ""
    if "*" not in path or "://" in path or os.path.exists(path):
        return [item]
    if not (found := glob.glob(_only_stars(path))):
        raise NotFoundError(f"No file matches {path}. Check the pattern.")
    return sorted(found, key=counting_order)


def picks_in(part: str) -> list[str]:
    return [name.strip() for name in part.split(",")]


def starred(picks: Iterable[str], names: Collection[Any]) -> list[str]:
    """The names that the picks stand for, each once. A pick that matches none stays."""
    found = []
    for pick in picks:
        searched = names if "*" in pick and pick not in names else ()
        pattern = _only_stars(pick)
        found += [n for n in searched if isinstance(n, str) and fnmatchcase(n, pattern)] or [pick]
    return list(dict.fromkeys(found))


def _only_stars(pattern: str) -> str:
    return glob.escape(pattern).replace("[*]", "*")


def file_and_part(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The part may be a path within the file, as in "study.h5:session/design"."""
    path = Path(source).expanduser()
    for place in (*reversed(path.parents), path):
        if ":" in place.name[1:] and not os.path.exists(place):
            name, _, part = place.name.partition(":")
            return place.with_name(name), "/".join([part, *path.relative_to(place).parts])
    return path, None


def warn_of_alphabetical_order(items: Sequence[Any]) -> None:
    """A shell expands a pattern in that order."""
    paths = [os.fspath(item) for item in items if is_path(item)]
    if paths == sorted(paths) and paths != sorted(paths, key=counting_order):
        warnings.warn(
            "The files are in alphabetical order, in which 10 comes before 2. If the samples are "
            "in counting order, give a pattern in quotes instead, such as 'run*.nii.gz'.",
            FracdaskWarning,
            stacklevel=4,
        )


def counting_order(path: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
