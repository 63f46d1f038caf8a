"""Where a job's folds are factored: here, on its cluster or, for a plan, hardly at all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

from fracdask.engine.plan import Resources, usable
from fracdask.engine.protocols import Report, Shipped, same
from fracdask.engine.workers import runner_for
from fracdask.numerics.factor.workers import Mapper, map_here


@dataclass(frozen=True)
class _Calls:
    call: Callable[[Any], Any]
    arguments: Sequence[Any] = ()  # on a worker, each comes with its item

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        return (Report(item, outputs=self.call(shipped[item][0])) for item in items)

    def shipment(self, item: int) -> Mapping[int, Any]:
        return {0: self.arguments[item]}

    def for_workers(self) -> Callable[[], "_Calls"]:
        return partial(same, _Calls(self.call))


def mapper_for(client: Any, resources: Resources, design_bytes: int, only_plan: bool) -> Mapper:
    if only_plan:
        return _first_for_all
    if client is None:
        return map_here

    def on_cluster(call: Callable[[Any], Any], items: Sequence[Any], each: int) -> list[Any]:
        needed = 2 * design_bytes + resources.threads * each  # it is held twice while it arrives
        if (
            needed > usable(resources.memory)
            or min(len(items), resources.workers * resources.threads) < 2
        ):
            return map_here(call, items, each)
        reports: list[Report] = []
        runner = runner_for(client, resources.threads)
        runner.run(_Calls(call, items), range(len(items)), reports.append)
        return [report.outputs for report in sorted(reports, key=lambda report: report.block)]

    return on_cluster


def _first_for_all(call: Callable[[Any], Any], items: Sequence[Any], each: int) -> list[Any]:
    """A plan needs only the folds' sizes."""
    return [call(items[0])] * len(items)
