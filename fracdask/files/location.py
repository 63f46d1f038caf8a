"""A folder or file on disk or at a URL, with atomic writes, retries and plain errors."""

import os
import posixpath
import random
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from time import sleep
from typing import IO, Any, TypeVar
from uuid import uuid4

import fsspec
import numpy as np

from fracdask.digests import digest
from fracdask.errors import FracdaskError, InputError, NotFoundError, PassingError, StoreError
from fracdask.files import seekable, urls
from fracdask.files.durable import PARTIAL, sync_folder, write_durably
from fracdask.files.failures import ForbiddenError, explain, secrets_in
from fracdask.files.tables.text import reading
from fracdask.numerics.arrays import Array

Result = TypeVar("Result")

RETRY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
REQUESTS_IN_FLIGHT = 48
EXTRA_BY_PROTOCOL = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http", "sftp": "sftp"}
# What the various file systems call a file's size, hash and time of change.
VERSION_KEYS = ("size", "ETag", "etag", "mtime", "created")
S3, SSH = ("s3", "s3a"), ("sftp", "ssh")
# Their clients hold one connection, which threads cannot share.
ONE_CONNECTION = (*SSH, "ftp")
# No Zarr array or group has all three.
ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")

MAPPED_BYTES = 2**26


@cache
def _requests(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child inherits a pool but none of its threads."""
    return ThreadPoolExecutor(REQUESTS_IN_FLIGHT, thread_name_prefix="fracdask-request")


@cache
def _connection_thread(process: int) -> ThreadPoolExecutor:
    """fsspec keeps a connection for each thread that asks, and servers allow only a few."""
    return ThreadPoolExecutor(1, thread_name_prefix="fracdask-connection")


def request(call: Callable[..., Result], *arguments: Any) -> Future[Result]:
    return _requests(os.getpid()).submit(call, *arguments)


def each(call: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Make the requests at once. All have ended by the time that one's error is raised."""
    futures = [request(call, item) for item in items]
    wait(futures)
    return [future.result() for future in futures]


class Location:
    def __init__(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None):
        self.url = urls.normalised(os.fspath(url))
        self.is_local, self.protocol = urls.is_local(self.url), urls.protocol_of(self.url)
        self.options = {} if self.is_local else dict(options or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.url, self.options)

    def __repr__(self) -> str:
        return urls.public_url(self.url)

    def __truediv__(self, key: str) -> "Location":
        if self.is_local:
            return Location(f"{self.url.rstrip('/')}/{key}")
        return self._moved(lambda path: f"{path}/{key}" if key and path else path or key)

    @property
    def parent(self) -> "Location":
        """A root, bucket or host is its own parent."""
        if self.is_local:
            return Location(Path(self.url).parent)
        return self._moved(lambda path: path.rpartition("/")[0] or path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.url if self.is_local else urls.split_path(str(self))[1])

    def _moved(self, move: Callable[[str], str]) -> "Location":
        before, path, after = urls.split_path(self.url)
        return Location(before + move(path) + after, self.options)

    def contains(self, other: "Location") -> bool:
        """Whether `other` is this place or lies within it, however either is spelled."""
        return self._address().contains(other._address())

    def _address(self) -> urls.Address:
        return self._explained(partial(urls.address_of, self.url))

    def _connect(self) -> tuple[Any, str]:
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        if self.protocol in ONE_CONNECTION and ("?" in self.url or "#" in self.url):
            raise InputError(f"fsspec cannot reach {self}, which has ? or # in it. Rename it.")
        if "reference" in urls.SCHEME.findall(self.url):  # fsspec would follow them anywhere
            raise InputError(f"{self} cannot be used. Give the references' own file as targets.")
        # A cached listing makes new chunks look absent. SFTP has none, and refuses the option.
        options: dict[str, Any] = {} if self.protocol in SSH else {"use_listings_cache": False}
        options |= self.options
        if self.protocol in S3 and "::" not in self.url:
            # We retry; botocore's own attempts would multiply ours.
            config = {
                "retries": {"total_max_attempts": 1},
                "max_pool_connections": REQUESTS_IN_FLIGHT,
            }
            config.update(options.get("config_kwargs", {}))
            options = {"max_concurrency": 1, **options, "config_kwargs": config}
        return fsspec.core.url_to_fs(self.url, **options)  # type: ignore[no-any-return]

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        return self._connect()

    def _explained(self, call: Callable[[], Result], key: str = "") -> Result:
        try:
            return call()
        except (FracdaskError, FileExistsError, MemoryError):
            raise
        except ImportError as error:
            extra = EXTRA_BY_PROTOCOL.get(self.protocol)
            remedy = f'In fracdask\'s folder, run: pip install ".[{extra}]"' if extra else error
            raise FracdaskError(f"{self} needs a library that is not installed. {remedy}") from None
        except Exception as error:
            secrets = secrets_in(self.url, self.options)
            failure = explain(error, str(self / key), secrets, self.is_local)
        # Raised out here, so that the library's own error, which may hold secrets, is dropped.
        raise failure

    def attempt(self, call: Callable[[Any, str], Result], key: str = "") -> Result:
        """Call with the file system and the path of `key`, trying again after a passing error.

        fsspec's `rm`, `cat`, `copy` and `get` would read that path as a pattern.
        """
        for pause in RETRY_PAUSES:
            with suppress(PassingError):
                return self._try(call, key)
            sleep(pause * random.uniform(0.5, 1.5))
        return self._try(call, key)

    def _try(self, call: Callable[[Any, str], Result], key: str) -> Result:
        def with_path(filesystem: Any, root: str) -> Result:
            path, query = (root, "") if self.is_local else urls.split_query(root)
            return call(filesystem, f"{path}/{key}{query}" if key else root)

        def on_connection() -> Result:
            try:
                return self._explained(lambda: with_path(*self._connect()), key)
            except PassingError:  # fsspec would hand out the dead connection again
                fsspec.get_filesystem_class(self.protocol).clear_instance_cache()
                raise

        if self.protocol in ONE_CONNECTION:
            return _connection_thread(os.getpid()).submit(on_connection).result()
        return self._explained(lambda: with_path(*self._opened), key)

    def read(self, key: str, start: int | None = None, end: int | None = None) -> Array | None:
        """The bytes of a file, or None if it is absent. A negative `start` counts from the end."""
        try:
            return self.attempt(partial(self._fetch, start=start, end=end), key)
        except NotFoundError:
            return None
        except ForbiddenError:
            if self._readable_mark in (None, key):
                raise
            return None

    def mapped(self, key: str) -> Array | None:
        """As `read`, but a large local file is used where it lies."""
        path = Path((self / key).url)
        if not (self.is_local and path.is_file() and path.stat().st_size > MAPPED_BYTES):
            return self.read(key)
        return self.attempt(lambda *_: np.asarray(np.memmap(path, np.uint8, "r")), key)

    def _fetch(self, filesystem: Any, path: str, start: int | None, end: int | None) -> Array:
        if self.is_local:
            return _read_locally(path, start, end)
        if self.protocol in urls.WEB:
            return _read_from_web(filesystem, path, start, end)
        if start is not None and start < 0 and self.protocol not in S3:
            start = max(0, filesystem.size(path) + start)  # adlfs and SFTP cannot count backwards
        return np.frombuffer(filesystem.cat_file(path, start=start, end=end), np.uint8)

    @cached_property
    def _readable_mark(self) -> str | None:
        """Metadata that we may read here, if the server forbids just the keys that it lacks."""
        readable = []
        for mark in ZARR_MARKS:
            try:
                self.attempt(lambda filesystem, path: filesystem.cat_file(path), mark)
            except ForbiddenError:
                continue
            except NotFoundError:
                return None
            readable.append(mark)
        return readable[0] if 0 < len(readable) < len(ZARR_MARKS) else None

    def write(self, key: str, *parts: bytes | memoryview, exclusive: bool = False) -> None:
        """Write a file whole or not at all. If `exclusive`, FileExistsError may be raised."""

        def put(filesystem: Any, path: str) -> None:
            if self.is_local:
                return write_durably(Path(path), parts, exclusive)
            if not filesystem.async_impl:  # on an object store this would make a bucket
                with suppress(OSError):  # another worker was first, or else the write will fail
                    filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            if self.protocol in SSH and not exclusive:  # SFTP writes in place
                draft = f"{path}.{uuid4().hex}{PARTIAL}"
                filesystem.pipe_file(draft, b"".join(parts))
                return filesystem.mv(draft, path)  # type: ignore[no-any-return]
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

        self._try(put, key)  # the parts can be gone through only once

    def size(self) -> int:
        return int(self.attempt(lambda filesystem, path: filesystem.size(path)))

    @cached_property
    def has_ranges(self) -> bool:
        """Whether the file has a known length, and can be read from any place."""
        return self.protocol not in urls.WEB or self.attempt(_serves_ranges)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file at this location. Errors while it is open are blamed on it."""
        if self.is_local:
            with reading(self), self.attempt(lambda _, path: open(path, "rb")) as file:
                yield file
            return
        try:
            with self._open_remotely() as file:
                yield file
        except (FracdaskError, MemoryError):
            raise
        except Exception as error:
            raise explain(error, str(self), secrets_in(self.url, self.options), False) from None

    @contextmanager
    def _open_remotely(self) -> Iterator[IO[bytes]]:
        def read_range(start: int, end: int) -> Array:
            return self.attempt(partial(self._fetch, start=start, end=end))

        if self.protocol in ONE_CONNECTION:
            yield seekable.from_ranges(read_range, self.size)
        elif self.has_ranges:
            with self.attempt(lambda filesystem, path: filesystem.open(path, "rb")) as file:
                yield file
        else:
            stream = self.attempt(lambda filesystem, path: filesystem.open(path, block_size=0))
            with stream, seekable.from_stream(stream) as file:
                yield file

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

    def files_below(self) -> list[str]:
        """By their paths from this folder."""

        def find(filesystem: Any, path: str) -> list[str]:
            return [posixpath.relpath(file, path) for file in filesystem.find(path)]

        return self.attempt(find)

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
            if urls.protocol_of(self.url) in urls.WEB:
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
        """File by file, because fsspec's `rm` reads *, ? and brackets in a path as a pattern."""
        with suppress(NotFoundError):
            if self.is_local:
                return self.attempt(lambda _, path: shutil.rmtree(path), key)
            files, folders = self.attempt(_files_and_folders, key)
            each(self.remove, (f"{key}/{name}" for name in files))
            for name in folders:
                self.remove_tree(f"{key}/{name}")
            self.attempt(_remove_empty_folder, key)


def _files_and_folders(filesystem: Any, path: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    for entry in filesystem.ls(path, detail=True):
        name = entry["name"].rstrip("/")
        if name.lstrip("/") != path.lstrip("/"):
            (folders if entry["type"] == "directory" else files).append(posixpath.basename(name))
    return files, folders


def _remove_empty_folder(filesystem: Any, path: str) -> None:
    if not filesystem.async_impl:  # an object store has no folders
        filesystem.rmdir(path)


def _read_locally(path: str, start: int | None, end: int | None) -> Array:
    """np.fromfile would take a failed read for the end of the file."""
    with open(path, "rb") as file:
        wanted = range(os.fstat(file.fileno()).st_size)[start:end]
        data = np.empty(len(wanted), np.uint8)  # large pages fill faster than bytes
        file.seek(wanted.start)
        return data[: file.readinto(data.data)]


def _read_from_web(filesystem: Any, url: str, start: int | None, end: int | None) -> Array:
    """A server without ranges sends the whole file, and fsspec does not notice."""
    if start is not None and end is not None:
        data = np.frombuffer(filesystem.cat_file(url, start=start, end=end), np.uint8)
        return data[start:end].copy() if len(data) > end - start else data
    # Only a range from the end is cut alike from the whole file and from itself.
    from_end = start if start is not None and start < 0 else None
    return np.frombuffer(filesystem.cat_file(url, start=from_end), np.uint8)[start:end]


def _serves_ranges(filesystem: Any, url: str) -> bool:
    with filesystem.open(url, cache_type="none") as file:
        try:
            file.seek(1)
            file.read(1)
        except ValueError:  # fsspec's word for a stream, and for a range that was ignored
            return False
    return True
