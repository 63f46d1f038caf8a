"""A fitted model's predictions for new samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.operations.base import Outputs
from fracdask.operations.fitted_model import ApplyModel
from fracdask.operations.variables import Variable


@dataclass(frozen=True, eq=False)
class Predict(ApplyModel):
    @property
    def variables(self) -> list[Variable]:
        return [Variable("prediction", {**self.sizes, "sample": self.image.shape[1]}, self.dtype)]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> None:
        prediction = out["prediction"] if self.levels else out["prediction"][None]
        for tile, image in self.images(inputs, np.dtype(self.dtype), work, prediction):
            image += inputs[0][:, tile, None]
