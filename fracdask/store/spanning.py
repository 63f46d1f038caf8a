"""Fill in a stored result's variables that depend on all its targets, such as q-values."""

import numpy as np
import zarr

from fracdask.engine.protocols import Blocks
from fracdask.files.location import each
from fracdask.files.zarr_store import WatchedStore
from fracdask.numerics.arrays import Array
from fracdask.operations.base import Operation
from fracdask.store.blocks import BlockStore

TARGETS_AT_ONCE = 2**16


def fill_spanning(store: BlockStore, operation: Operation, tally: Array | None) -> None:
    files, (targets, width) = WatchedStore(store.location), store.blocks
    known = {name: zarr.open_array(files, path=name, mode="r") for name in operation.spanning_from}
    values_of = operation.across_targets(known, tally)
    variables = [own for own in operation.variables if own.name in operation.spanning]
    stretches = Blocks(targets, width * max(1, TARGETS_AT_ONCE // width))
    for span in map(stretches.span, range(stretches.total)):
        values, within, blocks = values_of(span), Blocks(span.stop - span.start, width), {}
        for own in map(within.span, range(within.total)):
            padded = {v.name: np.full(v.shape(width), v.fill, v.dtype) for v in variables}
            for v in variables:
                padded[v.name][v.at(slice(own.stop - own.start))] = values[v.name][v.at(own)]
            blocks[(span.start + own.start) // width] = padded
        store.lease.check()
        each(lambda item: store.write_chunks(variables, *item), blocks.items())
    store.location.sync(operation.spanning)
