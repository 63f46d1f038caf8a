"""A fitted model's predictions for new samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.operations.base import Outputs
from fracdask.operations.fitted_model import ApplyModel, spare_unaffected
from fracdask.operations.variables import Variable


@dataclass(frozen=True, eq=False)
class Predict(ApplyModel):
    @property
    def variables(self) -> list[Variable]:
        bands = {} if self.band_of is None else {"band": self.bands}
        sizes = {**dict(self.levels), **bands, "target": 1, "sample": self.image.shape[1]}
        return [Variable("prediction", sizes, self.dtype)]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> None:
        prediction = out["prediction"] if self.levels else out["prediction"][None]
        if self.band_of is None:
            for tile, image in self.images(inputs, np.dtype(self.dtype), work, prediction):
                image += inputs[0][:, tile, None]
            return
        for band in range(self.bands):
            own = self.band_of == band
            matrix = self.once(band, partial(self._rows, own))
            coef, image = inputs[1][..., own], prediction[:, band]
            np.matmul(coef, matrix, out=image, casting="same_kind")
            spare_unaffected(coef, matrix, image)
            image += inputs[0][..., None] / self.bands

    def _rows(self, some: Array) -> Array:
        return self.image[some].astype(self.dtype)
