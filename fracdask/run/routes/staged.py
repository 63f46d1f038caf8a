"""The staged route, which copies the source once to scratch files and reads blocks from those."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from fracdask.engine.plan import Plan, Resources, usable
from fracdask.engine.protocols import Blocks, Reader
from fracdask.errors import ResourceError, StoreError
from fracdask.files.location import Location
from fracdask.run.routes.direct import Direct, FirstPass
from fracdask.run.routes.scratch import IN_USE, Scratch, staged_access
from fracdask.store.layout import SCRATCH
from fracdask.targets.columns import Columns
from fracdask.targets.pieces import PIECE_COPIES, pieces_for
from fracdask.units import size


def scratch_in(out: Location | None, on_cluster: bool) -> Location | None:
    """The scratch folder inside `out`, or None where the temporary folder serves instead.

    Inside `out`, every worker can reach the files, and the next run clears what a kill left.
    """
    return out / SCRATCH if out is not None and (out.is_local or on_cluster) else None


class Staged(Direct):
    name = "staged"

    def __init__(self, columns: Columns, resources: Resources, out: Location | None) -> None:
        self.columns, self.scratch = columns, scratch_in(out, resources.on_cluster)
        self.pieces = pieces_for(columns, resources, usable(resources.memory))
        self.memory = self.pieces.piece_bytes * PIECE_COPIES * resources.threads
        self.access = staged_access(
            self.pieces, self.scratch is not None and not self.scratch.is_local
        )
        self.scratch_bytes = self.access.bytes_per_target * columns.targets
        if self.pieces.piece_bytes * 2 > usable(resources.memory):
            raise ResourceError(
                f"One chunk of the targets is {size(self.pieces.piece_bytes)}, too large for a "
                f"budget of {size(resources.memory)}. Raise `memory`, or use smaller chunks."
            )

    def adjusted(self, plan: Plan) -> Plan:
        memory = max(plan.memory_per_worker, self.memory)
        return replace(
            plan, route=self.name, memory_per_worker=memory, scratch_bytes=self.scratch_bytes
        )

    @contextmanager
    def reader(self, first_pass: FirstPass, blocks: Blocks) -> Iterator[Reader]:
        parent = self.scratch or Location(tempfile.gettempdir())
        name = f"fracdask-{uuid4().hex}"
        if self.scratch is None:
            Path(parent.url, name).mkdir(mode=0o700)
        try:
            scratch = Scratch(self.pieces, parent / name, blocks, marked=self.scratch is not None)
            scratch.folder.write(IN_USE, b"1")
            first_pass.run(scratch, len(self.pieces.items))
            yield scratch.as_reader()
        finally:
            with suppress(StoreError):
                parent.remove_tree(name)
