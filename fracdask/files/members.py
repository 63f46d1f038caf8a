"""The keys of a Zarr store that one file holds or lists, and those of a zip archive."""

import posixpath
import zipfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.files import seekable
from fracdask.files.location import Location
from fracdask.files.tables.text import reading
from fracdask.files.unpacking import open_zip
from fracdask.files.zarr_store import METADATA
from fracdask.numerics.arrays import Array

DEEPEST_KEY = 64
LARGEST_METADATA, LARGEST_CHUNK = 2**26, 2**32


class Members(ABC):
    """Each process lists them for itself."""

    def __init__(self, file: Location, options: Any = None) -> None:
        self.file, self.options = file, options

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.options)

    @property
    @abstractmethod
    def keys(self) -> Collection[str]: ...

    @abstractmethod
    def read(self, key: str, start: int | None, end: int | None) -> Array: ...

    def files_of(self, keys: Iterable[str]) -> Iterable[Location]:
        """The other files in which these keys lie."""
        return ()

    @property
    def are_local(self) -> bool:
        return self.file.is_local

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The entries of each."""
        folders = defaultdict(set)
        for key in self.keys:
            if key.count("/") >= DEEPEST_KEY:
                raise InputError(
                    f"{self.file} nests its keys over {DEEPEST_KEY} deep, which is the limit. "
                    "Write the array to a store of its own."
                )
            while key := key.strip("/"):
                key, name = posixpath.split(key)
                folders[key].add(name)
        return dict(folders)

    def check_size(self, key: str, size: int) -> None:
        if size > (limit := LARGEST_METADATA if key.endswith(METADATA) else LARGEST_CHUNK):
            raise InputError(
                f"{key!r} in {self.file} has {size:,} bytes, and the limit is {limit:,}. Write "
                "the array as an ordinary Zarr store."
            )


class Zipped(Members):
    @cached_property
    def archive(self) -> zipfile.ZipFile:
        file = self.file
        if file.is_local:
            with reading(file):
                return open_zip(file.url, file)
        if not file.has_ranges:
            raise InputError(f"The server of {file} cannot send parts of it. Download it first.")
        size = file.size()

        def read(start: int, end: int) -> Any:  # servers refuse a range beyond the end
            return file.read("", start, min(end, size)) if start < size else b""

        return open_zip(seekable.from_ranges(read, lambda: size), file)

    @cached_property
    def keys(self) -> Collection[str]:
        return {name for name in self.archive.namelist() if not name.endswith("/")}

    def read(self, key: str, start: int | None, end: int | None) -> Array:
        size = self.archive.getinfo(key).file_size
        self.check_size(key, size)
        wanted = range(size)[start:end]
        with reading(self.file), self.archive.open(key) as member:
            member.seek(wanted.start)
            return np.frombuffer(member.read(len(wanted)), np.uint8)
