"""The summed route, which reads the source once into sums over samples, with a design to match."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fracdask.engine.plan import SLACK_BYTES, Plan, Resources, usable
from fracdask.engine.protocols import Blocks, Reader
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.factors import factor
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.sums import SummedDesign, group_samples, rows_at_once
from fracdask.run.job import Samples
from fracdask.run.routes.direct import SMALL_INPUT_BYTES, Direct, FirstPass
from fracdask.run.routes.sums import SumsReader, SumsTask, summed_access
from fracdask.targets.columns import Columns
from fracdask.targets.pieces import PIECE_COPIES, Pieces, pieces_for

# Sums are used if they have this many times fewer rows than the samples, or if nothing else fits.
GAIN, LEAST_GAIN = 8, 2
# Sums lose eps × the square of this.
CONDITION_LIMIT = 3e3
# A design whose factors take this share of the budget, or this much, is factored in row blocks.
LARGE_DESIGN_SHARE, LARGE_DESIGN_BYTES = 0.1, 2**30


class Summed(Direct):
    name = "summed"

    def __init__(
        self, columns: Columns, samples: Samples, groups: Array, pieces: Pieces, memory: int
    ) -> None:
        self.columns, self.samples, self.groups = columns, samples, groups
        self.pieces, self.memory = pieces, memory
        self.design = SummedDesign.build(samples.problem, groups, samples.splits)
        self.access = summed_access(self.design)
        self.held = len(self.design.problem.matrix) * 8 * columns.targets

    @classmethod
    def if_it_fits(
        cls, columns: Columns, samples: Samples, resources: Resources, needed: bool
    ) -> "Summed | None":
        problem, room = samples.problem, usable(resources.memory)
        width = 2 + problem.nuisance.shape[1] + problem.matrix.shape[1]
        group_bytes = 8 * width * columns.targets
        gain = LEAST_GAIN if needed else GAIN
        most = int(min(len(problem.matrix) // (gain * width), room / 3 // group_bytes))
        groups = group_samples(len(problem.matrix), samples.splits, most)
        if groups is None:
            return None
        # A worker is sent the design's rows for each piece, so those count as part of it.
        slab_rows = max(int(room / (8 * PIECE_COPIES * resources.threads * 8 * width)), 1)
        pieces = pieces_for(
            columns, resources, room / 3, (4 * width, min(slab_rows, 8 * rows_at_once(width)))
        )
        count, threads = int(groups.max()) + 1, resources.threads
        tile = min(np.prod(pieces.tile_shape, dtype=int), columns.targets)
        in_a_piece = count
        if columns.rows is None:
            in_a_piece = max(len(np.unique(groups[slab])) for slab in pieces.slabs)
        values = (in_a_piece + 3) * tile + 4 * min(rows_at_once(width), pieces.slabs[0].stop)
        each = PIECE_COPIES * pieces.piece_bytes + 8 * width * int(values)
        memory = count * group_bytes + threads * each
        of_design = 8 * width * (6 * count * width + 3 * threads * rows_at_once(width))
        if memory > room or (of_design > room + SLACK_BYTES and not resources.on_cluster):
            return None
        route = cls(columns, samples, groups, pieces, memory)
        return route if _condition(route.design.problem) <= CONDITION_LIMIT else None

    def adjusted(self, plan: Plan) -> Plan:
        read = self.columns.access.bytes_per_target * plan.targets
        memory = max(plan.memory_per_worker, self.memory)
        return replace(plan, route=self.name, memory_per_worker=memory, bytes_read=read)

    @contextmanager
    def reader(self, first_pass: FirstPass, blocks: Blocks) -> Iterator[Reader]:
        rows = self.columns.rows
        design_row_of = np.arange(self.columns.samples) if rows is None else np.argsort(rows)
        work = SumsTask(
            self.pieces, self.design.means, self.samples.problem, self.groups, design_row_of
        )
        summed = SumsReader(self.design, self.columns.targets)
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


def _condition(problem: Problem) -> float:
    equal = np.ones(problem.matrix.shape[1])
    scaled = replace(problem, standardize=True, tol=None, penalty_weights=equal)
    factors = factor(scaled, with_basis=False)
    nuisance = factors.confounds.values
    return max(factors.condition_number, nuisance.max(initial=1) / nuisance.min(initial=1))
