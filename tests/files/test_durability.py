"""A receipt promises chunks that survive a power cut, written by the run that holds the store."""

import os
from pathlib import Path

import pytest
from jobs import X, done_blocks, store

from fracdask import FracdaskError, fit
from fracdask.store import lease
from fracdask.store.blocks import BlockStore

pytestmark = pytest.mark.usefixtures("narrow_blocks")
BLOCKS = 3


def test_chunks_and_their_folders_are_synced_before_the_receipt(tmp_path, monkeypatch):
    targets, out = store(tmp_path / "y.zarr", BLOCKS), tmp_path / "out.zarr"
    events, fsync, replace = [], os.fsync, os.replace

    def synced(descriptor):
        fsync(descriptor)
        events.append(("synced", os.fstat(descriptor).st_ino))

    def named(draft, path):
        replace(draft, path)
        events.append(("named", Path(path)))

    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(os, "replace", named)
    result = fit(X, targets, fractions=[0.5], out=out)

    assert done_blocks(out) == BLOCKS
    for receipt in out.glob("_fracdask/receipts/*/*"):
        before = events[: events.index(("named", receipt))]
        for name in ("coef", "r2"):
            index = (receipt.name if dim == "target" else "0" for dim in result[name].dims)
            chunk = out / name / ".".join(["c", *index])
            naming = before.index(("named", chunk))
            assert ("synced", chunk.stat().st_ino) in before[:naming]
            assert ("synced", chunk.parent.stat().st_ino) in before[naming:]


def test_no_block_is_written_once_the_lease_is_lost(tmp_path, monkeypatch):
    targets, out = store(tmp_path / "y.zarr", BLOCKS), tmp_path / "out.zarr"
    prepare = BlockStore.prepare

    def taken_over(self, *arguments):
        prepare(self, *arguments)
        lease.Lease(self.location, self.lease.number, "another run's").sign()

    monkeypatch.setattr(BlockStore, "prepare", taken_over)
    with pytest.raises(FracdaskError, match="no longer holds"):
        fit(X, targets, out=out)
    assert not list(out.glob("coef/c.*"))
    assert not done_blocks(out)
