"""A folder or file on disk or at a URL, with atomic writes, retries and plain errors."""

import os
import random
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from time import sleep
from typing import IO, Any, TypeVar

import fsspec
import numpy as np

from fracdask.digests import digest
from fracdask.errors import FracdaskError, NotFoundError, PassingError, StoreError
from fracdask.io.durable import sync_folder, write_durably
from fracdask.io.failures import explain, public_url, secrets_in
from fracdask.numerics.arrays import Array
from fracdask.tables.reading import reading

Result = TypeVar("Result")

RETRY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
REQUESTS_IN_FLIGHT = 48
# What the various file systems call a file's size, hash and time of change.
VERSION_KEYS = ("size", "ETag", "etag", "mtime", "created")
EXTRA_BY_PROTOCOL = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}


@cache
def _requests(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child inherits a pool but none of its threads."""
    return ThreadPoolExecutor(REQUESTS_IN_FLIGHT, thread_name_prefix="fracdask-request")


def request(call: Callable[..., Result], *arguments: Any) -> Future[Result]:
    return _requests(os.getpid()).submit(call, *arguments)


def each(call: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Make the requests at once. All have ended by the time that one's error is raised."""
    futures = [request(call, item) for item in items]
    wait(futures)
    return [future.result() for future in futures]


class Location:
    def __init__(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None):
        text = os.fspath(url)
        self.is_local = "://" not in text or text.startswith(("file://", "local://"))
        self.url = _absolute(text) if self.is_local else text.rstrip("/")
        self.options = {} if self.is_local else dict(options or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.url, self.options)

    def __repr__(self) -> str:
        return public_url(self.url)

    def __truediv__(self, key: str) -> "Location":
        return self._moved(lambda path: f"{path}/{key}" if key else path)

    @property
    def parent(self) -> "Location":
        return self._moved(lambda path: path.rpartition("/")[0] or "/")

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def _moved(self, move: Callable[[str], str]) -> "Location":
        path, mark, query = (self.url, "", "") if self.is_local else self.url.partition("?")
        return Location(move(path) + mark + query, self.options)

    def contains(self, other: "Location") -> bool:
        outer, inner = (os.path.realpath(p.url) if p.is_local else str(p) for p in (self, other))
        return f"{inner}/".startswith(f"{outer.rstrip('/')}/")

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        protocol = "file" if self.is_local else self.url.partition("://")[0]
        # A cached listing makes new chunks look absent.
        options: dict[str, Any] = {"use_listings_cache": False, **self.options}
        if protocol in ("s3", "s3a"):
            # We retry; botocore's own attempts would multiply ours.
            config = {
                "retries": {"total_max_attempts": 1},
                "max_pool_connections": REQUESTS_IN_FLIGHT,
            }
            config.update(options.get("config_kwargs", {}))
            options = {"max_concurrency": 1, **options, "config_kwargs": config}
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            return fsspec.core.url_to_fs(self.url, **options)  # type: ignore[no-any-return]
        except ImportError as error:
            extra = EXTRA_BY_PROTOCOL.get(protocol)
            remedy = f'In fracdask\'s folder, run: pip install ".[{extra}]"' if extra else error
            raise FracdaskError(f"{self} needs a library that is not installed. {remedy}") from None

    def attempt(self, call: Callable[[Any, str], Result], key: str = "") -> Result:
        """Call with the file system and the path of `key`, trying again after a passing error."""
        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                filesystem, root = self._opened
                path, mark, query = (root, "", "") if self.is_local else root.partition("?")
                return call(filesystem, f"{path}/{key}{mark}{query}" if key else root)
            except (FracdaskError, FileExistsError, MemoryError):
                raise
            except Exception as error:
                secrets = secrets_in(self.url, self.options)
                failure = explain(error, str(self / key), secrets, self.is_local)
            # Raised out here, so that the library's own error, which may hold secrets, is dropped.
            pause = next(pauses, None)
            if pause is None or not isinstance(failure, PassingError):
                raise failure
            sleep(pause * random.uniform(0.5, 1.5))

    def read(self, key: str, start: int | None = None, end: int | None = None) -> Array | None:
        """The bytes of a file, or None if it is absent. A negative `start` counts from the end."""

        def fetch(filesystem: Any, path: str) -> Array:
            if self.is_local and start is None and end is None:
                return np.fromfile(path, np.uint8)  # large pages fill faster than bytes
            if self.is_local and start is not None and end is not None:
                return np.fromfile(path, np.uint8, end - start, offset=start)
            return np.frombuffer(filesystem.cat_file(path, start=start, end=end), np.uint8)

        try:
            return self.attempt(fetch, key)
        except NotFoundError:
            return None

    def write(self, key: str, *parts: bytes | memoryview, exclusive: bool = False) -> None:
        """Write a file whole or not at all. If `exclusive`, FileExistsError may be raised."""

        def put(filesystem: Any, path: str) -> None:
            if self.is_local:
                return write_durably(Path(path), parts, exclusive)
            if not filesystem.async_impl:  # on an object store this would make a bucket
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            filesystem.pipe_file(path, b"".join(parts), mode="create" if exclusive else "overwrite")

        self.attempt(put, key)

    def write_scratch(self, key: str, parts: Iterable[Array]) -> None:
        """Write a file that need not outlive the run."""
        if not self.is_local:
            return self.write(key, *(part.reshape(-1).view(np.uint8).data for part in parts))

        def put(_: Any, path: str) -> None:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(part.reshape(-1).view(np.uint8).data for part in parts)

        self.attempt(put, key)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file at this location. Errors while it is open are blamed on it."""
        if self.is_local:
            with reading(self), open(self.url, "rb") as file:
                yield file
            return
        try:
            with self.attempt(lambda filesystem, path: filesystem.open(path, "rb")) as file:
                yield file
        except (FracdaskError, MemoryError):
            raise
        except Exception as error:
            raise explain(error, str(self), secrets_in(self.url, self.options), False) from None

    def sync(self, folders: Iterable[str]) -> None:
        """Make the names of the files just written survive a power cut, as their contents do."""
        if self.is_local and os.name == "posix":
            each(lambda folder: self.attempt(lambda _, path: sync_folder(path), folder), folders)

    def names(self, key: str = "") -> list[str]:
        """The entries of a folder; none if it is absent."""

        def entries(filesystem: Any, path: str) -> list[str]:
            if self.is_local:
                return os.listdir(path)  # fsspec would stat each of them
            found = (entry.rstrip("/") for entry in filesystem.ls(path, detail=False))
            return [entry.rpartition("/")[2] for entry in found if entry != path]

        try:
            return self.attempt(entries, key)
        except NotFoundError:
            return []

    def is_file(self) -> bool:
        try:
            return bool(self.attempt(lambda fs, path: fs.info(path)["type"] == "file"))
        except NotFoundError:
            return False

    def version(self) -> str | None:
        """Changes when this file, or any in this folder, does. None if that cannot be told."""

        def marks(filesystem: Any, path: str) -> list[Any]:
            if self.is_local:
                files = [os.path.join(top, n) for top, _, names in os.walk(path) for n in names]
                found = map(os.stat, sorted(files) or [path])
                return [(own.st_ino, own.st_size, own.st_mtime_ns) for own in found]
            if self.url.startswith(("http://", "https://")):
                info = filesystem.info(path)  # for a folder, of a page that may differ each time
                is_page = "html" in info.get("mimetype", "")
                return [] if is_page else [info.get(key) for key in VERSION_KEYS]
            infos = filesystem.find(path, detail=True).values() or [filesystem.info(path)]
            return sorted(str([info.get(key) for key in VERSION_KEYS]) for info in infos)

        try:
            return digest(repr(self.attempt(marks)))
        except PassingError:
            raise
        except StoreError:  # absent, or not to be listed
            return None

    def remove(self, key: str) -> None:
        with suppress(NotFoundError):
            self.attempt(lambda filesystem, path: filesystem.rm_file(path), key)

    def remove_tree(self, key: str) -> None:
        def remove(filesystem: Any, path: str) -> None:
            if self.is_local:  # fsspec would read brackets in the path as a pattern
                return shutil.rmtree(path)
            if files := filesystem.find(path):
                filesystem.rm(
                    files if filesystem.async_impl else path, recursive=not filesystem.async_impl
                )

        with suppress(NotFoundError):
            self.attempt(remove, key)


def _absolute(text: str) -> str:
    """Workers have another working directory. A link keeps its name, which tells its format."""
    path = Path(fsspec.core.strip_protocol(text) if "://" in text else text).expanduser()
    return str(path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name)
