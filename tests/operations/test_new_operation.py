"""What docs/architecture.md says that a new operation needs is all that it needs."""

from dataclasses import dataclass

import numpy as np
import pytest

from fracdask import Design, open_targets
from fracdask.numerics.kernel import Cost
from fracdask.operations.base import Operation
from fracdask.operations.variables import Variable
from fracdask.run.execution import run_job
from fracdask.run.job import Job, Samples


@dataclass(frozen=True, eq=False)
class ShareOfLargest(Operation):
    largest: float | None = None
    reduction = np.maximum
    variables = (Variable("r2", {"target": 1}, "float64"),)
    cost = Cost(tile=1)

    @property
    def only_tallies(self):
        return self.largest is None

    def passes(self):
        tally = yield {}
        yield {"largest": float(tally[0])}

    def apply(self, inputs, out, work):
        if self.only_tallies:
            return inputs[0].max().reshape(1)
        out["r2"][...] = inputs[0].max(axis=0) / self.largest


@pytest.mark.parametrize("compute", [True, False])
def test_a_maximum_over_all_blocks(rng, narrow_blocks, compute):
    design, values = Design(rng.normal(size=(9, 1))), rng.uniform(size=(9, 1000))
    aligned = open_targets(values).align(design.rows.copy())
    samples = Samples(design.problem, [])
    job = Job(lambda _: ShareOfLargest(), samples, aligned.coords, {}, aligned=aligned)
    np.testing.assert_allclose(run_job(job, compute=compute).r2, values.max(axis=0) / values.max())
