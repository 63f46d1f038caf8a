"""Count the chunks that a shard's index marks as absent, which Zarr fills in without a word."""

import math
from itertools import product
from typing import Any

import numpy as np

from fracdask.files.location import Location
from fracdask.numerics.arrays import Array
from fracdask.targets.source import Box

ABSENT = 2**64 - 1
ENTRY_BYTES, CHECKSUM_BYTES = 16, 4


def absent_in_shards(location: Location, metadata: Any, box: Box, values: Array) -> int:
    """Of the chunks that the box touches. No index is read unless one starts with the fill."""
    chunks, shards = metadata.chunks, metadata.shards
    spans = [
        range(side.start // c, -(-side.stop // c)) for side, c in zip(box, chunks, strict=True)
    ]
    corners = [
        np.maximum(np.array(span) * c - side.start, 0)
        for span, c, side in zip(spans, chunks, box, strict=True)
    ]
    first, fill = values[np.ix_(*corners)], metadata.fill_value
    if not (np.isnan(first) if np.isnan(fill) else first == fill).any():
        return 0
    counts = [shard // chunk for shard, chunk in zip(shards, chunks, strict=True)]
    touched = [range(s[0] // n, s[-1] // n + 1) for s, n in zip(spans, counts, strict=True)]
    total = 0
    for shard in product(*touched):
        within = tuple(
            slice(max(span.start - i * n, 0), span.stop - i * n)
            for span, i, n in zip(spans, shard, counts, strict=True)
        )
        total += int(_absent(location, metadata, shard, counts)[within].sum())
    return total


def _absent(location: Location, metadata: Any, shard: tuple[int, ...], counts: list[int]) -> Array:
    """The index has an offset and a length for each chunk, and usually a checksum."""
    layout = metadata.codecs[0].to_dict()["configuration"]
    entries = ENTRY_BYTES * math.prod(counts)
    size = entries + CHECKSUM_BYTES * (len(layout["index_codecs"]) - 1)
    span = (0, size) if layout["index_location"] == "start" else (-size, None)
    index = location.read(metadata.encode_chunk_key(shard), *span)
    if index is None:
        return np.ones(counts, bool)
    return (index[:entries].view(np.uint64)[::2] == ABSENT).reshape(counts)
