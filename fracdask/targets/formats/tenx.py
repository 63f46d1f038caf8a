"""The count matrices that 10x Genomics' Cell Ranger writes in HDF5."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fracdask.files.arrays.cf import decoded_text
from fracdask.files.arrays.stored import is_sparse_group
from fracdask.targets.formats.anndata import anndata_axes
from fracdask.targets.formats.sparse import SparseSource
from fracdask.targets.source import Axes, Source

# Under the names that Scanpy gives them. Before version 3, there was no group of features.
IDS = ("features/id", "genes")
ANNOTATIONS = {
    "features/name": "gene_symbols",
    "gene_names": "gene_symbols",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
}


def is_tenx(item: Any) -> bool:
    if not hasattr(item, "keys") or not is_sparse_group(item):
        return False
    return "barcodes" in item and any(key in item for key in IDS)


def open_tenx(group: Any, source_of: Callable[[str], Source]) -> tuple[Source, Axes]:
    """Its genes × cells by column are cells × genes by row."""

    def text(key: str) -> np.ndarray:
        return decoded_text(group[key][...])

    cells = pd.DataFrame(index=text("barcodes"))
    described = {name: text(key) for key, name in ANNOTATIONS.items() if key in group}
    genes = pd.DataFrame(described, text(next(key for key in IDS if key in group)))
    pointers, shape = np.asarray(group["indptr"], np.int64), (len(cells), len(genes))
    source = SparseSource(source_of("data"), source_of("indices"), pointers, shape, major=0)
    return source, anndata_axes(cells, genes)
