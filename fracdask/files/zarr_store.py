"""A read-only Zarr store that notices the chunks which Zarr would silently fill in."""

import asyncio
import json
import posixpath
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import google_crc32c
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from fracdask.errors import InputError, StoreError
from fracdask.files.location import Location, request
from fracdask.numerics.arrays import Array

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
CHECKSUM_BYTES = 4


def checksum(data: Array) -> bytes:
    """The trailer of Zarr's crc32c codec."""
    return int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def pickled(where: object) -> InputError:
    return InputError(
        f"{where} is pickled, and reading it could run code. Write it again with another codec."
    )


def _pickled_arrays(key: str, data: Array) -> Iterator[str]:
    """The folders of the arrays that this metadata of format 2 gives the pickle codec."""
    described = json.loads(data.tobytes())
    entries = described["metadata"] if key.endswith(".zmetadata") else {".zarray": described}
    for name, entry in entries.items():
        if name.endswith(".zarray"):
            codecs = [*(entry.get("filters") or ()), entry.get("compressor")]
            if any(isinstance(codec, dict) and codec.get("id") == "pickle" for codec in codecs):
                yield posixpath.join(posixpath.dirname(key), name).removesuffix(".zarray")


class _Inline(ThreadPoolExecutor):
    def submit(self, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(call(*args, **kwargs))
        return done


def run_here(read: Coroutine[Any, Any, Any]) -> Any:
    """Run one of Zarr's reads wholly on this thread.

    Zarr's own loop hands every chunk between threads twice, which costs more than decoding it.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook's, which cannot be nested
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run_here, read).result()
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_Inline())
        try:
            return loop.run_until_complete(read)
        finally:  # after one chunk's error, the others are still under way
            if others := asyncio.all_tasks(loop):
                for task in others:
                    task.cancel()
                loop.run_until_complete(asyncio.gather(*others, return_exceptions=True))


class WatchedStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, location: Location) -> None:
        super().__init__(read_only=True)
        self.location = location
        self.absent: set[str] = set()
        self.pickled: list[str] = []  # other libraries, such as anndata, read through this too

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WatchedStore) and self.location.url == other.location.url

    def __repr__(self) -> str:
        return str(self.location)

    def check_chunk(self, key: str, data: Array | None) -> None:
        if data is None:
            self.absent.add(key)
        elif not data.size:
            raise StoreError(
                f"{self.location / key} is an empty file. Copy or write the store again."
            )

    def _fetch(self, key: str, wanted: ByteRequest | None) -> Array | None:
        if not key.endswith(METADATA) and key.startswith(tuple(self.pickled)):
            raise pickled(self.location / posixpath.dirname(key))
        if wanted is None:
            data = self.location.read(key)
        elif isinstance(wanted, RangeByteRequest):
            data = self.location.read(key, wanted.start, wanted.end)
        elif isinstance(wanted, OffsetByteRequest):
            data = self.location.read(key, wanted.offset)
        else:
            data = self.location.read(key, -wanted.suffix)
        if not key.endswith(METADATA):
            self.check_chunk(key, data)
        elif data is not None and key.endswith((".zarray", ".zmetadata")):
            self.pickled += _pickled_arrays(key, data)
        return data

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self.location.is_local:  # there is no wait to hide
            data = self._fetch(key, byte_range)
        else:
            data = await asyncio.wrap_future(request(self._fetch, key, byte_range))
        return None if data is None else prototype.buffer.from_array_like(data)  # type: ignore[arg-type]

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return list(await asyncio.gather(*(self.get(key, prototype, at) for key, at in key_ranges)))

    async def exists(self, key: str) -> bool:
        return await asyncio.wrap_future(request((self.location / key).is_file))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        names = await asyncio.wrap_future(request(self.location.names, prefix.rstrip("/")))
        for name in names:
            yield name

    async def set(self, key: str, value: Buffer) -> None:
        raise StoreError(f"{self.location} is open only for reading.")

    async def delete(self, key: str) -> None:
        raise StoreError(f"{self.location} is open only for reading.")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix.rstrip("/")
        for name in await asyncio.wrap_future(request((self.location / folder).files_below)):
            yield posixpath.join(folder, name)

    def list(self) -> Any:
        return self.list_prefix("")
