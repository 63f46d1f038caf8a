"""The life of a result store: claimed, framed, filled with blocks, and marked complete."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import xarray as xr

from fracdask.engine.overlap import patiently
from fracdask.engine.protocols import Blocks, Report
from fracdask.errors import ResourceError, StoreError
from fracdask.io.block_store import RECEIPTS, BlockStore, receipted
from fracdask.io.durable import PARTIAL
from fracdask.io.frozen import forget_operation, load_operation, save_operation
from fracdask.io.layout import PRIVATE, ROOT, SCRATCH, Manifest, frame_files, read_json
from fracdask.io.lease import Lease, leased
from fracdask.io.location import Location, each
from fracdask.operations.base import Operation
from fracdask.operations.variables import Variable
from fracdask.units import size

OTHER_JOB = "Choose another `out`, or replace it with overwrite=True (--overwrite)."


def free_disk(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


class Contents(NamedTuple):
    operation: Operation
    frame: xr.Dataset
    blocks: Blocks
    inputs_are_named: bool
    reusable: bool  # whether a later run may take over the operation


class ResultStore:
    """Looks at `out` without changing it, and refuses one that this job may not use."""

    def __init__(self, location: Location, fingerprint: str, overwrite: bool) -> None:
        self.location, self.fingerprint, self.overwrite = location, fingerprint, overwrite
        self.found = self._inspect()
        self.resumed = None if overwrite else self.found

    def _inspect(self) -> Manifest | None:
        location = self.location
        if location.url.startswith(("http://", "https://")):
            raise StoreError(f"{location} can only be read. Give a folder or bucket as `out`.")
        manifest = Manifest.load(location)
        if manifest is None and (set(location.names()) - {PRIVATE} or location.is_file()):
            raise StoreError(
                f"{location} exists and is not a fracdask result, so it is left alone, even with "
                "overwrite=True. Choose another `out`."
            )
        if manifest is not None and manifest.fingerprint != self.fingerprint and not self.overwrite:
            raise StoreError(
                f"{location} holds the result of another job: its design, targets, options or "
                f"fracdask release differ. {OTHER_JOB}"
            )
        return manifest

    def operation(self) -> Operation | None:
        """The factors of the unfinished run that this one resumes."""
        return load_operation(self.location, resuming=True) if self.resumed else None

    def check_disk(self, needed: int, scratch: int, smaller: str) -> None:
        if not self.location.is_local:
            return
        path = Path(self.location.url)
        if self.resumed is not None:
            done = max(len(receipted(self.location, stage)) for stage in (0, 1))
            needed -= needed * done // self.resumed.blocks.total
        needed, free = needed + scratch, free_disk(path)
        if needed > free and self.found is not None:
            replaced = path if self.resumed is None else path / SCRATCH
            free += sum(file.stat().st_size for file in replaced.rglob("*") if file.is_file())
        if needed > free:
            raise ResourceError(
                f"The job needs {size(needed)}, but the disk of {path} has {size(free)} free. "
                f"Free some space or choose another `out`. {smaller} for a smaller result."
            )

    @contextmanager
    def claimed(self, contents: Contents) -> Iterator["Claim"]:
        operation, frame, blocks, *_ = contents
        with leased(self.location) as lease:
            if Manifest.load(self.location) != self.found:
                raise StoreError(
                    f"Another run has just changed {self.location}. Run this one again."
                )
            if self.found is not None and self.resumed is None:
                self._clear(self.found)
            if self.resumed is None:
                entries = [*map(str, frame.variables), *(v.name for v in operation.variables)]
                Manifest(self.fingerprint, *blocks, entries).save(self.location)
            if self.found is not None:
                self.location.remove_tree(SCRATCH)
            yield Claim(lease, contents, self.resumed is not None)

    def _clear(self, manifest: Manifest) -> None:
        """Remove what fracdask wrote, and nothing that the user has put beside it."""
        self.location.remove(ROOT)
        self.location.remove_tree(RECEIPTS)
        forget_operation(self.location)
        # By the listing, so that no name in a manifest can point outside the store.
        for name in self.location.names():
            if name in manifest.entries and name != PRIVATE:
                self.location.remove_tree(name)


class Claim:
    """A store that this run holds. A finished one is touched only if a block must be redone."""

    def __init__(self, lease: Lease, contents: Contents, resumed: bool) -> None:
        self.lease, self.location = lease, lease.location
        self.contents, self.operation, self.frame = contents, contents.operation, contents.frame
        self.sink = BlockStore(lease, contents.blocks, self._before_writing)
        self.root = read_json(self.location, ROOT) if resumed else {}
        self.framed = False

    def _before_writing(self, stale: Sequence[Report]) -> list[Variable]:
        # Other values at the same path are the same job, updated. Other values in memory are not.
        if not self.contents.inputs_are_named and any(report.input_changed for report in stale):
            raise StoreError(f"{self.location} holds the result for other targets. {OTHER_JOB}")
        if not self.framed:
            patiently(self._write_frame, Event())
            self.framed = True
        return self.operation.variables

    def _write_frame(self) -> None:
        if self.root:
            self._write_root({"complete": 0})
        files, self.root = frame_files(self.frame, self.operation.variables, self.sink.blocks)
        each(lambda key: self.location.write(key, files[key]), files)
        self.location.sync({key.rpartition("/")[0] for key in files})
        self._write_root({**self.frame.attrs, "complete": 0})
        save_operation(self.location, self.operation, self.contents.reusable)

    def _write_root(self, attrs: Mapping[str, Any]) -> None:
        self.root["attributes"].update(attrs)
        self.location.write(ROOT, json.dumps(self.root, indent=1).encode())
        self.location.sync([""])

    def finish(self, attrs: Mapping[str, Any], reduced: Mapping[str, Any]) -> None:
        if reduced and (self.framed or not self.root.get("attributes", {}).get("complete")):
            self.frame = self.frame.assign(reduced)
            patiently(self._write_frame, Event())
        patiently(partial(self._finish, attrs), Event())

    def _finish(self, attrs: Mapping[str, Any]) -> None:
        if not self.root:
            self._write_frame()
        if self.framed or not self.root["attributes"].get("complete"):
            self.lease.check()
            self.framed = True
            self._write_root({**attrs, "complete": 1})
        # The factors would reveal the design to whoever is given the result.
        forget_operation(self.location)
        for name in self.location.names() if self.location.is_local else ():
            if name.startswith(ROOT) and name.endswith(PARTIAL):
                self.location.remove(name)
