"""Run work as one Dask graph, so that what its inputs share is computed only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any

import dask

from fracdask.engine.protocols import Report, Work


def _process(work: Work, item: int, shipped: dict[int, Any]) -> list[Report]:
    return list(work.process(iter([item]), {item: shipped}, Event()))


@dataclass(frozen=True)
class GraphRunner:
    client: Any  # or None, for threads

    def run(self, work: Work, items: Sequence[int], receive: Callable[[Report], None]) -> None:
        remote, tasks = dask.delayed(work.for_workers())(), []
        for item in items:
            # Optimising each on its own would fuse copies of the shared tasks into it.
            parts = {
                index: part.rechunk(-1).to_delayed(optimize_graph=False).item()
                for index, part in work.shipment(item).items()
            }
            tasks.append(dask.delayed(_process)(remote, item, parts))
        for reports in dask.compute(*tasks, scheduler=self.client or "threads"):
            for report in reports:
                receive(report)
