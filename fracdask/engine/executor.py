"""Run an operation over all blocks, reusing those that a stored result already has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Event

import numpy as np

from fracdask.digests import digest
from fracdask.engine.overlap import patiently
from fracdask.engine.plan import Plan
from fracdask.engine.progress import Progress
from fracdask.engine.protocols import Blocks, Reader, Report, Runner, Sink
from fracdask.engine.tasks import Check, Compute, Feed, Pass
from fracdask.numerics.arrays import Array
from fracdask.operations.base import Operation, Settings
from fracdask.operations.variables import OUTCOMES


@dataclass
class Totals:
    counts: Array = field(default_factory=lambda: np.zeros(len(OUTCOMES), int))
    absent_chunks: int = 0
    reused_blocks: int = 0
    tally: Array | None = None

    def add(self, report: Report, operation: Operation) -> None:
        if (receipt := report.receipt) is not None:
            self.counts += receipt.counts
            self.absent_chunks += receipt.absent_chunks
            self.tally = operation.combined([self.tally, receipt.tally])


@dataclass(frozen=True)
class Executor:
    readers: Sequence[Reader]
    plan: Plan
    sink: Sink
    runner: Runner
    progress: Progress
    refuse_non_finite: bool = False
    get_ready: Callable[[], None] = lambda: None  # called once a block must be computed

    @cached_property
    def feed(self) -> Feed:
        blocks = Blocks(self.plan.targets, self.plan.block_width)
        return Feed(tuple(self.readers), blocks, self.plan.depth, self.sink.durable)

    def execute(self, operation: Operation) -> tuple[Operation, Totals]:
        """Make every pass of the operation, and return the last with its totals."""
        passes = operation.passes()
        stage, settings = 0, next(passes)
        while True:
            own = replace(operation, **settings) if settings else operation
            totals = self._pass(stage, own, settings)
            try:
                stage, settings = stage + 1, passes.send(totals.tally)
            except StopIteration:
                return own, totals

    def _pass(self, stage: int, operation: Operation, settings: Settings) -> Totals:
        # Constants are in the recipe because singular vectors may change sign when recomputed.
        recipe = digest(settings, operation.constants()) if self.sink.durable else ""
        where, totals = Pass(self.feed, self.sink, stage, recipe), Totals()
        work = Compute(
            self.feed, self.sink, stage, recipe, operation, settings, self.refuse_non_finite
        )
        if (trial := self.sink.trial()) is not None:
            self.get_ready()
            todo = self._begin_with_trial(work, trial, totals)
        else:
            stale, todo = self._reuse(where, operation, totals)
            if todo:
                self.sink.prepare(stage, stale)
                self.get_ready()
        if not todo:
            return totals
        advance = self.progress.stage(
            operation.label, self.feed.blocks.total, self.feed.blocks.total - len(todo)
        )

        def receive(report: Report) -> None:
            self.sink.collect(self.feed.blocks.span(report.block), report)
            totals.add(report, operation)
            advance()

        self.runner.run(work, todo, receive)
        return totals

    def _begin_with_trial(self, work: Compute, trial: Sink, totals: Totals) -> Sequence[int]:
        """An old result goes only once the first block is in hand. Return the other blocks."""
        reports: list[Report] = []
        self.runner.run(replace(work, sink=trial), [0], reports.append)
        (first,) = reports
        assert first.receipt is not None
        self.sink.prepare(work.stage, [])
        arguments = work.stage, 0, work.operation, first.outputs, first.receipt
        totals.add(patiently(partial(self.sink.commit, *arguments), Event()), work.operation)
        return range(1, self.feed.blocks.total)

    def _reuse(
        self, where: Pass, operation: Operation, totals: Totals
    ) -> tuple[list[Report], Sequence[int]]:
        """Count the stored blocks that still hold. Return those that do not, and all left to do."""
        everything = range(self.feed.blocks.total)
        finished = self.sink.finished(where.stage, operation)
        if not finished:
            return [], everything
        stale: list[Report] = []
        advance = self.progress.stage("Checking finished blocks", len(finished))

        def receive(report: Report) -> None:
            totals.add(report, operation)
            if report.receipt is None:
                stale.append(report)
            advance()

        self.runner.run(Check(**vars(where)), finished, receive)
        reused = set(finished).difference(report.block for report in stale)
        totals.reused_blocks = len(reused)
        return stale, [block for block in everything if block not in reused]
