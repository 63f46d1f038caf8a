"""Kerchunk's references, which say where in other files each key of a Zarr store lies.

fsspec's own reader evaluates templates, and fetches any address with the user's credentials.
"""

import base64
import json
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np

from fracdask.errors import InputError, StoreError
from fracdask.files import urls
from fracdask.files.location import Location
from fracdask.files.members import Members
from fracdask.files.zarr_store import METADATA
from fracdask.numerics.arrays import Array

LARGEST_FILE = 2**28
LONGEST_URL = 4096
TEMPLATE = re.compile(r"\{\{ *(\w+) *\}\}")
# fsspec's settings of reference://, and our own list of places.
SETTINGS = ("fo", "target_options", "remote_options", "remote_protocol", "trusted")


def server_options(options: dict[str, Any], name: str) -> dict[str, Any]:
    return options.get(name) or {key: options[key] for key in options if key not in SETTINGS}


class References(Members):
    @cached_property
    def _listing(self) -> dict[str, Any]:
        if self.file.size() > LARGEST_FILE:
            raise self._refused(f"it is larger than {LARGEST_FILE // 2**20} MiB, the limit")
        with self.file.open() as file:
            try:
                listing = json.loads(file.read(LARGEST_FILE))
            except RecursionError:
                raise self._refused("it is nested too deeply") from None
        if isinstance(listing, dict) and listing.get("gen"):
            raise self._refused('its "gen" would have to be run as a program')
        if not isinstance(listing, dict) or not isinstance(listing.get("refs"), dict):
            listing = {"refs": listing if isinstance(listing, dict) else {}}  # version 0
        if not any(key.endswith(METADATA) for key in listing["refs"]):
            raise InputError(
                f"{self.file} is JSON, but not kerchunk's references. If it holds a table, save "
                "that as CSV, as with pandas.read_json(path).to_csv(...)."
            )
        return listing

    @property
    def keys(self) -> Collection[str]:
        return self._listing["refs"].keys()

    @cached_property
    def _files(self) -> dict[str, Location]:
        """By their spelling. All are checked before any is read."""
        spellings: dict[str, None] = {}
        for key, entry in self._listing["refs"].items():
            match entry:
                case [str(url)]:
                    spellings[url] = None
                case [str(url), int(offset), int(size)] if min(offset, size) >= 0:
                    self.check_size(key, size)
                    spellings[url] = None
                case str() | dict():
                    pass
                case _:
                    raise self._refused(f"{key!r} is neither data nor [file, offset, length]")
        return {url: self._permitted(self._expanded(url)) for url in spellings}

    @cached_property
    def are_local(self) -> bool:
        return all(file.is_local for file in self._files.values())

    def files_of(self, keys: Iterable[str]) -> Iterable[Location]:
        entries = (self._listing["refs"][key] for key in keys)
        return (self._files[entry[0]] for entry in entries if isinstance(entry, list))

    def read(self, key: str, start: int | None, end: int | None) -> Array:
        entry = self._listing["refs"][key]
        if not isinstance(entry, list):
            return np.frombuffer(_inline(entry), np.uint8)[start:end]
        file = self._files[entry[0]]
        offset, size = entry[1:] or (0, file.size())
        self.check_size(key, size)
        wanted = range(offset, offset + size)[start:end]
        data = file.read("", wanted.start, wanted.stop)
        if data is None or len(data) < len(wanted):  # which must not pass for an absent chunk
            raise StoreError(
                f"{self.file} refers to {file}, which is missing or shorter than it says. Restore "
                "that file, or make the references again."
            )
        return data

    def _refused(self, reason: str) -> InputError:
        return InputError(
            f"{self.file} cannot be used as references: {reason}. Give the files that it refers "
            "to, or a list of smaller references with plain addresses."
        )

    def _expanded(self, spelling: str) -> str:
        templates = self._listing.get("templates", {})

        def value(name: re.Match[str]) -> str:
            return str(templates.get(name[1], name[0]))[: LONGEST_URL + 1]

        url = TEMPLATE.sub(value, spelling[: LONGEST_URL + 1])
        if max(len(spelling), len(url)) > LONGEST_URL:
            raise self._refused(f"an address has over {LONGEST_URL:,} characters, the limit")
        if "{{" in url or "{%" in url:
            raise self._refused("a template is more than a name, and would have to be run")
        return url

    def _permitted(self, url: str) -> Location:
        """A file in the references' own folder or in a trusted place, and not a hidden one."""
        is_relative = "://" not in url and not url.startswith("/")
        place = Location(f"{self._home}{url}" if is_relative and url[1:2] != ":" else url).url
        for folder, options in self._places:
            if place.startswith(folder) and _is_plain(place.removeprefix(folder)):
                return Location(place, options)
        raise InputError(
            f"{self.file} refers to {urls.public_url(place)}, which is hidden or outside its own "
            "folder. If you expect that, name the folder or bucket in the targets' "
            'storage_options={"trusted": [...]}.'
        )

    @cached_property
    def _home(self) -> str:
        return _folder(self.file.parent.url)

    @cached_property
    def _places(self) -> list[tuple[str, Any]]:
        """Each with the options, and so the credentials, that its server gets."""
        trusted = self.options.get("trusted", ())
        listed = [trusted] if isinstance(trusted, str) else trusted
        remote = server_options(self.options, "remote_options")
        named = [(_folder(Location(place).url), remote) for place in listed]
        return [*named, (self._home, self.file.options)]


def _folder(url: str) -> str:
    return (url if urls.is_local(url) else urls.split_query(url)[0]).rstrip("/") + "/"


def _is_plain(path: str) -> bool:
    """Without a way up, a hidden name, or a chain of URLs."""
    names = re.split(r"[/\\]", unquote(path))
    return "::" not in path and all(name in METADATA or not name.startswith(".") for name in names)


def _inline(entry: str | dict[str, Any]) -> bytes:
    text = entry if isinstance(entry, str) else json.dumps(entry)
    return base64.b64decode(text[7:]) if text.startswith("base64:") else text.encode()
