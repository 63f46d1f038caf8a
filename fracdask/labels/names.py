"""What a column's name suggests. Only the last resort, where values settle nothing."""

import re
from collections.abc import Collection
from typing import Any

ID = re.compile(
    r"(.*[\W_])?id|(sample|subject|subj|participant|patient|donor)(id)?|(cell|row|gene|probe)id|"
    r"entrez(id)?",
    re.IGNORECASE,
)
# Such as eid and lipid, or a probe's number and its position.
PERHAPS_ID = re.compile(r".*id|index|level_0|cell|row|gene|probe", re.IGNORECASE)
# What pandas, xarray, Arrow and readr call an index that had no name.
NO_NAME = re.compile(r"|unnamed: \d+|dim_\d|__index_level_\d+__|\.\.\.1", re.IGNORECASE)


def says_id(name: Any) -> bool:
    return bool(ID.fullmatch(str(name)))


def may_be_id(name: Any) -> bool:
    return says_id(name) or bool(PERHAPS_ID.fullmatch(str(name)))


def own_name(name: Any) -> str:
    """The name, or "" if it is only a number or a library's stand-in."""
    return name if isinstance(name, str) and not NO_NAME.fullmatch(name) else ""


def respelled(wanted: Collection[str], names: Collection[str]) -> dict[str, str]:
    """The wanted spelling of each name that differs from one, and only one, by letter case."""
    absent = set(wanted) - set(names)
    spare = [name for name in names if name not in wanted] if absent else []
    found = {}
    for spelling in absent:
        alike = [name for name in spare if name.casefold() == spelling.casefold()]
        if len(alike) == 1:
            found[alike[0]] = spelling
    return found


def folded(name: str) -> str:
    return name.strip().casefold()
