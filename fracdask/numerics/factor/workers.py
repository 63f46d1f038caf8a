"""Where independent factorings run: side by side here, or wherever the job says."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.factor.memory import spare_bytes

# It takes a call, its items, and the bytes that each needs while it runs.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any], int], list[Any]]
# Folds that need less are done before they could be sent anywhere.
WORTH_SENDING_BYTES = 2**25


def map_here(call: Callable[[Any], Any], items: Sequence[Any], each: int) -> list[Any]:
    # Side by side, any of them may also prove to be ill-conditioned.
    if 3 * each * (os.cpu_count() or 1) > spare_bytes():
        return list(map(call, items))
    return map_on_cores(call, items)


_mapper: ContextVar[Mapper] = ContextVar("mapper", default=map_here)


@contextmanager
def factoring_with(mapper: Mapper) -> Iterator[None]:
    token = _mapper.set(mapper)
    try:
        yield
    finally:
        _mapper.reset(token)


def map_folds(call: Callable[[Any], Any], items: Sequence[Any], each: int) -> list[Any]:
    mapper = _mapper.get() if each >= WORTH_SENDING_BYTES else map_here
    return mapper(call, items, each)
