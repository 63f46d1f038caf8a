"""The exceptions and the warning that fracdask raises."""

from collections.abc import Iterable
from itertools import islice


class FracdaskError(Exception):
    """Something that the user can put right. The message gives the cause and the remedy."""


class InputError(FracdaskError, ValueError):
    """A bad value in the design, the targets or an option."""


class StoreError(FracdaskError):
    """A store cannot be read or written, or belongs to another job."""


class NotFoundError(StoreError, FileNotFoundError):
    """A file, store or bucket does not exist."""


class PassingError(StoreError):
    """A store failed in a way that may pass, such as a lost connection or a busy server."""


class ResourceError(FracdaskError, ValueError):
    """The job does not fit the memory budget or the disk."""


class ClusterError(FracdaskError):
    """A cluster cannot be started or reached, or keeps losing its workers."""


class FracdaskWarning(UserWarning):
    """The job finished, but part of its input needs a look."""


def a_few(items: Iterable[object], limit: int = 5) -> str:
    """List the first items for a message."""
    shown = [repr(str(item)) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")
