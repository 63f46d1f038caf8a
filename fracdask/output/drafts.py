"""Write files that appear only once all are whole, and that replace nothing unasked."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from uuid import uuid4

import xarray as xr

from fracdask.errors import InputError, StoreError
from fracdask.files.failures import explain
from fracdask.files.location import Location
from fracdask.store.layout import INPUT_FILES, PRIVATE, ROOT


class Draft(NamedTuple):
    path: Path  # where it is written
    name: str  # that it will have, in lower case

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open(self.path, "xb") as file:
            if not self.name.endswith((".gz", ".mgz")):
                yield file
                return
            with gzip.GzipFile("", "wb", 1, file) as packed:
                yield packed  # type: ignore[misc]


@contextmanager
def drafts_of(files: Sequence[Path]) -> Iterator[list[Draft]]:
    drafts = [Draft(file.with_name(f".{uuid4().hex}.partial"), file.name.lower()) for file in files]
    try:
        yield drafts
        for draft, file in zip(drafts, files, strict=True):
            draft.path.replace(file)
    except OSError as error:
        raise explain(error, str(files[0]), [], local=True) from None
    finally:
        for draft in drafts:
            draft.path.unlink(missing_ok=True)


def local_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if "://" in os.fspath(path):
        raise InputError(f"Write {file.name} to a local folder, and not to a URL.")
    if not file.parent.is_dir():
        raise InputError(f"Write to a local folder that exists, which {file.name}'s is not.")
    return file


def check_destination(file: Path, overwrite: bool, inputs: Iterable[Location]) -> None:
    for location in inputs:
        if location.contains(Location(file)):
            raise StoreError(
                f"Writing {file} would change the input {location}. Choose another name."
            )
    if file.is_dir():
        raise StoreError(f"{file} is a folder. Choose another name.")
    if os.path.lexists(file) and not overwrite:
        raise StoreError(
            f"{file} exists. Choose another name, or use overwrite=True (--overwrite)."
        )


def sources_of(result: xr.Dataset | xr.DataArray) -> list[Location]:
    """The local files that it was made from, and the parts of its own store."""
    targets, store = str(result.attrs.get("targets")), result.encoding.get("source", "")
    paths = [targets, *targets.split(", ")]
    # Arithmetic drops an array's own attributes, and keeps those of `target`.
    for attrs in (result.attrs, result["target"].attrs):
        paths += json.loads(attrs.get(INPUT_FILES, "[]"))
    names: Any = result.variables if isinstance(result, xr.Dataset) else [result.name]
    paths += [os.path.join(store, str(name)) for name in (ROOT, PRIVATE, *names)]
    return [Location(path) for path in paths if os.path.isabs(path)]
