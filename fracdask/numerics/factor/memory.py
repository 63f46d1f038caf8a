"""What factoring will take, and how much memory it may take beyond that."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from fracdask.errors import ResourceError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import piece_values

_spare: ContextVar[float] = ContextVar("spare", default=math.inf)


class Footprint(NamedTuple):
    """In bytes."""

    kept: int = 0
    passing: int = 0  # while it is made, with one fold at a time

    def then(self, other: "Footprint") -> "Footprint":
        return Footprint(self.kept + other.kept, max(self.passing, other.passing))


def design_footprint(shape: tuple[int, ...], in_pieces: bool = False) -> Footprint:
    (samples, columns), rank = shape, min(shape)
    if in_pieces:
        piece = piece_values(samples)
        return Footprint(8 * (samples**2 + 8 * columns), 8 * 4 * (samples**2 + piece))
    return Footprint(8 * rank * (samples + columns), 8 * (samples * columns + 4 * rank**2))


def folds_footprint(
    shape: tuple[int, ...], splits: Sequence[tuple[Array, Array]], from_sums: bool = True
) -> Footprint:
    """Of folds that are each factored."""
    (samples, columns), rank = shape, min(shape)
    kept, passing = 0, 2 * samples * columns + 4 * rank**2
    for train, test in splits:
        own = min(rank, len(train))
        is_summed = from_sums and rank + len(test) // 2 < len(train)
        kept += own * ((rank if is_summed else len(train)) + len(test) + own)
        passing = max(passing, fold_values(len(train), len(test), columns))
    return Footprint(8 * kept, 8 * passing)


def fold_values(train: int, test: int, columns: int) -> int:
    rank = min(train, columns)
    return (2 * train + rank + 3 * test) * columns + 4 * rank**2


@contextmanager
def spare_memory(count: float) -> Iterator[None]:
    token = _spare.set(count)
    try:
        yield
    finally:
        _spare.reset(token)


def spare_bytes() -> float:
    return _spare.get()


def require_spare(needed: int, what: str) -> None:
    """For a step that the footprint cannot foresee."""
    if needed > spare_bytes():
        raise ResourceError(
            f"{what} takes {(needed - spare_bytes()) / 1e6:,.0f} MB more than the budget has "
            "left. Raise `memory`."
        )
