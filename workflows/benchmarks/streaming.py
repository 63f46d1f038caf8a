"""Zarr to Zarr on two worker processes, against Dask recipes on the same cluster."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import fracridge
import numpy as np
import zarr
from harness import FRACTIONS, best_time, check_against_fracridge, print_row, regression, shape_name
from zarr.codecs import Crc32cCodec

import fracdask

SAMPLES, REGRESSORS, TARGETS, CHUNK = 1000, 100, 400_000, 4000


def solve_block(values: Any, design: Any) -> Any:
    return fracridge.fracridge(design, values, FRACTIONS)[0].astype(values.dtype)


def recipe(design: Any, source: Path, out: Path, compressors: Any) -> None:
    values = da.from_zarr(source)
    chunks = ((REGRESSORS,), (len(FRACTIONS),), values.chunks[1])
    coef = values.map_blocks(solve_block, design, new_axis=0, chunks=chunks, dtype=values.dtype)
    stored = zarr.create_array(
        out, shape=coef.shape, chunks=coef.chunksize, dtype=coef.dtype, compressors=compressors
    )
    coef.to_zarr(stored)


def copy_block(source: Path, out: Path, synced: bool, first: int) -> None:
    values = zarr.open_array(source, mode="r")[:, first : first + CHUNK]
    # 20 fractions of 100 coefficients and four summaries.
    block = np.full((len(FRACTIONS), CHUNK, REGRESSORS + 4), values[0, 0])
    zarr.open_array(out, mode="r+")[:, first : first + CHUNK] = block
    if synced:
        with open(out / f"c/0/{first // CHUNK}/0", "rb") as chunk:
            os.fsync(chunk.fileno())


def only_io(client: Any, source: Path, out: Path, synced: bool) -> None:
    """Read and write the same bytes through Zarr with our codecs, computing nothing."""
    shape, chunks = ((len(FRACTIONS), width, REGRESSORS + 4) for width in (TARGETS, CHUNK))
    zarr.create_array(out, shape=shape, chunks=chunks, dtype="float32", compressors=Crc32cCodec())
    client.gather(
        client.map(partial(copy_block, source, out, synced), range(0, TARGETS, CHUNK), pure=False)
    )


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def run() -> None:
    design, values = regression(SAMPLES, REGRESSORS, TARGETS, "float32")
    with tempfile.TemporaryDirectory() as folder, fracdask.local_cluster(2) as client:
        source, out = Path(folder, "targets.zarr"), Path(folder, "out.zarr")
        zarr.create_array(source, data=values, chunks=(SAMPLES, CHUNK))
        del values
        timed = partial(
            best_time, repeats=4, before=partial(shutil.rmtree, out, ignore_errors=True)
        )
        work = f"Zarr to Zarr, {shape_name(SAMPLES, REGRESSORS, TARGETS)}"
        peers = {}
        for name, codec in (("our codec", Crc32cCodec()), ("Zarr's default zstd", "auto")):
            peers[f"`map_blocks(fracridge)`, {name}"] = timed(
                partial(recipe, design, source, out, codec)
            )
        expected = zarr.open_array(out)[..., :200]
        for keep, goal in (("compact", 8), ("coef", 2.5)):
            model = fracdask.Design(design, intercept=False)  # as the peer's
            ours = timed(partial(fracdask.fit, model, source, out=out, keep=keep, progress=False))
            coef = fracdask.open_result(out).coef[:, :200].values
            check_against_fracridge(coef.transpose(2, 0, 1), expected)
            for peer, theirs in peers.items():
                print_row(
                    f"{work}, {keep} ({folder_bytes(out) / 1e9:.2f} GB)", peer, ours, theirs, goal
                )
        for synced, where in ((True, "the disk"), (False, "the page cache")):
            floor = timed(partial(only_io, client, source, out, synced))
            print_row(work, f"I/O alone, to {where}", ours, floor, 1 / 1.25)
