"""Choose how a job reads its targets: straight from their store, or after one pass over it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from fracdask.engine.plan import (
    SLACK_BYTES,
    STORED_BLOCK_BYTES,
    Plan,
    Resources,
    times_read,
    usable,
)
from fracdask.engine.progress import Progress
from fracdask.engine.protocols import Access, Blocks, Reader, Report, Runner, Work
from fracdask.errors import ResourceError, StoreError
from fracdask.files.location import Location
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.factors import Problem, factor
from fracdask.numerics.sums import Condenser, group_samples, rows_at_once
from fracdask.run.routes.pieces import Pieces
from fracdask.run.routes.staged import IN_USE, Staging, staged_access
from fracdask.run.routes.summed import Summed, Summing, summed_access
from fracdask.store.layout import SCRATCH
from fracdask.targets.columns import Columns
from fracdask.units import size

MOST_TIMES_READ = 1.2
# Targets smaller than this are not worth a first pass just to share them between cores.
SMALL_INPUT_BYTES = 2**22
LARGEST_PIECE_BYTES = 2**28
PIECE_COPIES = 5
# Sums are used if they have this many times fewer rows than the samples, or if nothing else fits.
CONDENSING_GAIN, LEAST_CONDENSING_GAIN = 8, 2
# Sums lose eps × the square of this.
CONDENSING_CONDITION_LIMIT = 3e3
# A design whose factors take this share of the budget, or this much, is factored in row blocks.
LARGE_DESIGN_SHARE, LARGE_DESIGN_BYTES = 0.1, 2**30


@dataclass(frozen=True)
class Samples:
    """The rows that an operation is built for."""

    problem: Problem
    splits: list[Split]


class Direct:
    """Each block is read from the source."""

    name = "direct"
    condenser: Condenser | None = None
    held = 0  # bytes that stay in memory after a first pass

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.access: Access = columns.access

    def adjusted(self, plan: Plan) -> Plan:
        return plan

    def is_wasteful(self, plan: Plan) -> bool:
        access, targets = self.access, plan.targets
        slab_bytes = access.grain * access.bytes_per_target
        idle = plan.blocks < plan.workers * plan.threads and slab_bytes > SMALL_INPUT_BYTES
        repeats = times_read(access, plan.block_width, targets) > MOST_TIMES_READ
        return repeats or (self.is_by_sample and (idle or slab_bytes > 2 * STORED_BLOCK_BYTES))

    @property
    def is_by_sample(self) -> bool:
        """Whether a first pass could read smaller pieces than a block has to."""
        source = self.columns.source
        return np.prod(source.chunks, dtype=float) * 2 <= self.columns.samples * self.columns.slab

    @contextmanager
    def reader(self, first_pass: "FirstPass", blocks: Blocks) -> Iterator[Reader]:
        yield self.columns


@dataclass
class FirstPass:
    runner: Runner
    progress: Progress
    absent_chunks: int = 0

    def run(
        self, work: Work, items: int, receive: Callable[[Report], None] = lambda _: None
    ) -> None:
        advance = self.progress.stage("Reading", items)

        def counted(report: Report) -> None:
            self.absent_chunks += report.absent_chunks
            receive(report)
            advance()

        self.runner.run(work, range(items), counted)


def _pieces(
    columns: Columns, resources: Resources, room: float, rows: tuple[int, int] | None = None
) -> Pieces:
    total = columns.source.bytes_per_cell * np.prod(columns.source.shape, dtype=float)
    slots = max(resources.workers, 1) * resources.threads
    # Larger inputs get larger pieces, or each block would need very many small reads.
    preferred = min(max(total / 256, 2**23), total / (2 * slots), LARGEST_PIECE_BYTES)
    return Pieces.cut(columns, min(preferred, room / (resources.threads * PIECE_COPIES)), rows)


def scratch_in(out: Location | None, on_cluster: bool) -> Location | None:
    """The scratch folder inside `out`, or None where the temporary folder serves instead.

    Inside `out`, every worker can reach the files, and the next run clears what a kill left.
    """
    return out / SCRATCH if out is not None and (out.is_local or on_cluster) else None


class Staged(Direct):
    """The source is copied once to scratch files, from which each block is read."""

    name = "staged"

    def __init__(self, columns: Columns, resources: Resources, out: Location | None) -> None:
        self.columns, self.scratch = columns, scratch_in(out, resources.on_cluster)
        self.pieces = _pieces(columns, resources, usable(resources.memory))
        self.memory = self.pieces.piece_bytes * PIECE_COPIES * resources.threads
        self.access = staged_access(
            self.pieces, self.scratch is not None and not self.scratch.is_local
        )
        self.scratch_bytes = self.access.bytes_per_target * columns.targets
        if self.pieces.piece_bytes * 2 > usable(resources.memory):
            raise ResourceError(
                f"One chunk of the targets is {size(self.pieces.piece_bytes)}, too large for a "
                f"budget of {size(resources.memory)}. Raise `memory`, or use smaller chunks."
            )

    def adjusted(self, plan: Plan) -> Plan:
        memory = max(plan.memory_per_worker, self.memory)
        return replace(
            plan, route=self.name, memory_per_worker=memory, scratch_bytes=self.scratch_bytes
        )

    @contextmanager
    def reader(self, first_pass: FirstPass, blocks: Blocks) -> Iterator[Reader]:
        parent = self.scratch or Location(tempfile.gettempdir())
        name = f"fracdask-{uuid4().hex}"
        if self.scratch is None:
            Path(parent.url, name).mkdir(mode=0o700)
        try:
            staging = Staging(self.pieces, parent / name, blocks, marked=self.scratch is not None)
            staging.folder.write(IN_USE, b"1")
            first_pass.run(staging, len(self.pieces.items))
            yield staging.as_reader()
        finally:
            with suppress(StoreError):
                parent.remove_tree(name)


class Condensed(Direct):
    """The source is read once into sums over samples, and the design is condensed to match."""

    name = "summed"

    def __init__(
        self, columns: Columns, samples: Samples, groups: Any, pieces: Pieces, memory: int
    ) -> None:
        self.columns, self.samples, self.groups = columns, samples, groups
        self.pieces, self.memory = pieces, memory
        self.condenser: Condenser = Condenser.build(samples.problem, groups, samples.splits)
        self.access = summed_access(self.condenser)
        self.held = len(self.condenser.problem.matrix) * 8 * columns.targets

    @classmethod
    def if_it_fits(
        cls, columns: Columns, samples: Samples, resources: Resources, needed: bool
    ) -> "Condensed | None":
        problem, room = samples.problem, usable(resources.memory)
        width = 2 + problem.nuisance.shape[1] + problem.matrix.shape[1]
        group_bytes = 8 * width * columns.targets
        gain = LEAST_CONDENSING_GAIN if needed else CONDENSING_GAIN
        most = int(min(len(problem.matrix) // (gain * width), room / 3 // group_bytes))
        groups = group_samples(len(problem.matrix), samples.splits, most)
        if groups is None:
            return None
        # A worker is sent the design's rows for each piece, so those count as part of it.
        slab_rows = max(int(room / (8 * PIECE_COPIES * resources.threads * 8 * width)), 1)
        pieces = _pieces(
            columns, resources, room / 3, (4 * width, min(slab_rows, 8 * rows_at_once(width)))
        )
        count, tile = (
            int(groups.max()) + 1,
            min(np.prod(pieces.tile_shape, dtype=int), columns.targets),
        )
        mixed = (
            max(len(np.unique(groups[slab])) for slab in pieces.slabs)
            if columns.rows is None
            else count
        )
        each = (
            PIECE_COPIES * pieces.piece_bytes
            + (mixed + 3) * 8 * width * tile
            + 4 * 8 * width * min(rows_at_once(width), pieces.slabs[0].stop)
        )
        memory = count * group_bytes + resources.threads * int(each)
        condensing = 8 * width * (6 * count * width + 3 * resources.threads * rows_at_once(width))
        if memory > room or (condensing > room + SLACK_BYTES and not resources.on_cluster):
            return None
        route = cls(columns, samples, groups, pieces, memory)
        scaled = replace(
            route.condenser.problem,
            standardize=True,
            tol=None,
            penalty_weights=np.ones(problem.matrix.shape[1]),
        )
        factors = factor(scaled, with_basis=False)
        nuisance = factors.confounds.values
        worst = max(factors.condition_number, nuisance.max(initial=1) / nuisance.min(initial=1))
        return route if worst <= CONDENSING_CONDITION_LIMIT else None

    def adjusted(self, plan: Plan) -> Plan:
        read = self.columns.access.bytes_per_target * plan.targets
        memory = max(plan.memory_per_worker, self.memory)
        return replace(plan, route=self.name, memory_per_worker=memory, bytes_read=read)

    @contextmanager
    def reader(self, first_pass: FirstPass, blocks: Blocks) -> Iterator[Reader]:
        rows = self.columns.rows
        design_row_of = np.arange(self.columns.samples) if rows is None else np.argsort(rows)
        work = Summing(
            self.pieces, self.condenser.means, self.samples.problem, self.groups, design_row_of
        )
        summed = Summed(self.condenser, self.columns.targets)
        first_pass.run(work, len(self.pieces.items), summed.add)
        yield summed


def prefers_sums(route: Direct, samples: Samples, resources: Resources) -> bool:
    """Whether to try sums before anything sample-sized is factored."""
    access = route.access
    by_sample = route.is_by_sample and access.grain * access.bytes_per_target > SMALL_INPUT_BYTES
    # Folds need dense tiles, whose cost grows with the samples and not with the non-zero values.
    sparse_folds = bool(samples.splits) and route.columns.source.density is not None
    return is_large_design(samples, resources) or by_sample or sparse_folds


def is_large_design(samples: Samples, resources: Resources) -> bool:
    large = min(LARGE_DESIGN_SHARE * usable(resources.memory), LARGE_DESIGN_BYTES)
    return samples.problem.matrix.size * 8 > large
