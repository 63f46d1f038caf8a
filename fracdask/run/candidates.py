"""Factor each candidate of a search once, and put it where the blocks will find it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from fracdask.engine.plan import Resources, usable
from fracdask.errors import ResourceError
from fracdask.files.location import Location
from fracdask.numerics.factor.workers import map_folds
from fracdask.operations.base import Operation
from fracdask.run.job import Samples, Search
from fracdask.store.claim import ResultStore
from fracdask.store.shelf import Shelf
from fracdask.units import size

# All candidates stay in memory if they take no more than this share of a worker's budget.
HELD_SHARE = 0.35


class Candidates:
    """One is factored at once, to plan by. The others wait until a block needs them."""

    def __init__(
        self,
        search: Search,
        samples: Samples,
        factoring: Callable[[], AbstractContextManager[int]],
        store: ResultStore | None,
        is_summed: bool,
    ) -> None:
        self.search, self.samples, self.factoring = search, samples, factoring
        self.make, self.is_ready = partial(search.part, samples), False
        self.shelf: Shelf | None = None
        if store is not None:
            # Sums repeat only up to a rotation, so their factors serve one run.
            self.shelf = Shelf(store.location, uuid4().hex if is_summed else store.fingerprint)
        found = self.shelf.found(search.largest) if self.shelf else None
        with factoring():
            self.example = found or self.make(search.largest)
        self.total_bytes = search.size * self.example.cost.shared_bytes

    def operation(self, resources: Resources, can_spill: bool) -> Operation:
        self.are_held = self.total_bytes <= HELD_SHARE * usable(resources.memory)
        if not (self.are_held or self.shelf or can_spill):
            raise ResourceError(
                f"The {self.search.size:,} candidates take {size(self.total_bytes)}, too much "
                f"for a budget of {size(resources.memory)}. Give `out`, which then holds them, or "
                "raise `memory`."
            )
        return self.search.whole(self.samples, self.example, self.are_held).with_parts(self.shelf)

    def described(self, targets: int) -> str:
        flops = self.search.size * self.example.cost.flops * targets
        place = "held in memory" if self.are_held else "read in turn from files"
        return (
            f"{self.search.size:,} factorings of about {size(self.total_bytes)} in all, {place}; "
            f"{flops / 1e12:.3g} TFLOP to score"
        )

    def _map(self, call: Callable[[int], Any], numbers: list[int], each: int) -> list[Any]:
        return list(map(call, numbers)) if self.search.in_turn else map_folds(call, numbers, each)

    def in_memory(self) -> tuple[Operation, ...]:
        others = [number for number in range(self.search.size) if number != self.search.largest]
        with self.factoring() as each:
            parts = self._map(self.make, others, each)
        parts.insert(self.search.largest, self.example)
        return tuple(parts)

    @contextmanager
    def placed(self, operation: Operation) -> Iterator[Operation]:
        """The operation with its parts, or with the place that `shelve` will put them in."""
        if self.shelf is not None:
            yield operation
        elif self.are_held:
            yield operation.with_parts(self.in_memory())
        else:
            with tempfile.TemporaryDirectory(prefix="fracdask-") as folder:
                self.shelf = Shelf(Location(folder), "temporary")
                yield operation.with_parts(self.shelf)

    def shelve(self) -> None:
        shelf, largest = self.shelf, self.search.largest
        if shelf is None or self.is_ready:
            return
        missing = [number for number in range(self.search.size) if not shelf.found(number)]
        if largest in missing:
            shelf.fill(lambda _: self.example, missing.pop(missing.index(largest)))
        del self.example  # the blocks need its room
        with self.factoring() as each:
            self._map(partial(shelf.fill, self.make), missing, each)
        self.is_ready = True
