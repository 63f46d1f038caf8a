"""Names with a star, which stand for all that match, and "FILE:PART"."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from fracdask.errors import InputError, NotFoundError

# What a file's name says of its run, as in BIDS.
ENTITY = re.compile(r"(?<![a-z])(?:(sub|ses|task)-([a-z0-9]+)|(run)[-_]?0*(\d+))", re.IGNORECASE)


class RunFile(NamedTuple):
    samples: int
    name: str = ""


def first_other_run(ours: Sequence[str], theirs: Sequence[str]) -> int | None:
    """Where two lists of files say that they are different runs. One may count from 0."""
    both = [[_entities(name) for name in names] for names in (ours, theirs)]
    starts = [own[0].get("run") for own in both]
    for own in both[starts.index("0")] if set(starts) == {"0", "1"} else ():
        own["run"] = str(int(own.get("run", 0)) + 1)
    pairs = enumerate(zip(*both, strict=True))
    return next(
        (k for k, (a, b) in pairs if any(a[key] != b[key] for key in a.keys() & b.keys())), None
    )


def _entities(path: str) -> dict[str, str]:
    found = ENTITY.findall(os.path.basename(path).partition(":")[0].lower())
    return {kind or run: label or number for kind, label, run, number in found}


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def matches(item: Any) -> list[Any]:
    """In counting order: 2 before 10. Anything but a pattern stands for itself."""
    path = os.path.expanduser(item) if is_path(item) else ""
    if "*" not in path or "://" in path or os.path.exists(path):
        return [item]
    if not (found := glob.glob(_only_stars(path))):
        raise NotFoundError(
            f"No file matches {path}. Check the pattern, in which only a star is special."
        )
    return sorted(found, key=counting_order)


def each_file(source: Any) -> list[Any]:
    """The files of a pattern, each with the part that it picks. Anything else is itself."""
    if not is_path(source) or "://" in os.fspath(source):
        return [source]
    path, part = file_and_part(source)
    return [found if part is None else f"{found}:{part}" for found in matches(path)]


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


def refuse_two_orders(ours: Sequence[RunFile], theirs: Sequence[RunFile], remedy: str = "") -> None:
    """A shell and `sorted` put run 10 before run 2, which the other side is unlikely to do."""
    odd = [names for own in (ours, theirs) if _is_alphabetical(names := [run.name for run in own])]
    if len(odd) == 1:
        early, late = next(
            pair for pair in pairwise(odd[0]) if counting_order(pair[0]) > counting_order(pair[1])
        )
        raise InputError(
            f"{os.path.basename(early)} comes before {os.path.basename(late)}, as in the alphabet, "
            "and nothing says that the other input has its samples in that order. For counting "
            f"order, give a pattern in quotes, such as 'run*.nii.gz'.{remedy}"
        )


def _is_alphabetical(names: list[str]) -> bool:
    return names == sorted(names) and names != sorted(names, key=counting_order)


def counting_order(path: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
