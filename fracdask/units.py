"""Sizes as people read them."""


def size(count: float) -> str:
    from dask.utils import format_bytes

    return format_bytes(int(count))
