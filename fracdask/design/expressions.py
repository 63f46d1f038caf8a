"""A formula's covariates: columns, and arithmetic on them that is interpreted but never run."""

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array

TRANSFORMS: dict[str, Callable[..., Array]] = {
    "I": np.asarray,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "square": np.square,
    "years": np.asarray,  # a column of dates is read as years within it
}
AS_FACTOR = ("C", "factor", "as.factor")
# By the names of Python's syntax nodes, under which results store them.
ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "UAdd": np.positive,
    "USub": np.negative,
}
DEEPEST = 100
NAME = re.compile(r"`[^`]+`|(?<![\w.])(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*")

# A column's name, a number, or the operands followed by the name of their operation.
Expression = str | float | tuple[Any, ...]


class Covariate(NamedTuple):
    name: str
    argument: Expression
    transform: str = ""

    @property
    def columns(self) -> list[str]:
        return _columns_in(self.argument)

    def values(self, column: Callable[[str], Array]) -> Array:
        return _value((self.argument, self.transform or "I"), column)


def unreadable(text: str) -> InputError:
    return InputError(
        f"The formula cannot be read at {text[:60]!r}. It may have column names (in `backticks` if "
        f"they have spaces), + - * : / ^ %in% and brackets, {', '.join(AS_FACTOR)} of one column, "
        f"and these functions of arithmetic on columns: {', '.join(TRANSFORMS)}."
    )


def read_call(text: str) -> Covariate:
    """Such as C(batch) or log(`dose mg` + 1)."""
    names: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        """Python would misread dots and keywords."""
        names[alias := f"_{len(names)}"] = found[0].strip("`")
        return f" {alias} "

    try:
        source = NAME.sub(stand_in, text).replace("^", "**")
        tree = ast.parse(source.strip(), mode="eval").body
        match tree:
            case ast.Call(ast.Name(called), [ast.Name(column)], []) if names[called] in AS_FACTOR:
                argument: Expression = names[column]
            case ast.Call(ast.Name(called), [inner], []) if names[called] in TRANSFORMS:
                argument = _expression(inner, names, 0)
            case _:
                raise unreadable(text)
    except (SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError):
        raise unreadable(text) from None
    if not _columns_in(argument):
        raise unreadable(text)
    as_in_r = ast.unparse(tree).replace(" ** ", "^").replace(" / ", "/")
    return Covariate(re.sub(r"_\d+", lambda m: names[m[0]], as_in_r), argument, names[called])


def _expression(node: ast.expr, names: dict[str, str], depth: int) -> Expression:
    match node:
        case ast.Name(alias):
            return names[alias]
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Call(ast.Name(alias), [operand], []) if names[alias] in TRANSFORMS:
            operands, operation = [operand], names[alias]
        case ast.UnaryOp(sign, operand) if type(sign).__name__ in ARITHMETIC:
            operands, operation = [operand], type(sign).__name__
        case ast.BinOp(left, sign, right) if type(sign).__name__ in ARITHMETIC:
            operands, operation = [left, right], type(sign).__name__
        case _:
            raise SyntaxError
    if depth > DEEPEST:
        raise SyntaxError
    return (*(_expression(operand, names, depth + 1) for operand in operands), operation)


def _columns_in(expression: Expression) -> list[str]:
    if isinstance(expression, float):
        return []
    if isinstance(expression, str):
        return [expression]
    return [column for operand in expression[:-1] for column in _columns_in(operand)]


def _value(expression: Expression, column: Callable[[str], Array]) -> Any:
    if isinstance(expression, float):
        return expression
    if isinstance(expression, str):
        return column(expression)
    *operands, operation = expression
    return (TRANSFORMS | ARITHMETIC)[operation](*(_value(own, column) for own in operands))
