"""At most one run writes to a result store at a time."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread
from time import sleep, time
from typing import Any
from uuid import uuid4

import psutil

from fracdask.errors import StoreError
from fracdask.files.location import Location

FOLDER = "_fracdask/leases"
HEARTBEAT_SECONDS = 5.0
SILENT_BEATS = 4
SIGNING_SECONDS = 0.5

_tokens_in_use: set[str] = set()


@dataclass(frozen=True)
class Lease:
    location: Location
    number: int
    token: str

    @property
    def key(self) -> str:
        return f"{FOLDER}/{self.number}"

    def is_held(self) -> bool:
        return _holder(self.location, self.number).get("token") == self.token

    def check(self) -> None:
        """Workers call this before each write, so those of a dead run cannot harm the next."""
        if not self.is_held():
            raise StoreError(
                f"This run no longer holds {self.location}: it was deleted, another run took it "
                "over, or a worker cannot see it. Every worker must reach `out` by the same path."
            )

    def sign(self, *, exclusive: bool = False) -> None:
        process = psutil.Process()
        holder = {"token": self.token, "host": _host(), "pid": process.pid, "beat": time()}
        holder["started"] = process.create_time()
        self.location.write(self.key, json.dumps(holder).encode(), exclusive=exclusive)


@contextmanager
def leased(location: Location) -> Iterator[Lease]:
    """Leases are numbered, so that of two runs which find the same dead one only one succeeds."""
    earlier = sorted(int(name) for name in location.names(FOLDER) if name.isdigit())
    if earlier and _is_alive(location, earlier[-1]):
        raise _busy(location, earlier[-1])
    lease = Lease(location, earlier[-1] + 1 if earlier else 0, uuid4().hex)
    _tokens_in_use.add(lease.token)
    try:
        lease.sign(exclusive=True)
    except FileExistsError:
        if not lease.is_held():  # our own first attempt may have arrived after all
            raise _busy(location, lease.number) from None
    stop = Event()
    heartbeat = Thread(target=_beat, args=(lease, stop), name="fracdask-lease", daemon=True)
    heartbeat.start()
    try:
        for number in earlier:
            location.remove(f"{FOLDER}/{number}")
        yield lease
    finally:
        stop.set()
        heartbeat.join()
        _tokens_in_use.discard(lease.token)
        with suppress(StoreError):
            if lease.is_held():
                location.remove(lease.key)


def _beat(lease: Lease, stop: Event) -> None:
    while not stop.wait(HEARTBEAT_SECONDS):
        with suppress(StoreError):
            if not lease.is_held():
                return
            lease.sign()


def _host() -> str:
    """Names the set of processes whose ids mean the same as ours."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _holder(location: Location, number: int) -> dict[str, Any]:
    """A lease that is being signed may be empty for a moment. A kill can leave it so for good."""
    for pause in (SIGNING_SECONDS, 0):
        data = location.read(f"{FOLDER}/{number}")
        with suppress(ValueError):
            return {} if data is None else dict(json.loads(data.tobytes()))
        sleep(pause)
    return {}


def _is_alive(location: Location, number: int) -> bool:
    holder = _holder(location, number)
    if not holder:
        return False
    if holder["host"] == _host():
        if holder["pid"] == os.getpid():
            return holder["token"] in _tokens_in_use
        with suppress(psutil.Error):
            process = psutil.Process(holder["pid"])
            same = abs(process.create_time() - holder["started"]) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        return False
    # Clocks differ between hosts, so watch for a beat unless the last is long past.
    for _ in range(SILENT_BEATS * 10 if time() - holder["beat"] < 600 else 0):
        sleep(HEARTBEAT_SECONDS / 10)
        if (now := _holder(location, number)) != holder:
            return bool(now)
    return False


def _busy(location: Location, number: int) -> StoreError:
    holder = _holder(location, number)
    who = f" (process {holder['pid']} on {holder['host'].split()[0]})" if holder else ""
    return StoreError(
        f"Another run is writing to {location}{who}. Wait for it, stop it, or choose another `out`."
    )
