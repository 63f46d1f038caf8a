"""What the executor asks of its inputs, its output and its workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Protocol

from fracdask.numerics.arrays import Array, Workspace
from fracdask.operations.base import Operation, Outputs


class Blocks(NamedTuple):
    targets: int
    width: int

    @property
    def total(self) -> int:
        return -(-self.targets // self.width)

    def span(self, block: int) -> slice:
        return slice(block * self.width, min((block + 1) * self.width, self.targets))


@dataclass
class ReadLog:
    absent_chunks: int = 0


class Access(NamedTuple):
    """What reading costs."""

    bytes_per_target: int
    grain: int = 1  # blocks of a multiple of this many targets read nothing twice
    copies: int = 0  # of a block, that one read holds at its peak
    chunk_bytes: int = 0  # held besides, while chunks are decoded
    remote: bool = False
    aligned: bool = True  # a mask shifts the chunks against the blocks


class Reader(Protocol):
    """Gives any range of targets as the columns of a matrix.

    One that has an `identity(span)` method is hashed by that, and not by its values.
    """

    @property
    def access(self) -> Access: ...

    @property
    def shipped(self) -> bool:
        """Whether the values live in this process or a Dask graph, out of a worker's reach."""

    def read(self, span: slice, log: ReadLog) -> Any:
        """A NumPy or sparse array or, from a shipped reader, perhaps a Dask array."""


class Receipt(NamedTuple):
    """What is remembered of a finished block."""

    input_digest: str
    recipe: str  # identifies the pass that made it
    counts: list[int]  # of each status, from 0
    absent_chunks: int
    tally: Array | None


class Report(NamedTuple):
    block: int
    receipt: Receipt | None = None  # None if a stored block cannot be used
    input_changed: bool = False
    outputs: Any = None  # what a worker cannot write itself
    absent_chunks: int = 0  # in a first pass, which leaves no receipt


class Sink(Protocol):
    """Where the results go."""

    @property
    def durable(self) -> bool: ...

    def trial(self) -> "Sink | None":
        """If writing would destroy another result, a sink that hands its block back instead."""

    def finished(self, stage: int, operation: Operation) -> list[int]: ...

    def receipt(self, stage: int, block: int) -> Receipt | None: ...

    def prepare(self, stage: int, stale: Sequence[Report]) -> None:
        """Get ready for writing, and forget the stale blocks."""

    def buffers(self, span: slice, operation: Operation, work: Workspace) -> Outputs: ...

    def commit(
        self, stage: int, block: int, operation: Operation, outputs: Outputs, receipt: Receipt
    ) -> Report: ...

    def collect(self, span: slice, report: Report) -> None:
        """Take, on the driver, what a worker could not write."""

    def for_workers(self, operation: Operation) -> tuple["Sink", Callable[[], Operation]]:
        """This sink as another process sees it, and how that process gets the operation."""


Shipped = Mapping[int, Mapping[int, Any]]  # by item, then by reader


class Work(Protocol):
    """One kind of task, over numbered items."""

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]: ...

    def shipment(self, item: int) -> Mapping[int, Any]:
        """The inputs that must travel to a worker with this item."""

    def for_workers(self) -> Callable[[], "Work"]:
        """A small picklable call that rebuilds this work in another process."""


def same(value: Any) -> Any:
    return value


class Runner(Protocol):
    def run(self, work: Work, items: Sequence[int], receive: Callable[[Report], None]) -> None:
        """Process all items. Nothing is still running when this returns or raises."""
