"""Results that stay in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fracdask.engine.protocols import Receipt, Report, same
from fracdask.numerics.arrays import Array, Workspace
from fracdask.operations.base import Operation, Outputs
from fracdask.operations.variables import Variable


@dataclass(frozen=True)
class MemorySink:
    """Threads write straight into `arrays`. A worker has none, and sends its blocks back."""

    variables: Sequence[Variable] = ()
    arrays: Outputs = field(default_factory=dict)
    durable = False

    @classmethod
    def allocate(cls, operation: Operation, targets: int) -> "MemorySink":
        return cls(operation.variables, empty_outputs(operation, targets))

    def trial(self) -> None:
        return None

    def finished(self, stage: int, operation: Operation) -> list[int]:
        return []

    def receipt(self, stage: int, block: int) -> None:
        return None

    def prepare(self, stage: int, stale: Sequence[Report]) -> None:
        return None

    def buffers(self, span: slice, operation: Operation, work: Workspace) -> Outputs:
        if not self.arrays:
            return empty_outputs(operation, span.stop - span.start)
        return {v.name: self.arrays[v.name][v.at(span)] for v in operation.variables}

    def commit(
        self, stage: int, block: int, operation: Operation, outputs: Outputs, receipt: Receipt
    ) -> Report:
        send = not self.arrays and not operation.only_tallies
        return Report(block, receipt, outputs=outputs if send else None)

    def collect(self, span: slice, report: Report) -> None:
        if report.outputs is not None:
            for variable in self.variables:
                self.arrays[variable.name][variable.at(span)] = report.outputs[variable.name]

    def fill_spanning(self, operation: Operation, tally: Array | None) -> None:
        if operation.spanning:
            for name, values in operation.across_targets(self.arrays, tally)(slice(None)).items():
                self.arrays[name][...] = values

    def for_workers(self, operation: Operation) -> tuple["MemorySink", Callable[[], Operation]]:
        return MemorySink(), partial(same, operation)


def empty_outputs(operation: Operation, targets: int) -> Outputs:
    return {v.name: np.empty(v.shape(targets), v.dtype) for v in operation.variables}
