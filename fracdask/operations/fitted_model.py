"""Apply a fitted model, full or compact, to a matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, for_blas
from fracdask.numerics.kernel import Cost
from fracdask.numerics.ridge.expansion import CACHED_BYTES, Expansion, in_kernel_units
from fracdask.operations.base import Operation, tile_width, tiles


@dataclass(frozen=True, eq=False)
class ApplyModel(Operation):
    """Its inputs start with intercept (f, t), and then coef (f, t, p) or, for a compact model,
    rotated (1, t, m) and alpha (f, t)."""

    levels: tuple[tuple[str, int], ...]  # the dimension before `target`, if there is one
    image: Array  # (p or m, q)
    eigenvalues: Array | None  # of a compact model
    dtype: str
    band_of: Array | None  # each row's band, if the result is split by band

    @property
    def sizes(self) -> dict[str, int]:
        return {**dict(self.levels), "target": 1}

    @property
    def bands(self) -> int:
        return 1 if self.band_of is None else int(self.band_of.max()) + 1

    @property
    def solutions(self) -> int:
        return self.levels[0][1] if self.levels else 1

    def images(
        self, inputs: Sequence[Array], dtype: np.dtype, work: Workspace, out: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """coef @ matrix.T as (f, t, q), tile by tile, into `out` if that is given."""
        values = inputs[1]
        for tile in tiles(values.shape[1], self.cost.tile):
            shape = (self.solutions, tile.stop - tile.start, self.image.shape[1])
            image = work("image", shape, dtype) if out is None else out[:, tile]
            if self.eigenvalues is None:
                matrix = self.once(dtype, partial(for_blas, self.image, dtype))
                np.matmul(for_blas(values[:, tile], dtype), matrix, out=image)
                spare_unaffected(values[:, tile], matrix, image)
            else:
                rates, alphas = in_kernel_units(self.eigenvalues, inputs[2][:, tile], dtype)
                expand = self.once(dtype, partial(Expansion, rates, self.image, len(alphas), dtype))
                expand(np.array(values[0, tile].T, dtype, order="C"), alphas, image, work)
            yield tile, image

    @property
    def cost(self) -> Cost:
        rows, columns = self.image.shape
        values = self.solutions * (2 * rows + 3 * columns + 12)
        flops = 2.0 * self.solutions * rows * columns
        return Cost(2 * self.image.nbytes, CACHED_BYTES, 8 * values, flops, tile_width(values, 8))


def spare_unaffected(coef: Array, matrix: Array, image: Array) -> None:
    """A coefficient that could not be estimated spoils only the samples that use its column."""
    spoiled = np.isnan(image[..., 0])
    if spoiled.any():
        own = coef[spoiled]
        needs_it = np.isnan(own).astype(matrix.dtype) @ (matrix != 0) > 0
        needs_it[np.isnan(own).all(axis=1)] = True
        image[spoiled] = np.where(needs_it, np.nan, np.nan_to_num(own) @ matrix)
