"""The eigenvectors of a Gram matrix, as exact as an SVD's and several times sooner."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array

# The Gram matrix loses eps × this ratio of its eigenvalues: about 1e-10.
GRAM_CONDITION_LIMIT = 1e6
# Up to this ratio, the weak end is measured again on the matrix itself.
REFINED_LIMIT = 1e11
# An eigenvalue below this share of the largest may be only rounding.
NULL = 1e-13
# Two eigenvalues nearer than this, relatively, may stay mixed.
CLOSE = 1e-3


class Spectrum(NamedTuple):
    values: Array  # the singular values, descending
    vectors: Array  # (size, rank)
    null: Array  # (size, size − rank): the directions whose eigenvalues say nothing


def spectrum_of(gram: Array, times_gram: Callable[[Array], Array]) -> Spectrum:
    """`times_gram` multiplies vectors by the two halves of the Gram matrix in turn."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    largest = float(eigenvalues[-1])
    weak = int((eigenvalues < largest / GRAM_CONDITION_LIMIT).sum())
    if weak and eigenvalues[weak - 1] > NULL * largest:
        _refine(eigenvalues, vectors, weak, times_gram)
    dropped = int((eigenvalues[:weak] < largest / REFINED_LIMIT).sum())
    kept = vectors[:, dropped:][:, ::-1].copy()
    return Spectrum(np.sqrt(eigenvalues[dropped:][::-1]), kept, vectors[:, :dropped].copy())


def _refine(
    eigenvalues: Array, vectors: Array, weak: int, times_gram: Callable[[Array], Array]
) -> None:
    """Solve for the weak vectors among themselves, and then turn them off the strong ones."""
    products = vectors.T @ times_gram(vectors[:, :weak])
    eigenvalues[:weak], turn = np.linalg.eigh((products[:weak] + products[:weak].T) / 2)
    turned, strong = vectors[:, :weak] @ turn, eigenvalues[weak:, None]
    gaps = strong - eigenvalues[:weak]
    angles = products[weak:] @ turn / np.where(gaps > CLOSE * strong, gaps, np.inf)
    vectors[:, :weak] = turned - vectors[:, weak:] @ angles
    vectors[:, weak:] += turned @ angles.T


def is_above_rounding(values: Array, sizes: Array, lengths: Array, cutoff: float) -> bool:
    """Whether the SVD of the columns, scaled to equal rounding, would keep all these values."""
    return bool(values[-1] > cutoff * lengths.max() * max(1.0, np.linalg.norm(sizes / lengths)))


def is_rounding(rest: Array, values: Array, lengths: Array, cutoff: float) -> bool:
    """`rest` is how much of the scaled columns lies along each null direction."""
    return bool(rest.max() <= cutoff * max(1.0, values[0] / lengths.max()))
