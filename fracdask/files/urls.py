"""The parts of a URL, and the place that it names however it is spelled."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import fsspec

LOCAL = ("file", "local")
WEB = ("http", "https")
CACHES = ("simplecache", "filecache", "blockcache", "cached")
SCHEME = re.compile(r"(?:^|(?<=::))[A-Za-z][A-Za-z0-9+.-]+(?=://|::)")
WITHIN_A_FILE = re.compile(r"(zip|reference)(?:://(.*?))?::(.+)", re.IGNORECASE)
# Off the web a question mark may be part of a name, unless a setting such as versionId= follows.
SETTINGS = re.compile(r"\?[\w.-]+=")


def is_local(url: str) -> bool:
    return "://" not in url or url.partition("://")[0].lower() in LOCAL


def normalised(url: str) -> str:
    """A local path becomes absolute, because workers have another working directory."""
    if within := WITHIN_A_FILE.fullmatch(url):
        return f"{within[1].lower()}://{(within[2] or '').strip('/')}::{normalised(within[3])}"
    if "://" in url:
        url = SCHEME.sub(lambda scheme: scheme[0].lower(), url)
    if not is_local(url):
        scheme, mark, rest = url.partition("://")
        return scheme + mark + rest.rstrip("/")
    path = Path(fsspec.core.strip_protocol(url) if "://" in url else url).expanduser()
    # A link keeps its name, which tells its format.
    whole = path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    return whole.as_posix()  # so that keys join it in the same way on Windows


def protocol_of(url: str) -> str:
    """Of a chain such as simplecache::s3://lab/y.zarr, that of the store at its end."""
    last = url.rpartition("::")[2]
    return "file" if is_local(url) or is_local(last) else last.partition("://")[0]


def split_query(url: str) -> tuple[str, str]:
    """The query keeps its question mark."""
    found = re.search(r"\?", url) if protocol_of(url) in WEB else SETTINGS.search(url)
    return (url[: found.start()], url[found.start() :]) if found else (url, "")


def public_url(url: str) -> str:
    """The URL without user name, password or query."""
    if "://" not in url:
        return url
    return re.sub(r"(?<=://)[^/]*@", "", split_query(url)[0])


def split_path(url: str) -> tuple[str, str, str]:
    """The path to which a key would be added, between what comes before it and what after."""
    links = url.split("::")
    own = next((i for i, link in enumerate(links) if not _is_cache(link)), 0)
    link, query = split_query(links[own])
    scheme, mark, path = link.rpartition("://")
    before = "::".join([*links[:own], scheme + mark])
    return before, path, "::".join([query, *links[own + 1 :]])


def _is_cache(link: str) -> bool:
    return link.partition("://")[0] in CACHES


class Address(NamedTuple):
    """Hosts and endpoints are left out, because one server may have many names."""

    kind: type | None  # of the file system, unless that is the local one
    path: str

    def contains(self, other: "Address") -> bool:
        if self.kind is not other.kind:
            return False
        if self.kind is None:
            return _contains_locally(Path(self.path), Path(other.path))
        return f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")


def address_of(url: str) -> Address:
    """Connects to nothing."""
    if is_local(url):
        return Address(None, url)
    *outer, last = (link for link in url.split("::") if not _is_cache(link))
    within = [link.partition("://")[2] for link in reversed(outer)]
    if is_local(last):
        return Address(None, posixpath.join(normalised(last), *(p.strip("/") for p in within)))
    protocol, path = protocol_of(last), fsspec.core.strip_protocol(split_query(last)[0])
    if protocol in WEB:
        path = unquote(path.partition("://")[2].partition("/")[2])
    path = re.sub(r"^[^/]*@", "", path)
    plain = posixpath.normpath("/" + "/".join([path, *within]).lstrip("/"))
    return Address(fsspec.get_filesystem_class(protocol), plain)


def _contains_locally(outer: Path, inner: Path) -> bool:
    if inner.resolve().is_relative_to(outer.resolve()):
        return True
    # A second mount, a hard link, or a disk that ignores case gives one file another real path.
    places = (inner, *inner.parents, *inner.resolve().parents)
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in places)
