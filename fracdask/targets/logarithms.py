"""Counts on a logarithmic scale, as they are read. Zeros stay zeros, so sparse data stays so."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock
from typing import Any

import numpy as np
from scipy import sparse

from fracdask.engine.overlap import patiently
from fracdask.engine.protocols import ReadLog, Report, Shipped, Work, same
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, result_dtype
from fracdask.targets.columns import Columns
from fracdask.targets.concat import JoinedSource
from fracdask.targets.pieces import Pieces
from fracdask.targets.source import Box, Derived, Source

# Fixed, so that the totals are rounded alike under any budget, and a job can resume.
PIECE_BYTES = 2**23
Pass = Callable[[Work, int, Callable[[Report], None]], None]
_counting = Lock()


def logged(source: Source, axis: int, transform: str | None) -> Source:
    if transform is None:
        return source
    kind = LogCpm if transform == "log_cpm" else Log1p
    members = [kind(member, axis) for _, member in source.segments()]
    return JoinedSource(members, axis) if len(members) > 1 else members[0]


class Log1p(Derived):
    def __init__(self, source: Source, axis: int) -> None:
        super().__init__(source)
        self.axis, self.copies = axis, source.copies + 2
        self.dtype = self.read_dtype = np.dtype(result_dtype(source.dtype))

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Any]:
        for box, values in zip(boxes, self.source.read_each(boxes, log), strict=True):
            change, totals = partial(_logarithm, axis=self.axis, dtype=self.dtype), self._of(box)
            if not hasattr(values, "dask"):
                yield change(values, totals)
                continue
            import dask.array as da

            axes = tuple(range(values.ndim))
            more = (None, None) if totals is None else (da.asarray(totals), (self.axis,))
            meta = np.empty((0,) * values.ndim, self.dtype)
            yield da.blockwise(change, axes, values, axes, *more, meta=meta)

    def _of(self, box: Box) -> Any:
        return None


class LogCpm(Log1p):
    totals: Any = None  # of each sample

    def _of(self, box: Box) -> Any:
        """A job counts the totals in a pass of its own. A lazy result has none."""
        if self.totals is None and self.graphs:
            whole = self.source.read(tuple(slice(0, size) for size in self.shape), ReadLog())
            others = tuple(axis for axis in range(whole.ndim) if axis != self.axis)
            totals: Any = np.nansum(whole, others, np.float64)
            return totals[box[self.axis]]
        with _counting:
            if self.totals is None:
                self.count(_in_turn)
        return self.totals[box[self.axis]]

    def count(self, run: Pass) -> None:
        pieces = Pieces.cut(Columns(self.source, self.axis), PIECE_BYTES)
        totals, early, added = np.zeros(self.shape[self.axis]), {}, 0

        def add_in_order(report: Report) -> None:
            nonlocal added
            early[report.block] = report.outputs
            while added in early:
                for slab, sums in early.pop(added):
                    totals[pieces.slabs[slab]] += sums
                added += 1

        run(Totals(pieces), len(pieces.items), add_in_order)
        self.totals = totals


def uncounted(source: Source) -> list[tuple[int, LogCpm]]:
    return [(start, own) for start, own in source.segments() if isinstance(own, LogCpm)]


def _in_turn(work: Work, items: int, receive: Callable[[Report], None]) -> None:
    for report in work.process(iter(range(items)), {}, Event()):
        receive(report)


@dataclass(frozen=True)
class Totals:
    """The work of summing each sample's values."""

    pieces: Pieces

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        for item in items:
            yield Report(item, outputs=patiently(partial(self._sums, item, shipped), stop))

    def _sums(self, item: int, shipped: Shipped) -> list[tuple[int, Array]]:
        read = self.pieces.read(item, shipped.get(item), ReadLog())
        return [(piece.slab, _row_sums(values)) for piece, _, values in read]

    def shipment(self, item: int) -> Mapping[int, Any]:
        return self.pieces.shipment(item)

    def for_workers(self) -> Callable[[], "Totals"]:
        return partial(same, replace(self, pieces=self.pieces.for_workers()))


def _row_sums(values: Any) -> Array:
    """A missing value counts nothing, and is flagged in its own target."""
    stored = values.data if sparse.issparse(values) else values
    _refuse_negative(stored, "log_cpm")
    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
        stored = np.nan_to_num(stored, posinf=0)
    if sparse.issparse(values):
        return np.bincount(_samples_of(values, 0), stored, values.shape[0])
    return stored.sum(axis=1, dtype=np.float64)


def _samples_of(values: Any, axis: int) -> Array:
    """The sample of each stored value of a CSR or CSC matrix."""
    if (values.format == "csr") != (axis == 0):
        return values.indices
    return np.repeat(np.arange(values.shape[axis]), np.diff(values.indptr))


def _logarithm(values: Any, totals: Array | None, axis: int, dtype: np.dtype) -> Any:
    is_sparse = sparse.issparse(values)
    stored = (values.data if is_sparse else values).astype(dtype)
    _refuse_negative(stored, "log1p" if totals is None else "log_cpm")
    if totals is not None:
        if not totals.all():
            raise empty_sample("A sample")
        scale = (1e6 / totals).astype(dtype)
        if is_sparse:
            stored *= scale[_samples_of(values, axis)]
        else:
            stored *= scale.reshape(-1, *[1] * (stored.ndim - axis - 1))
    np.log1p(stored, out=stored)
    if totals is not None:
        stored /= np.log(2)
    return (
        type(values)((stored, values.indices, values.indptr), values.shape) if is_sparse else stored
    )


def _refuse_negative(values: Array, transform: str) -> None:
    if values.size and (lowest := np.fmin.reduce(values, axis=None)) < 0:
        raise InputError(
            f'transform="{transform}" is for counts, but the targets hold {lowest:.4g}. They may '
            "be transformed already: give the raw counts, or leave `transform` out."
        )


def empty_sample(name: str) -> InputError:
    return InputError(
        f'{name} has a total of 0, so it has no counts per million. Leave it out, or use "log1p".'
    )
