"""What the executor needs to know of an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from threading import RLock
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.kernel import Cost
from fracdask.operations.variables import Variable

Outputs = dict[str, Array]
Settings = dict[str, Any]
Made = TypeVar("Made")

_making = RLock()


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """Maps blocks of input columns to blocks of results. Its fields are arrays and plain values."""

    reduction: ClassVar[np.ufunc] = np.add  # how the tallies of its tiles and blocks combine
    reduced_names: ClassVar[tuple[str, ...]] = ()  # of the constants that `reduced` gives
    # Variables that `across_targets` fills in once all blocks are done, and those that it reads.
    spanning: ClassVar[tuple[str, ...]] = ()
    spanning_from: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def variables(self) -> list[Variable]: ...

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        """Fill `out` from inputs of shape (rows, targets). It may return a tally."""

    def combined(self, tallies: Iterable[Array | None]) -> Array | None:
        given = [tally for tally in tallies if tally is not None]
        return self.reduction.reduce(given) if given else None

    def passes(self) -> Generator[Settings, Array | None, None]:
        """Yield the fields to change for each pass over the targets, and receive its tally."""
        yield {}

    @property
    def only_tallies(self) -> bool:
        """Whether this pass is made for its tally, so that its outputs are not kept."""
        return False

    @property
    def tally_passes(self) -> int:
        """How many come before the one whose outputs are kept."""
        return int(self.only_tallies)

    @property
    def label(self) -> str:
        """Of this pass, on a progress bar."""
        return "Comparing fractions" if self.only_tallies else "Computing"

    def learned(self) -> dict[str, Any]:
        """Attributes of the result that the earlier passes have settled."""
        return {}

    @property
    def folds_made(self) -> str:
        """How it cross-validates, if it does."""
        return ""

    def constants(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        """Variables of the result that are the same for all targets."""
        return {}

    def reduced(self, tally: Any) -> dict[str, tuple[tuple[str, ...], Array]]:
        """The constants that the last pass, or its tally, fills in."""
        return {}

    def across_targets(self, known: Mapping[str, Any], tally: Any) -> Callable[[slice], Outputs]:
        """What gives the `spanning` variables of some targets. The `known` can only be sliced."""
        raise NotImplementedError

    def with_parts(self, parts: Any) -> Self:
        """For one that is made of operations which are factored and stored apart, by number."""
        return self

    def variant(self, **changes: Any) -> Self:
        """With other settings, but the same working copies."""
        other = replace(self, **changes)
        other.__dict__["_made"] = self.__dict__.setdefault("_made", {})
        return other

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """A working copy that the threads of one process share."""
        made = self.__dict__.setdefault("_made", {})
        if key not in made:
            with _making:
                if key not in made:
                    made[key] = make()
        return cast(Made, made[key])

    def __getstate__(self) -> dict[str, Any]:
        # Cached working copies are cheaper to rebuild than to send.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def tile_width(rows: int, itemsize: int) -> int:
    """Wide enough for efficient products, and otherwise small enough for the cache.

    Whole vectors, but never a power of two, whose rows would compete for the same cache lines.
    """
    return next((width for width in (1984, 960) if width * rows * itemsize <= 2**22), 448)


def tiles(targets: int, width: int) -> list[slice]:
    """Slices of nearly equal width, so that none is too thin for a fast product."""
    count = -(-targets // width)
    even = min(width, -(-targets // (count * 64)) * 64)
    return [slice(first, min(first + even, targets)) for first in range(0, targets, even)]
