"""Complete a public function's signature and docstring from the options' definitions."""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from fracdask.options import DesignOptions, Options, RunOptions

Function = TypeVar("Function", bound=Callable[..., Any])

INPUTS = {
    "design": "A `Design`, or anything that it takes: (sample, regressor).",
    "targets": "What `open_targets` returns, or anything that it takes: (sample, target).",
    "result": "What `fit` or `fit_cv` returned, a selection from that, or its path.",
    "ax": "Where to draw. By default, in a new figure.",
}
HELP = INPUTS | {
    own.name: own.metadata["help"] for group in Options.__subclasses__() for own in fields(group)
}
DESIGN_HELP = HELP | {own.name: own.metadata["help"] for own in fields(DesignOptions)}
SETUP = """>>> import numpy as np
>>> import fracdask
>>> rng = np.random.default_rng(0)
>>> X = rng.normal(size=(60, 3))
>>> Y = X @ rng.normal(size=(3, 8)) + rng.normal(size=(60, 8))
"""
PARAMETERS, EXAMPLES = "Parameters\n----------\n", "Examples\n--------\n"


def documented(function: Function) -> Function:
    """Spell out `**run`, describe the parameters that the docstring leaves out, and give its
    examples an X and a Y."""
    is_class = isinstance(function, type)
    signature = inspect.signature(function.__init__ if is_class else function)  # type: ignore[misc]
    parameters = dict(signature.parameters)
    if parameters.pop("run", None):
        for own in fields(RunOptions):
            kind, type_ = inspect.Parameter.KEYWORD_ONLY, own.type
            parameters[own.name] = inspect.Parameter(
                own.name, kind, default=own.default, annotation=type_
            )
        function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    if function.__doc__:  # not under python -OO
        help = DESIGN_HELP if function.__qualname__.startswith("Design") else HELP
        text = _with_parameters(inspect.cleandoc(function.__doc__), parameters, help)
        function.__doc__ = text.replace(EXAMPLES, EXAMPLES + SETUP)
    return function


def _with_parameters(
    text: str, parameters: dict[str, inspect.Parameter], help: dict[str, str]
) -> str:
    before, *sections = re.split(r"(?m)^(?=\w[\w ]*\n-{4,}\n)", text)
    written = sections.pop(0).removeprefix(PARAMETERS) if PARAMETERS in text else ""
    own = {
        entry.split()[0].lstrip("*"): entry for entry in re.findall(r"\S.*\n(?: .*\n)*", written)
    }
    described = [p for name, p in parameters.items() if name in own | help]
    entries = [own.get(p.name) or _entry(p, help[p.name]) for p in described]
    return "".join([before, PARAMETERS, *entries, "\n", *sections])


def _entry(parameter: inspect.Parameter, help: str) -> str:
    default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
    text = textwrap.fill(help, 92, initial_indent="    ", subsequent_indent="    ")
    return f"{parameter.name} : {parameter.annotation}{default}\n{text}\n"
