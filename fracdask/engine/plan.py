"""Cut a job into blocks that fit the memory budget. Pure arithmetic."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fracdask.engine.protocols import Access, Blocks
from fracdask.errors import ResourceError
from fracdask.numerics.kernel import Cost
from fracdask.units import size

# What Python and the libraries hold in a worker before it has any data.
INTERPRETER_BYTES = 350 * 2**20
# This much of that is left over for labels and for factoring.
SLACK_BYTES = 64 * 2**20
# Input plus output of a block: few files and tasks, yet little to lose and to hold.
STORED_BLOCK_BYTES = 48 * 2**20
SENT_BLOCK_BYTES = 8 * 2**20
# A fraction of a second, which is how long a stop or the last block keeps the others waiting.
BLOCK_FLOPS = 4e10
# Work below this is done sooner than a second thread starts.
SMALL_JOB_FLOPS = 5e7
# With this much work for each target, BLAS shares one tile between cores better than we would.
LARGE_PRODUCT_FLOPS = 1e7
NARROWEST_SHARED_BLOCK = 32
BLOCKS_PER_THREAD = 4
ROUTES = {
    "direct": "block by block from the source",
    "staged": "once, through {} of scratch files",
    "summed": "once, into sums over samples",
}


class Resources(NamedTuple):
    workers: int
    threads: int  # of each worker
    memory: float  # of each worker
    on_cluster: bool = False


class Demand(NamedTuple):
    targets: int
    inputs: Sequence[Access]
    output_bytes: int  # for each target
    cost: Cost
    stored: bool
    remote_store: bool = False
    held_bytes: int = 0


@dataclass(frozen=True)
class Plan:
    """How a job will run. Sizes are in bytes."""

    targets: int
    block_width: int
    workers: int
    threads: int  # of each worker
    depth: int  # blocks that each thread reads ahead, and writes behind
    memory_per_worker: int
    memory_budget: float
    bytes_read: int
    bytes_written: int
    result_bytes: int
    route: str = "direct"  # or a first pass leaves the targets "staged" or "summed"
    scratch_bytes: int = 0
    candidates: str = ""  # of a search over band weights, and what they cost
    folds: str = ""  # how they are computed

    @property
    def blocks(self) -> int:
        return Blocks(self.targets, self.block_width).total

    @property
    def peak_memory(self) -> int:
        """Of a worker's whole process."""
        return self.memory_per_worker + INTERPRETER_BYTES

    def __str__(self) -> str:
        lines = {
            "Targets": f"{self.targets:,}",
            "Blocks": f"{self.blocks:,} of up to {self.block_width:,} targets",
            "Workers": f"{self.workers} with {self.threads} thread(s) each",
            "Memory per worker": f"{size(self.memory_per_worker)} of a budget of "
            f"{size(self.memory_budget)} ({size(self.peak_memory)} with Python itself)",
            "Folds": self.folds,
            "Candidates": self.candidates,
            "Bytes read": size(self.bytes_read),
            "Reading": ROUTES[self.route].format(size(self.scratch_bytes)),
            "Bytes written": size(self.bytes_written),
            "Result size": size(self.result_bytes),
        }
        return "\n".join(f"{name + ':':<19}{value}" for name, value in lines.items() if value)


def usable(memory: float) -> float:
    """The part of a budget that is left for data. A small budget is taken to mean data alone."""
    return max(memory - INTERPRETER_BYTES, min(memory, INTERPRETER_BYTES))


def make_plan(demand: Demand, resources: Resources, width: int | None = None) -> Plan:
    """The fastest plan that fits. `width` is fixed when a stored result is resumed."""
    room = usable(resources.memory)
    grain = min(max(access.grain for access in demand.inputs), demand.targets)
    preferred = width or _preferred_width(demand, resources, grain)
    remote = demand.remote_store or any(access.remote for access in demand.inputs)
    moves_data = demand.stored or any(access.copies for access in demand.inputs)
    depths = [3, 2, 1, 0] if remote else [1, 0] if moves_data else [0]
    # A worker's threads are given; in this process we may use fewer.
    thread_counts = [resources.threads] if resources.on_cluster else range(resources.threads, 0, -1)
    # Narrow blocks waste time, and blocks inside a chunk read it again, so both come last.
    efficient = min(preferred, max(grain, NARROWEST_SHARED_BLOCK * 4))
    for narrowest in [width] if width else [efficient, 1]:
        for threads in thread_counts:
            for depth in depths:
                widest = _widest(demand, threads, depth, room, preferred)
                if widest >= narrowest:
                    chosen = width or (
                        widest if widest == preferred or widest < grain else widest - widest % grain
                    )
                    return _plan(demand, resources._replace(threads=threads), chosen, depth)
    needed = _memory(demand, thread_counts[-1], 0, width or 1)
    remedy = "or start afresh with overwrite=True" if width else "or give each worker fewer threads"
    raise ResourceError(
        f"The job needs at least {size(needed)} in each worker ({size(demand.cost.shared_bytes)} "
        f"for the factored design, {size(demand.held_bytes)} for labels, sums and the design), but "
        f"a budget of {size(resources.memory)} leaves "
        f"{size(room)}. Raise `memory`, {remedy}."
    )


def _plan(demand: Demand, resources: Resources, width: int, depth: int) -> Plan:
    result = demand.targets * demand.output_bytes
    read = sum(a.bytes_per_target * times_read(a, width, demand.targets) for a in demand.inputs)
    return Plan(
        targets=demand.targets,
        block_width=width,
        workers=resources.workers,
        threads=resources.threads,
        depth=depth,
        memory_per_worker=_memory(demand, resources.threads, depth, width),
        memory_budget=resources.memory,
        bytes_read=int(demand.targets * read),
        bytes_written=result + demand.cost.shared_bytes + demand.cost.design_bytes
        if demand.stored
        else 0,
        result_bytes=result,
    )


def times_read(access: Access, width: int, targets: int) -> float:
    """How often, on average, blocks of this width read each chunk."""
    if width >= targets or (access.aligned and width % access.grain == 0):
        return 1.0
    return min(1 + (access.grain - 1) / width, Blocks(targets, width).total)


def _preferred_width(demand: Demand, resources: Resources, grain: int) -> int:
    targets, slots = demand.targets, max(resources.workers, 1) * resources.threads
    if targets * demand.cost.flops < SMALL_JOB_FLOPS or targets < NARROWEST_SHARED_BLOCK * 2:
        slots = 1
    if targets <= demand.cost.tile and demand.cost.flops > LARGE_PRODUCT_FLOPS:
        slots = slots if resources.on_cluster else 1
    moved = demand.output_bytes + sum(access.bytes_per_target for access in demand.inputs)
    sent = resources.on_cluster and not (demand.stored and all(a.copies for a in demand.inputs))
    width = (SENT_BLOCK_BYTES if sent else STORED_BLOCK_BYTES) // moved
    width = max(min(width, int(BLOCK_FLOPS / demand.cost.flops)), demand.cost.tile)
    if slots > 1:
        width = min(width, max(-(-targets // (slots * BLOCKS_PER_THREAD)), demand.cost.tile))
    # Whole rounds of equal blocks, so that the threads finish together.
    rounds = -(-targets // (width * slots))
    width = max(-(-targets // (rounds * slots)), NARROWEST_SHARED_BLOCK)
    return min(targets, max(1, round(width / grain)) * grain)


def _memory(demand: Demand, threads: int, depth: int, width: int) -> int:
    reading = sum(
        (access.copies * width * access.bytes_per_target + access.chunk_bytes) * max(depth, 1)
        + bool(access.copies and depth) * 2 * width * access.bytes_per_target
        for access in demand.inputs
    )
    # A request to a remote store holds its own copy of what it sends.
    held = (depth + 1 + demand.remote_store * max(depth, 1)) * demand.stored
    scratch = demand.cost.thread_bytes + min(width, demand.cost.tile) * demand.cost.work_bytes
    return (
        demand.held_bytes
        + demand.cost.shared_bytes
        + threads * (reading + held * width * demand.output_bytes + scratch)
    )


def _widest(demand: Demand, threads: int, depth: int, room: float, limit: int) -> int:
    widths = range(1, limit + 1)
    return bisect_right(widths, room, key=lambda width: _memory(demand, threads, depth, width))
