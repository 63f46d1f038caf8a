"""Compute blocks on a GPU, and find how much of one it can take at once."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from fracdask.engine.plan import Demand
from fracdask.errors import InputError, ResourceError
from fracdask.numerics.arrays import Array, Workspace, dense
from fracdask.numerics.device import placed, using_gpu, xp
from fracdask.numerics.factor.pieces import spans
from fracdask.numerics.kernel import Cost
from fracdask.operations.base import Operation, Outputs
from fracdask.units import size

# While one tile is computed, the next arrives and the last leaves.
LANES = 3
TILE_VALUES, WIDEST_TILE, NARROWEST_TILE = 2**25, 2**16, 64
HOST_TILE = 256  # a tile this wide takes on as much at once as the host would
# CuPy's temporary arrays and its pool's spare blocks, beside the scratch that the host declares.
SCRATCH_COPIES, SHARE_OF_MEMORY = 4, 0.8
UNSEEN_GPU_BYTES = 12 * 10**9  # assumed of workers that have not arrived
FASTER_BY, FACTORING_SCALE = 100, 16


class Card(NamedTuple):
    name: str
    place: str  # tells whether two workers share it
    memory: int  # that is free, or in our own pool


def this_card() -> Card:
    try:
        import cupy
    except ImportError as error:
        raise ResourceError(
            f'device="cuda" needs CuPy, which cannot be imported ({error}). In fracdask\'s folder, '
            'run pip install ".[cuda12]" or ".[cuda13]", as suits your driver, or use "cpu".'
        ) from None
    if os.environ.get("CUPY_TF32", "0") not in ("", "0"):
        raise InputError("CUPY_TF32 would round every product to three digits. Unset it.")
    try:
        device = cupy.cuda.Device()
        free = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise ResourceError(
            f'device="cuda" needs an NVIDIA GPU, but none can be used ({error}). Check nvidia-smi '
            'and CUDA_VISIBLE_DEVICES, or use device="cpu".'
        ) from None
    facts = cupy.cuda.runtime.getDeviceProperties(device.id)
    return Card(facts["name"].decode(), facts["uuid"].hex(), free)


def smallest_card(client: Any) -> Card:
    """That of the worker with the least memory to itself."""
    if client is None:
        return this_card()
    cards = list(client.run(this_card).values()) if hasattr(client, "run") else []
    users = Counter(card.place for card in cards)
    shares = [card._replace(memory=card.memory // users[card.place]) for card in cards]
    return min(shares, key=lambda card: card.memory, default=Card("GPU", "", UNSEEN_GPU_BYTES))


class GpuPlan(NamedTuple):
    card: Card
    tile: int
    memory: int

    @classmethod
    def of(cls, card: Card, demand: Demand) -> "GpuPlan":
        read = sum(access.bytes_per_target for access in demand.inputs)
        cost, moved = demand.cost, 8 * read + 2 * demand.output_bytes
        tile = min(demand.targets, WIDEST_TILE, max(4 * TILE_VALUES // read, 8 * HOST_TILE))
        while True:
            scratch = cost.thread_bytes * _scale(tile) + tile * cost.work_bytes
            each = SCRATCH_COPIES * scratch + tile * moved
            memory = 2 * cost.shared_bytes + cost.design_bytes + LANES * each
            if memory <= SHARE_OF_MEMORY * card.memory:
                return cls(card, tile, memory)
            if tile <= NARROWEST_TILE:
                raise ResourceError(
                    f"The job needs {size(memory)} on the GPU, but the {card.name} has "
                    f'{size(card.memory)} free for each worker. Use a larger one, or device="cpu".'
                )
            tile //= 2

    def left_to_host(self, cost: Cost) -> Cost:
        flops = cost.flops / FASTER_BY
        return cost._replace(thread_bytes=0, work_bytes=0, flops=flops, tile=self.tile)

    def __str__(self) -> str:
        used = f"{size(self.memory)} of {size(self.card.memory)}"
        return f"{self.card.name}, {self.tile:,} targets at once in {used}"


def _scale(tile: int) -> int:
    return min(max(tile // HOST_TILE, 1), 32)


@cache
def _lanes() -> ThreadPoolExecutor:
    """They outlast a job, since CuPy keeps its handles by thread and its memory by stream."""
    this_card()  # a worker may have arrived since the job was planned
    import cupy

    return ThreadPoolExecutor(
        LANES, "fracdask-gpu", lambda: cupy.cuda.Stream(non_blocking=True).use()
    )


def apply_on_gpu(
    operation: Operation, inputs: Sequence[Array], out: Outputs, tile: int
) -> Array | None:
    inputs = [own.tocsc() if hasattr(own, "tocsc") else own for own in inputs]
    apply = partial(_apply_to_tile, operation, inputs, out, _scale(tile))
    return operation.combined(list(_lanes().map(apply, spans(inputs[-1].shape[1], tile))))


def _apply_to_tile(
    operation: Operation, inputs: Sequence[Array], out: Outputs, scale: int, tile: slice
) -> Array | None:
    from fracdask.numerics.gpu.copies import download

    variables, count = operation.variables, tile.stop - tile.start
    with using_gpu(scale), enough_gpu_memory():
        own = {v.name: xp().empty(v.shape(count), v.dtype) for v in variables}
        tally = operation.apply([placed(dense(part[:, tile])) for part in inputs], own, Workspace())
        for variable in variables:
            if variable.name == "status" or not operation.only_tallies:
                download(own[variable.name], out[variable.name][variable.at(tile)])
        return operation.combined([tally])


@contextmanager
def enough_gpu_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        raise ResourceError(
            f'The GPU ran out of memory ({error}). Free it of other work, or use device="cpu".'
        ) from None
