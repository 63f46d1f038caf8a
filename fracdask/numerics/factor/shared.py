"""Factorings of training rows that the inner folds of several outer folds have in common."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from fracdask.digests import digest
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.factors import Factors


class SharedFactors:
    """Each is kept from its first use to its last."""

    def __init__(self, training_sets: Iterable[Array]) -> None:
        counts = Counter(map(digest, training_sets))
        self.uses = {rows: count for rows, count in counts.items() if count > 1}
        self.kept: dict[Hashable, tuple[Factors, int]] = {}

    @contextmanager
    def serving(self, rows: Array, candidate: int) -> Iterator[None]:
        """For the folds of a design that consists of these rows of the whole one."""
        token = _current.set(Sharing(self, rows, candidate))
        try:
            yield
        finally:
            _current.reset(token)


class Sharing(NamedTuple):
    shared: SharedFactors
    rows: Array
    candidate: int

    def is_shared(self, train: Array) -> bool:
        return digest(self.rows[train]) in self.shared.uses

    def known(self, train: Array) -> Factors | None:
        found = self.shared.kept.get((self.candidate, digest(self.rows[train])))
        return None if found is None else found[0]

    def used(self, train: Array, factors: Factors) -> None:
        rows = digest(self.rows[train])
        _, left = self.shared.kept.pop((self.candidate, rows), (None, self.shared.uses[rows]))
        if left > 1:
            self.shared.kept[self.candidate, rows] = factors, left - 1


_current: ContextVar[Sharing | None] = ContextVar("sharing", default=None)


def sharing() -> Sharing | None:
    return _current.get()
