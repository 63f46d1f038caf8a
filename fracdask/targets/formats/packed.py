"""`Packing`, under the name by which the readers of images know it."""

from fracdask.files.arrays.packed import Packing

__all__ = ["Packing"]
