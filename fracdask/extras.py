"""Optional libraries."""

from importlib import import_module
from typing import Any

from fracdask.errors import FracdaskError


def require(module: str, extra: str) -> Any:
    """Import a library, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise FracdaskError(
            f"This needs {module}, which cannot be imported ({error}). In fracdask's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None
