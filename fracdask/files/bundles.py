"""A Zarr store in a zip archive or in references, as a place that can be read."""

import os
import posixpath
from collections.abc import Mapping
from typing import Any

from fracdask.errors import InputError
from fracdask.files import urls
from fracdask.files.location import ZARR_MARKS, Location
from fracdask.files.members import Members, Zipped
from fracdask.files.references import References, server_options
from fracdask.numerics.arrays import Array

# Each is looked up before and after a job, and named in its result.
MOST_WATCHED_FILES = 64


class Bundle(Location):
    def __init__(self, members: Members, key: str = "") -> None:
        self.members, self.key = members, key.strip("/")
        self.url = f"bundle://{self.key}::{members.file.url}"
        self.is_local, self.protocol, self.options = members.are_local, "bundle", {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Bundle, (self.members, self.key)

    def __repr__(self) -> str:
        return f"{self.members.file}/{self.key}".rstrip("/")

    def __truediv__(self, key: str) -> "Bundle":
        return Bundle(self.members, f"{self.key}/{key}")

    @property
    def parent(self) -> "Bundle":
        return Bundle(self.members, posixpath.dirname(self.key))

    def read(self, key: str, start: int | None = None, end: int | None = None) -> Array | None:
        member = self / key
        return self.members.read(member.key, start, end) if member.is_file() else None

    def is_file(self) -> bool:
        return self.key in self.members.keys

    def names(self, key: str = "") -> list[str]:
        return sorted(self.members.folders.get((self / key).key, ()))

    def files_below(self) -> list[str]:
        folder = f"{self.key}/".lstrip("/")
        return [key.removeprefix(folder) for key in self.members.keys if key.startswith(folder)]

    def files(self) -> tuple[Location, ...]:
        """The bundle's own file, and the first of those that hold what is below this key."""
        keys = (posixpath.join(self.key, name) for name in self.files_below())
        others = list(dict.fromkeys(self.members.files_of(keys)))
        return self.members.file, *others[:MOST_WATCHED_FILES]


def located(path: str | os.PathLike[str], options: Mapping[str, Any] | None) -> Location:
    """A `Bundle` for any spelling of references, and otherwise a plain location."""
    given, place = dict(options or {}), Location(path, options)
    key, file = "", place.url
    if place.url.startswith("reference://"):
        key, _, file = place.url.removeprefix("reference://").partition("::")
        file = file or given.get("fo", "")
        if not file or not isinstance(file, str | os.PathLike) or os.path.isdir(file):
            raise InputError(
                'reference:// needs the path of a JSON file in storage_options={"fo": ...}. Save '
                "references that are in memory, or in Parquet, as JSON."
            )
    elif not place.name.lower().endswith(".json"):
        return place
    return Bundle(References(Location(file, server_options(given, "target_options")), given), key)


def unbundled(location: Location) -> Location:
    """The store in a zip archive. Any other location is itself."""
    if isinstance(location, Bundle):
        return location
    within, options = urls.WITHIN_A_FILE.fullmatch(location.url), location.options
    if within:
        protocol = urls.protocol_of(within[3])
        file = Location(within[3], options.get(protocol) or options.get("target_options", options))
        store = Bundle(Zipped(file), within[2] or "")
    elif not _is_archive(location):
        return location
    else:
        store = Bundle(Zipped(location))
    names = [name for name in store.names() if name != "__MACOSX"]
    is_wrapped = len(names) == 1 and names[0] not in ZARR_MARKS  # as by `zip -r`
    return store / names[0] if is_wrapped else store


def _is_archive(location: Location) -> bool:
    return location.is_file() if location.is_local else location.name.lower().endswith(".zip")
