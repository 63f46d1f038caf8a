"""How a command spells hemispheres: left=FILE right=FILE."""

import re

from fracdask.cli.flags import pairs
from fracdask.errors import InputError

PREFIXES = ("left=", "right=")


def hemispheres(arguments: list[str]) -> list[str] | dict[str, list[str]]:
    """A side may be given again, once for each of its runs."""
    if not any(text.startswith(PREFIXES) for text in arguments):
        return arguments
    sides: dict[str, list[str]] = {}
    for text in arguments:
        if not text.startswith(PREFIXES):
            raise InputError(f"Put left= or right= before every file of targets, also {text}.")
        side, _, path = text.partition("=")
        sides.setdefault(side, []).append(path)
    return sides


def mask_files(text: str) -> str | dict[str, str]:
    return dict(pairs(re.split(",(?=left=|right=)", text))) if text.startswith(PREFIXES) else text
