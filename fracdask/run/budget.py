"""What a job holds besides its blocks: labels, the design, and the work of factoring it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from fracdask.engine.plan import INTERPRETER_BYTES, SLACK_BYTES, Resources, usable
from fracdask.engine.workers import check_memory
from fracdask.errors import ResourceError
from fracdask.labels.forms import label_bytes
from fracdask.numerics.factor.memory import Footprint, spare_memory
from fracdask.targets.source import Coordinate
from fracdask.units import size

# Writing labels to a store, and reading them back, takes copies.
STORED_LABEL_COPIES = 1.6


@dataclass(frozen=True)
class Budget:
    """With threads, this process is the worker. A cluster's workers hold only the factors."""

    memory: float
    on_cluster: bool
    own_bytes: int  # labels and the design

    @classmethod
    def of(
        cls, resources: Resources, design: int, coords: Mapping[str, Coordinate], stored: bool
    ) -> "Budget":
        labels = sum(label_bytes(coordinate.values) for coordinate in coords.values())
        own = design + int(labels * (STORED_LABEL_COPIES if stored else 1))
        return cls(resources.memory, resources.on_cluster, own)

    @property
    def held(self) -> int:
        """In each worker, for the whole job."""
        return 0 if self.on_cluster else max(self.own_bytes - SLACK_BYTES, 0)

    def left(self, resources: Resources) -> Resources:
        """The resources less what is held, for planning a first pass."""
        room = max(usable(self.memory) - self.held, 0)
        return resources._replace(memory=room + INTERPRETER_BYTES * (room > INTERPRETER_BYTES))

    def _spare(self, footprint: Footprint) -> float:
        room = usable(self.memory) + SLACK_BYTES
        if self.on_cluster:
            return math.inf if footprint.kept <= room else room - footprint.kept
        return room - self.own_bytes - sum(footprint)

    def allows(self, footprint: Footprint) -> bool:
        return self._spare(footprint) >= 0

    def for_ranking(self, needed: int) -> int:
        """What a worker holds while all p-values are ranked. On a cluster, the driver does that."""
        needed = 0 if self.on_cluster else needed + self.held
        if needed > usable(self.memory):
            raise ResourceError(
                f"The q-values of all targets need {size(needed)}, but a budget of "
                f"{size(self.memory)} leaves {size(usable(self.memory))}. Raise `memory`."
            )
        return needed

    @contextmanager
    def spent_on(self, footprint: Footprint, folds: int) -> Iterator[None]:
        """Refuse to factor what would not fit."""
        what = f"Factoring the design and its {folds:,} folds" if folds else "Factoring the design"
        remedy = 'Use fewer folds, or cv="loo"' if folds else "Use fewer regressors"
        if (spare := self._spare(footprint)) < 0:
            raise ResourceError(
                f"The job needs at least {size(usable(self.memory) - spare)}, but a budget of "
                f"{size(self.memory)} leaves {size(usable(self.memory))}. {what} takes "
                f"{size(sum(footprint))}, and the labels and the design {size(self.own_bytes)}. "
                f"Raise `memory`, or make the larger part smaller."
            )
        check_memory(sum(footprint), what, remedy)
        with spare_memory(spare):
            yield
