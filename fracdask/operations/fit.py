"""Ridge at every level, for each target."""

from dataclasses import dataclass

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.kernel import Kernel
from fracdask.operations.base import Outputs
from fracdask.operations.path import PathOperation
from fracdask.operations.variables import STATUS, Variable


@dataclass(frozen=True, eq=False)
class Fit(PathOperation):
    """A first input, if it has two, holds each target's own alphas (f, t)."""

    @property
    def solution_sizes(self) -> dict[str, int]:
        return {self.levels.dim: len(self.levels.values), "target": 1}

    @property
    def variables(self) -> list[Variable]:
        names = (self.levels.other, "r2", "df")
        summaries = [Variable(name, self.solution_sizes, self.dtype) for name in names]
        return [*self.solution_variables, *summaries, STATUS]

    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, None]:
        projected = kernel.rotate(targets, work)
        alphas = self.alphas(kernel, projected, work, *others)
        summary = kernel.summarise(projected, alphas, work)
        out["intercept"][...], out["r2"][...], out["df"][...] = summary
        self.write_measure(self.levels.other, alphas, projected, out[self.levels.other])
        self.write_solution(projected, alphas, out, work)
        self.write_status(projected, out)
        return projected.doubtful, None
