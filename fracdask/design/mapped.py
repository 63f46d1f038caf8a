"""Join and cut matrices so that those in files stay in files."""

from dataclasses import replace
from typing import Any

import numpy as np

from fracdask.design.zarr_file import spilled
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import ALL, column_spans, mapping_of, part_of
from fracdask.numerics.factor.problem import Problem


def side_by_side(matrices: list[Array]) -> Array:
    if all(mapping_of(matrix) is None for matrix in matrices):
        return np.hstack(matrices)
    import dask.array as da

    return np.asarray(spilled(da.hstack([_in_pieces(matrix) for matrix in matrices])))


def some_rows(matrix: Array, rows: Array) -> Array:
    """Those of a mapped matrix are mapped too."""
    if mapping_of(matrix) is None:
        return matrix[rows]
    return np.asarray(spilled(_in_pieces(matrix)[rows]))


def rows_of_problem(problem: Problem, rows: Array) -> Problem:
    matrix, nuisance = some_rows(problem.matrix, rows), problem.nuisance[rows]
    return replace(problem, matrix=matrix, nuisance=nuisance, weights=problem.weights[rows])


def _in_pieces(matrix: Array) -> Any:
    import dask.array as da

    def read(block_info: Any) -> Array:
        return part_of(matrix, ALL, slice(*block_info[None]["array-location"][1]))

    chunks = (len(matrix),), tuple(span.stop - span.start for span in column_spans(matrix))
    meta = np.empty((0, 0), matrix.dtype)
    return da.map_blocks(read, chunks=chunks, meta=meta, name=f"band-{id(matrix)}")
