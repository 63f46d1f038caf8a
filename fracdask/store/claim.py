"""The life of a result store: claimed, framed, filled with blocks, and marked complete."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple
from uuid import uuid4

import xarray as xr

from fracdask.engine.overlap import patiently
from fracdask.engine.protocols import Blocks, Report
from fracdask.errors import ResourceError, StoreError
from fracdask.files.durable import PARTIAL
from fracdask.files.location import Location, each
from fracdask.files.zarr_store import checksum
from fracdask.operations.base import Operation
from fracdask.operations.variables import Variable
from fracdask.store.blocks import RECEIPTS, BlockStore, last_stage, receipted
from fracdask.store.broadcast import forget_operation, load_operation, save_operation
from fracdask.store.layout import (
    EXPORTS,
    MANIFEST,
    MANIFEST_COPY,
    PARTS,
    PRIVATE,
    ROOT,
    SCRATCH,
    Manifest,
    frame_files,
    lazy_chunks,
    read_json,
)
from fracdask.store.lease import Lease, leased
from fracdask.store.spanning import fill_spanning
from fracdask.units import size

OTHER_JOB = "Choose another `out`, or replace it with overwrite=True (--overwrite)."


def free_disk(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


class Contents(NamedTuple):
    operation: Operation
    frame: xr.Dataset
    blocks: Blocks
    inputs_are_named: bool
    summed: bool  # such factors repeat only up to a rotation, so they serve one run


class ResultStore:
    """Looks at `out` without changing it, and refuses one that this job may not use."""

    def __init__(self, location: Location, fingerprint: str, overwrite: bool) -> None:
        self.location, self.fingerprint, self.overwrite = location, fingerprint, overwrite
        self.found = self._inspect()
        is_same_job = self.found is not None and self.found.fingerprint == fingerprint
        self.resumed = self.found if is_same_job and not (overwrite and self._is_done()) else None

    def _is_done(self) -> bool:
        complete = read_json(self.location, ROOT).get("attributes", {}).get("complete")
        return bool(complete) and self.location.read(EXPORTS) is None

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
        return load_operation(self.location, resuming=self.fingerprint) if self.resumed else None

    def check_disk(self, needed: int, scratch: int, smaller: str) -> None:
        if not self.location.is_local:
            return
        path = Path(self.location.url)
        if self.resumed is not None:
            done = len(receipted(self.location, last_stage(self.location)))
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
        with leased(self.location) as lease:
            if Manifest.load(self.location) != self.found:
                raise StoreError(
                    f"Another run has just changed {self.location}. Run this one again."
                )
            claim = Claim(self, lease, contents)
            if self.found is None:
                claim.manifest.save(self.location)
            else:
                self.location.remove_tree(SCRATCH)
            try:
                yield claim
            finally:
                if claim.replaced is not None:  # it is left as it was
                    with suppress(StoreError):
                        claim.forget_trial()


class Claim:
    """A store that this run holds. What is in it is touched only once a block must be written."""

    def __init__(self, store: ResultStore, lease: Lease, contents: Contents) -> None:
        self.store, self.lease, self.location = store, lease, lease.location
        self.contents, self.operation, self.frame = contents, contents.operation, contents.frame
        entries = [*map(str, self.frame.variables), *(v.name for v in self.operation.variables)]
        self.manifest = Manifest(store.fingerprint, *contents.blocks, entries, "", contents.summed)
        self.replaced = store.found if store.resumed is None else None  # until it is removed
        self.root = read_json(self.location, ROOT) if store.resumed else {}
        self.sink = BlockStore(lease, contents.blocks, store.fingerprint, self)
        self.framed = self.shared = False

    def needs_trial(self) -> bool:
        if self.replaced is not None:
            self._share_operation()
        return self.replaced is not None

    def forget_trial(self) -> None:
        if self.shared:
            forget_operation(self.location)

    def _share_operation(self) -> None:
        if not self.shared:
            job = None if self.contents.summed else self.manifest.fingerprint
            patiently(
                partial(save_operation, self.location, self.operation.with_parts(()), job), Event()
            )
            self.shared = True

    def before_writing(self, stale: Sequence[Report]) -> list[Variable]:
        # Other values at the same path are the same job, updated. Other values in memory are not.
        may_change = self.contents.inputs_are_named or self.store.overwrite
        if not may_change and any(report.input_changed for report in stale):
            raise StoreError(f"{self.location} holds the result for other targets. {OTHER_JOB}")
        if not self.framed:
            patiently(self._write_frame, Event())
            self.framed = True
        self._share_operation()
        return self.operation.variables

    def _remove(self, old: Manifest) -> None:
        """Remove what fracdask wrote, and nothing that the user has put beside it."""
        self.location.remove(ROOT)
        replace(old, edition=uuid4().hex).save(self.location)
        self.location.remove_tree(RECEIPTS)
        self.location.remove(EXPORTS)
        # By the listing, so that no name in a manifest can point outside the store.
        for name in self.location.names():
            if name in old.entries and name != PRIVATE:
                self.location.remove_tree(name)

    def _write_frame(self) -> None:
        self.lease.check()
        if self.replaced is not None:
            self._remove(self.replaced)
            self.replaced = None
        if self.root:
            self._write_root({"complete": 0})
        replace(self.manifest, edition=uuid4().hex).save(self.location)
        files, self.root = frame_files(self.frame, self.operation.variables, self.sink.blocks)
        each(lambda key: self.location.write(key, files[key]), files)
        for key, make in lazy_chunks(self.frame).items():
            self.location.write(key, (chunk := make()).data, checksum(chunk))
        self.location.sync({PRIVATE, *(key.rpartition("/")[0] for key in files)})
        self._write_root({**self.frame.attrs, "complete": 0})

    def _write_root(self, attrs: Mapping[str, Any]) -> None:
        self.root["attributes"].update(attrs)
        self.location.write(ROOT, json.dumps(self.root, indent=1).encode())
        self.location.sync([""])

    def _frame_is_whole(self) -> bool:
        files = frame_files(self.frame, self.operation.variables, self.sink.blocks)[0]
        keys = [*files, *lazy_chunks(self.frame), MANIFEST, MANIFEST_COPY]
        return all(each(lambda key: (self.location / key).is_file(), keys))

    def finish(self, attrs: Mapping[str, Any], reduced: Mapping[str, Any], tally: Any) -> None:
        self.frame = self.frame.assign(reduced)
        patiently(partial(self._finish, attrs, bool(reduced), tally), Event())

    def _finish(self, attrs: Mapping[str, Any], frame_changed: bool, tally: Any) -> None:
        untouched = not self.framed and self.root.get("attributes", {}).get("complete")
        if not (untouched and self._frame_is_whole()):
            if frame_changed or not self.framed:
                self._write_frame()
            if self.operation.spanning:
                fill_spanning(self.sink, self.operation, tally)
            self.lease.check()
            self.framed = True
            self._write_root({**attrs, "complete": 1})
        # The factors would reveal the design to whoever is given the result.
        forget_operation(self.location)
        self.location.remove_tree(PARTS)
        for name in self.location.names() if self.location.is_local else ():
            if name.startswith(ROOT) and name.endswith(PARTIAL):
                self.location.remove(name)
