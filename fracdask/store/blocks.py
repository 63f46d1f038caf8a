"""The blocks of a result store: their chunks, and the receipts that say they are finished."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from fracdask.engine.protocols import Blocks, Receipt, Report
from fracdask.errors import StoreError
from fracdask.files.durable import PARTIAL
from fracdask.files.location import Location, each
from fracdask.files.zarr_store import checksum
from fracdask.numerics.arrays import Array, Workspace
from fracdask.operations.base import Operation, Outputs
from fracdask.operations.variables import Variable
from fracdask.store.broadcast import load_operation
from fracdask.store.layout import PRIVATE, chunk_keys, read_json
from fracdask.store.lease import Lease

RECEIPTS = f"{PRIVATE}/receipts"


def receipted(location: Location, stage: int) -> list[int]:
    return sorted(int(name) for name in location.names(f"{RECEIPTS}/{stage}") if name.isdigit())


def last_stage(location: Location) -> int:
    return max((int(name) for name in location.names(RECEIPTS) if name.isdigit()), default=0)


def _as_text(tally: Array) -> str:
    np.save(packed := io.BytesIO(), tally)
    return base64.b64encode(packed.getvalue()).decode()


def _stored_variables(operation: Operation) -> list[Variable]:
    return [] if operation.only_tallies else operation.variables


class Owner(Protocol):
    """The driver's claim on the store."""

    def needs_trial(self) -> bool: ...

    def before_writing(self, stale: Sequence[Report]) -> Sequence[Variable]: ...


@dataclass(frozen=True)
class BlockStore:
    """Chunks are written here, not by Zarr, which neither syncs them nor avoids copying them."""

    lease: Lease
    blocks: Blocks
    job: str
    owner: Owner | None = None  # workers have none
    durable = True

    def __reduce__(self) -> tuple[type, tuple[Lease, Blocks, str]]:
        return type(self), (self.lease, self.blocks, self.job)

    def trial(self) -> "BlockStore | None":
        assert self.owner is not None
        return _Trial(self.lease, self.blocks, self.job) if self.owner.needs_trial() else None

    @property
    def location(self) -> Location:
        return self.lease.location

    def _keys(self, variables: Sequence[Variable], block: int) -> list[str]:
        return [key for v in variables for key in chunk_keys(v, self.blocks.width, block)]

    def finished(self, stage: int, operation: Operation) -> list[int]:
        """The blocks that have a receipt and all their chunks."""
        blocks = [block for block in receipted(self.location, stage) if block < self.blocks.total]
        for variable in _stored_variables(operation) if blocks else ():
            present = {f"{variable.name}/{name}" for name in self.location.names(variable.name)}
            blocks = [b for b in blocks if present.issuperset(self._keys([variable], b))]
        return blocks

    def receipt(self, stage: int, block: int) -> Receipt | None:
        found = read_json(self.location, f"{RECEIPTS}/{stage}/{block}")
        if found.pop("job", None) != self.job or found.keys() != set(Receipt._fields):
            return None
        try:
            tally = found["tally"] and np.load(io.BytesIO(base64.b64decode(found["tally"])))
        except (ValueError, TypeError, EOFError):
            return None
        return Receipt(**{**found, "tally": tally})

    def prepare(self, stage: int, stale: Sequence[Report]) -> None:
        assert self.owner is not None
        variables = self.owner.before_writing(stale)
        each(self.location.remove, (f"{RECEIPTS}/{stage}/{report.block}" for report in stale))
        each(self.location.remove, (key for r in stale for key in self._keys(variables, r.block)))
        if self.location.is_local:
            for folder in (PRIVATE, f"{RECEIPTS}/{stage}", *(v.name for v in variables)):
                drafts = (name for name in self.location.names(folder) if name.endswith(PARTIAL))
                each(self.location.remove, (f"{folder}/{name}" for name in drafts))

    def buffers(self, span: slice, operation: Operation, work: Workspace) -> Outputs:
        """Zarr's last chunk is as large as the others, so it is padded."""
        buffers = {}
        for variable in operation.variables:
            buffer = work(variable.name, variable.shape(self.blocks.width), variable.dtype)
            buffer[variable.at(slice(span.stop - span.start, None))] = variable.fill
            buffers[variable.name] = buffer
        return buffers

    def commit(
        self, stage: int, block: int, operation: Operation, outputs: Outputs, receipt: Receipt
    ) -> Report:
        self.lease.check()
        self.write_chunks(_stored_variables(operation), block, outputs)
        self.location.sync(variable.name for variable in _stored_variables(operation))
        text = json.dumps({"job": self.job, **receipt._asdict()}, default=_as_text)
        self.location.write(f"{RECEIPTS}/{stage}/{block}", text.encode())
        return Report(block, receipt)

    def write_chunks(self, variables: Sequence[Variable], block: int, outputs: Outputs) -> None:
        chunks: list[tuple[str, Array]] = []
        for variable in variables:
            keys = self._keys([variable], block)
            chunks += zip(
                keys, outputs[variable.name].reshape(len(keys), -1).view(np.uint8), strict=True
            )
        each(lambda chunk: self.location.write(chunk[0], chunk[1].data, checksum(chunk[1])), chunks)

    def collect(self, span: slice, report: Report) -> None:
        return None

    def for_workers(self, operation: Operation) -> tuple["BlockStore", Callable[[], Operation]]:
        return self, partial(_broadcast_operation, self.lease, getattr(operation, "parts", ()))


class _Trial(BlockStore):
    """Sends its block to the driver, since the store still holds the result to be replaced."""

    def commit(
        self, stage: int, block: int, operation: Operation, outputs: Outputs, receipt: Receipt
    ) -> Report:
        self.lease.check()
        return Report(block, receipt, outputs=outputs)


def _broadcast_operation(lease: Lease, parts: Any) -> Operation:
    lease.check()
    operation = load_operation(lease.location)
    if operation is None:
        raise StoreError(
            f"A worker cannot load the factored design from {lease.location}. Install the same "
            "release of fracdask on the workers as here, and run the job again."
        )
    return operation.with_parts(parts)
