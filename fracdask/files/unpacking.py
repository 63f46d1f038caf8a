"""Zip archives, and temporary copies of what cannot be mapped where it lies."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from fracdask.errors import InputError, ResourceError


@contextmanager
def temporary_copy(stream: IO[bytes], size: int, where: object) -> Iterator[IO[bytes]]:
    """A map of the copy stays valid after it is closed."""
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise ResourceError(
            f"{where} needs {size / 1e9:,.1f} GB in {folder}, which has less room. Put TMPDIR on "
            "a larger disk."
        )
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 2**20)
        copy.seek(0)
        yield copy


def open_zip(file: IO[bytes] | str, where: object) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError(
            f"{where} has no list of members, with which a whole zip archive ends. Copy it again."
        ) from None


def unpacked_size(archive: zipfile.ZipFile) -> int:
    """zipfile never gives more of a member than the archive declares."""
    return sum(member.file_size for member in archive.infolist())
