"""Read the targets once, piece by piece, and keep only their sums over samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from fracdask.engine.overlap import patiently
from fracdask.engine.protocols import Access, ReadLog, Report, Shipped, same
from fracdask.numerics.arrays import Array
from fracdask.numerics.checksums import column_checksums
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.sums import SummedDesign, Sums, sums_of
from fracdask.targets.pieces import Pieces

DESIGN = -1  # the key of an item's own rows of the design in its shipment


@dataclass
class DesignRows:
    """The design or a part of it, and what is known of each sample of an item."""

    problem: Problem
    rows: Array  # in `problem`
    positions: Array  # in the whole design
    groups: Array


@dataclass(frozen=True)
class SumsTask:
    pieces: Pieces
    means: Array
    # On a worker these are absent, and each item brings its own rows.
    problem: Problem | None
    groups: Array | None
    design_row_of: Array | None  # for each of the source's samples

    def _rows(self, item: int) -> DesignRows:
        assert self.problem is not None
        assert self.groups is not None
        assert self.design_row_of is not None
        first, last = (self.pieces.slabs[self.pieces.items[item][i].slab] for i in (0, -1))
        rows = self.design_row_of[first.start : last.stop]
        return DesignRows(self.problem, rows, rows, self.groups[rows])

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        for item in items:
            yield patiently(partial(self._sum, item, dict(shipped.get(item, {})), stop), stop)

    def _sum(self, item: int, shipped: dict[int, Any], stop: Event) -> Report:
        design = shipped.pop(DESIGN, None) or self._rows(item)
        problem, rows, groups = design.problem, design.rows, design.groups
        found: dict[int, tuple[Array, Array, dict[int, Sums]]] = {}
        log, start = ReadLog(), self.pieces.slabs[self.pieces.items[item][0].slab].start
        for piece, targets, values in self.pieces.read(item, shipped, log):
            if stop.is_set():
                break
            slab = self.pieces.slabs[piece.slab]
            own = slice(slab.start - start, slab.stop - start)
            total = found.setdefault(piece.tile, (targets, np.zeros(len(targets), np.uint64), {}))
            counted = problem.weights[rows[own]] > 0
            total[1][...] += column_checksums(values, design.positions[own], counted)
            present = np.unique(groups[own]).tolist()
            for group in present:
                members = slice(None) if len(present) == 1 else np.flatnonzero(groups[own] == group)
                part = values if len(present) == 1 else values[members]
                sums = sums_of(part, rows[own][members], problem, self.means)
                if sums.totals[0]:  # without weight, it has no origin to offer
                    total[2][group] = total[2][group].plus(sums) if group in total[2] else sums
        return Report(item, absent_chunks=log.absent_chunks, outputs=found)

    def shipment(self, item: int) -> Mapping[int, Any]:
        whole = self._rows(item)
        own = replace(
            whole, problem=whole.problem.subset(whole.rows), rows=np.arange(len(whole.rows))
        )
        return {**self.pieces.shipment(item), DESIGN: own}

    def for_workers(self) -> Callable[[], "SumsTask"]:
        return partial(same, SumsTask(self.pieces.for_workers(), self.means, None, None, None))


class SumsReader:
    """Collects the sums on the driver, and then reads as the summed targets."""

    shipped = True

    def __init__(self, design: SummedDesign, targets: int) -> None:
        groups, width = len(design.solvers), len(design.means)
        self.design, self.access = design, summed_access(design)
        self.products, self.squares = (
            np.zeros((groups, width, targets)),
            np.zeros((groups, targets)),
        )
        self.origin, self.seen = np.zeros(targets), np.zeros(targets, bool)
        self.checksums = np.zeros(targets, np.uint64)

    def add(self, report: Report) -> None:
        for targets, checksums, by_group in report.outputs.values():
            run = targets[-1] - targets[0] + 1 == len(targets)
            at = slice(targets[0], targets[-1] + 1) if run else targets
            self.checksums[at] += checksums
            for group, sums in by_group.items():
                self.origin[at] = np.where(self.seen[at], self.origin[at], sums.origin)
                self.seen[at] = True
                products, squares = sums.about(self.origin[at])
                with np.errstate(invalid="ignore"):
                    self.products[group][:, at] += products
                    self.squares[group][at] += squares

    def read(self, span: slice, log: ReadLog) -> Array:
        return self.design.targets(
            self.origin[span], self.products[..., span], self.squares[:, span]
        )

    def identity(self, span: slice) -> Array:
        """Unlike the rounding of the sums, this does not depend on the order of the pieces."""
        return self.checksums[span]


def summed_access(design: SummedDesign) -> Access:
    return Access(8 * len(design.problem.matrix), copies=3)
