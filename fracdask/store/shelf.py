"""The parts of an operation, each in files of its own, so that only one need be in memory."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import Event, Lock
from typing import IO

import numpy as np

from fracdask.engine.overlap import patiently
from fracdask.errors import StoreError
from fracdask.files.location import Location
from fracdask.numerics.arrays import Array
from fracdask.operations.base import Operation
from fracdask.store.broadcast import rebuilt, save_operation
from fracdask.store.layout import PARTS

_fetching = Lock()


@dataclass(frozen=True)
class Shelf:
    location: Location
    job: str
    # Each part's outline, once it has proved sound, and a local copy if the store is remote.
    _checked: dict[int, tuple[Array, IO[bytes] | None]] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[type, tuple[Location, str]]:
        return type(self), (self.location, self.job)

    def fill(self, make: Callable[[int], Operation], number: int) -> None:
        save = partial(save_operation, self.location, make(number), self.job, f"{PARTS}/{number}")
        patiently(save, Event())

    def _read(self, name: str) -> Array | None:
        return patiently(partial(self.location.mapped, f"{PARTS}/{name}"), Event())

    def found(self, number: int) -> Operation | None:
        """None if it is absent, damaged or another job's."""
        text = self._read(f"{number}.json")
        data = None if text is None else self._read(f"{number}.bin")
        part = rebuilt(text, data, self.job)
        if part is not None and text is not None and data is not None:
            self._checked[number] = text, None if self.location.is_local else _on_disk(data)
        return part

    def __getitem__(self, number: int) -> Operation:
        with _fetching:
            part = None if number in self._checked else self.found(number)
        if part is None and number in self._checked:
            text, copy = self._checked[number]
            data = self._read(f"{number}.bin") if copy is None else _mapped(copy)
            part = rebuilt(text, data, self.job, is_checked=True)
        if part is None:
            raise StoreError(
                f"A factored candidate in {self.location} was removed or damaged. Run the job "
                "again, and it is made anew."
            )
        return part


def _on_disk(data: Array) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the shelf)
    file.write(data.data)
    file.flush()
    return file


def _mapped(file: IO[bytes]) -> Array:
    return np.asarray(np.memmap(file, np.uint8, "r"))
