"""The direct route, which reads each block from its source, and what the others add to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fracdask.engine.plan import STORED_BLOCK_BYTES, Plan, times_read
from fracdask.engine.progress import Progress
from fracdask.engine.protocols import Access, Blocks, Reader, Report, Runner, Work
from fracdask.targets.columns import Columns

MOST_TIMES_READ = 1.2
# Targets smaller than this are not worth a first pass just to share them between cores.
SMALL_INPUT_BYTES = 2**22


class Direct:
    """Each block is read from the source."""

    name = "direct"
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
        if access.grain == 1:
            return False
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
