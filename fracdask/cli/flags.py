"""A command's flags, made from the options' definitions."""

import inspect
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import Field
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typer import Option

from fracdask.errors import InputError
from fracdask.options import Column, Place, in_a_command

# These are given once for each value, which may hold a comma.
REPEATED = ("wrt", "columns", "nuisance")


def flag(field: Field[Any], required: bool = False) -> inspect.Parameter:
    """Its value is None unless it is given."""
    written, help = field.metadata["written"], field.metadata["help"]
    kind: Any = list[str] if field.name in REPEATED else str
    if written is bool:
        kind = bool
    elif get_origin(written) is Literal:
        help += f" One of {', '.join(get_args(written))}."
    if field.default not in (None, ()):
        help += f" [default: {field.default}]"
    names = filter(None, [field.metadata["flag"]])
    annotation = Annotated[kind | None, Option(*names, help=help, show_default=False)]
    default = inspect.Parameter.empty if required else None
    return inspect.Parameter(
        in_a_command(field), inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def parsed(text: Any, written: Any) -> Any:
    """A flag's text as a job file would have it: a number, a list, or weights such as a=1,b=2."""
    if not isinstance(text, str):
        return text
    members = get_args(written) if get_origin(written) in (Union, UnionType) else [written]
    kinds = {get_origin(member) or member for member in members}
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if dict in kinds and text.startswith(("{", "[[")):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"An option in braces must be JSON ({error}).") from None
    if dict in kinds and "=" in text:
        return dict(pairs(text.split(",")))
    for number in (int, float):
        if number in kinds:
            with suppress(ValueError):
                return number(text)
    is_place = kinds & {Place, Column}
    if list[float] in members and re.fullmatch(r"[\d.,eE+-]+", text) and not is_place:
        return text.split(",")
    is_text = list not in kinds or is_place or kinds & {str, Literal}
    return text if is_text else text.split(",")


def design_files(text: str) -> str | dict[str, str]:
    """A path, or the bands of NAME=FILE,NAME=FILE."""
    if not re.match(r"[^/\\:=]+=", text) or os.path.exists(text.partition(":")[0]):
        return text
    return dict(pairs(re.split(r",(?=[^,/\\:=]+=)", text)))


def pairs(texts: Iterable[str]) -> Iterable[tuple[str, str]]:
    seen = set()
    for text in texts:
        if "=" not in text:
            raise InputError("Give each entry as NAME=VALUE, such as r2=r2.nii.gz or age=0.")
        name, _, value = text.partition("=")
        if name.strip() in seen:
            raise InputError(f"{name.strip()!r} is given twice. Give each name once.")
        seen.add(name.strip())
        yield name.strip(), value
