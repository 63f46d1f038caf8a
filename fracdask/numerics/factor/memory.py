"""What factoring will take, and how much memory it may take beyond that."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from fracdask.errors import ResourceError
from fracdask.numerics.arrays import Array

_spare: ContextVar[float] = ContextVar("spare", default=math.inf)


class Footprint(NamedTuple):
    """In bytes."""

    kept: int = 0
    passing: int = 0  # while it is made, with one fold at a time


def factoring_footprint(
    samples: int, columns: int, splits: Sequence[tuple[Array, Array]] = (), lasso: bool = False
) -> Footprint:
    rank = min(samples, columns)
    system = (columns + samples) * columns if lasso else 0
    kept = rank * (samples + columns) + system
    passing = (2 if splits or lasso else 1) * samples * columns + 4 * rank**2 + 2 * system
    for train, test in splits:
        own = min(rank, len(train))
        from_sums = not lasso and rank + len(test) // 2 < len(train)
        kept += own * ((rank if from_sums else len(train)) + len(test) + own) + system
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
