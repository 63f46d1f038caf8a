"""The files of a result store, other than its blocks' chunks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from fracdask.engine.protocols import Blocks
from fracdask.files.location import Location
from fracdask.labels.dates import with_plain_labels
from fracdask.labels.forms import is_positional
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import PIECE_VALUES
from fracdask.operations.variables import Variable, attributes_of
from fracdask.targets.source import Coordinate

FORMAT_VERSION = 1
ROOT, PRIVATE, MANIFEST = "zarr.json", "_fracdask", "_fracdask/job.json"
MANIFEST_COPY, SCRATCH = "_fracdask/zarr.json", "_fracdask/scratch"
PARTS = "_fracdask/candidates"
EXPORTS = "_fracdask/exports.json"  # lists those that a command has yet to finish
INPUT_FILES = "input_files"  # an attribute, so that no export replaces one of them
SMALLEST_SPLIT_CHUNK = 4 * 2**20
LABEL_CHUNK = 2**20


@dataclass(frozen=True)
class Manifest:
    """Says whose store this is. It is written first and removed last."""

    fingerprint: str
    targets: int
    block_width: int
    entries: list[str]  # all that the job puts in the store's folder
    edition: str = ""  # new each time that values are written
    summed: bool = False  # whether the job began by that route

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.targets, self.block_width)

    def save(self, location: Location) -> None:
        """Twice, so that either file can be restored from the other."""
        location.write(MANIFEST, json.dumps(asdict(self)).encode())
        # As a group, the private folder draws no warning from a reader that lists the store.
        group = {"zarr_format": 3, "node_type": "group", "attributes": asdict(self)}
        location.write(MANIFEST_COPY, json.dumps(group).encode())

    @classmethod
    def load(cls, location: Location) -> "Manifest | None":
        found = read_json(location, MANIFEST)
        found = found or read_json(location, MANIFEST_COPY).get("attributes", {})
        try:
            return cls(**{name: found[name] for name in cls.__annotations__ if name in found})
        except TypeError:
            return None


def read_json(location: Location, key: str) -> dict[str, Any]:
    """Empty if the file is absent or is not a JSON object."""
    data = location.read(key)
    try:
        return {} if data is None else dict(json.loads(data.tobytes()))
    except (ValueError, TypeError):
        return {}


def chunk_shape(variable: Variable, width: int) -> tuple[int, ...]:
    """A block wide, so that one task owns it, and split by fraction while files stay large."""
    shape = variable.shape(width)
    if variable.dims[0] == "target":
        return shape
    row_bytes = variable.bytes_per_target * width // shape[0]
    divisors = (rows for rows in range(1, shape[0]) if shape[0] % rows == 0)
    rows = next((rows for rows in divisors if rows * row_bytes >= SMALLEST_SPLIT_CHUNK), shape[0])
    return (rows, *shape[1:])


def chunk_keys(variable: Variable, width: int, block: int) -> list[str]:
    """The keys of a block's chunks, in the order in which they lie in its buffer."""
    pieces = variable.shape(width)[0] // chunk_shape(variable, width)[0]
    keys = []
    for piece in range(pieces):
        index = [piece] + [0] * (len(variable.dims) - 1)
        index[variable.dims.index("target")] = block
        keys.append(f"{variable.name}/c.{'.'.join(map(str, index))}")
    return keys


def labelled(coords: Mapping[str, Coordinate], shared: Mapping[str, Any]) -> xr.Dataset:
    """A result without its per-target variables."""
    constants = {
        name: (dims, _as_array(values), attributes_of(name))
        for name, (dims, values) in shared.items()
    }
    return xr.Dataset(constants, {name: tuple(coordinate) for name, coordinate in coords.items()})


def _as_array(values: Any) -> Any:
    """A constant that is made piece by piece becomes a Dask array, in chunks of its columns."""
    if isinstance(values, np.ndarray):
        return values
    chunks, meta = (-1, max(1, PIECE_VALUES // values.shape[0])), np.empty((0, 0), values.dtype)
    return da.from_array(values, chunks, name=False, fancy=False, meta=meta)


def lazy_chunks(frame: xr.Dataset) -> dict[str, Callable[[], Array]]:
    """The chunks that `frame_files` leaves out: each one's key, and a call that gives its bytes."""

    def padded(array: Any, index: int) -> Array:
        chunk = np.zeros(array.chunksize, array.dtype)
        chunk[:, : array.chunks[1][index]] = array.blocks[0, index].compute(scheduler="sync")
        return chunk.reshape(-1).view(np.uint8)

    return {
        f"{name}/c.0.{index}": partial(padded, array.data, index)
        for name, array in _lazy_constants(frame).items()
        for index in range(array.data.numblocks[1])
    }


def _lazy_constants(frame: xr.Dataset) -> dict[str, xr.DataArray]:
    return {str(name): array for name, array in frame.items() if array.chunks is not None}


def frame_files(
    frame: xr.Dataset, variables: Sequence[Variable], blocks: Blocks
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Every file but the root's metadata; and that, without the job's attributes."""
    files: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(files)
    packed = (ZstdCodec(), Crc32cCodec())
    lazy = _lazy_constants(frame)
    index, frame = frame.indexes["target"], with_plain_labels(frame.drop_vars(lazy))
    counted = isinstance(index, pd.RangeIndex) and is_positional(index)
    target_attrs, frame = frame["target"].attrs, frame.drop_vars(["target"] * counted)
    encoding = {
        name: {
            "compressors": packed,
            "chunks": tuple(max(1, min(size, LABEL_CHUNK)) for size in array.shape),
        }
        for name, array in frame.variables.items()
    }
    frame.to_zarr(
        store, zarr_format=3, consolidated=False, encoding=encoding, write_empty_chunks=True
    )
    group = zarr.open_group(store, mode="r+")
    if counted:  # written in pieces, so that memory does not grow with the targets
        target = group.create_array(
            "target",
            shape=(blocks.targets,),
            chunks=(min(blocks.targets, LABEL_CHUNK),),
            dtype="int64",
            fill_value=-1,
            compressors=packed,
            dimension_names=["target"],
            attributes={**target_attrs, "counts_from_zero": 1},
        )
        for first in range(0, blocks.targets, LABEL_CHUNK):
            target[first : first + LABEL_CHUNK] = np.arange(
                first, min(first + LABEL_CHUNK, blocks.targets)
            )
    raw = [(v, v.shape(blocks.targets), chunk_shape(v, blocks.width)) for v in variables]
    for name, array in lazy.items():
        sizes = {str(dim): size for dim, size in array.sizes.items()}
        raw.append((Variable(name, sizes, array.dtype.name), array.shape, array.data.chunksize))
    for variable, shape, chunks in raw:
        group.create_array(
            variable.name,
            shape=shape,
            chunks=chunks,
            dtype=variable.dtype,
            fill_value=variable.fill,
            compressors=Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=variable.dims,
            attributes=attributes_of(variable.name),
        )
    contents = {key: buffer.to_bytes() for key, buffer in files.items()}
    root = json.loads(contents.pop(ROOT))
    arrays = {
        key.partition("/")[0]: json.loads(text)
        for key, text in contents.items()
        if key.endswith(ROOT)
    }
    root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": arrays}
    return contents, root
