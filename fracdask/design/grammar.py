"""A formula's syntax tree, from formulaic's parser with R's operators."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from formulaic.errors import FormulaParsingError
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, OperatorResolver, Token

from fracdask.design.expressions import Covariate, read_call, unreadable
from fracdask.errors import InputError

PRECEDENCE = {"~": 0, "+": 1, "-": 1, "*": 2, "/": 2, "in": 3, ":": 4, "^": 5}
DEEPEST_NESTING = 20

# A covariate, a number or dot, or operators with their operands, to apply from left to right.
Node = Covariate | str | list[tuple[str, Any]]


class Syntax(NamedTuple):
    response: Covariate | None
    right_side: Node
    leaves: list[Node]


class _Operators(OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        forms = [(symbol, 2, "infix") for symbol in PRECEDENCE]
        forms += [(symbol, 1, "prefix") for symbol in "~+-"]
        return [
            Operator(sign, arity=n, precedence=PRECEDENCE[sign], associativity="left", fixity=place)
            for sign, n, place in forms
        ]

    def resolve(self, token: Token) -> Any:
        """Neighbouring signs, as in ~ -1, come as one token."""
        if token.token == "**":
            raise InputError("A formula writes ** as ^, as in (a + b + c)^2.")
        symbols = ["in"] if token.token == "in" else token.token
        return ((token, self.operator_table[symbol]) for symbol in symbols)


@lru_cache(maxsize=1)
def syntax_of(text: str) -> Syntax:
    try:
        tree = tokens_to_ast(_tokens(text), _Operators())
    except FormulaParsingError as error:
        raise InputError(
            f"The formula cannot be read. {str(error).splitlines()[0][:200]} Put names that have "
            "spaces in `backticks`."
        ) from None
    leaves: list[Node] = []
    response = None
    if isinstance(tree, ASTNode) and tree.operator.symbol == "~":
        *left, tree = tree.args
        response = _node(left[0], leaves) if left else None
    if tree is None or not isinstance(response, Covariate | None):
        raise unreadable(text)
    return Syntax(response, _node(tree, leaves), leaves)


def _tokens(text: str) -> Iterator[Token]:
    depth = 0
    for token in tokenize(text):
        if token.kind is Token.Kind.CONTEXT:
            if token.token not in "()":
                raise unreadable(token.token)
            depth += 1 if token.token == "(" else -1
        if depth > DEEPEST_NESTING:
            raise InputError(f"The formula nests brackets more than {DEEPEST_NESTING} deep.")
        yield token


def _node(tree: Any, leaves: list[Node]) -> Node:
    """A long sum is as deep as it is long, so its left side is followed by a loop."""
    if isinstance(tree, Token):
        leaves.append(_leaf(tree))
        return leaves[-1]
    steps = []
    while isinstance(tree, ASTNode):
        *left, right = tree.args
        steps.append((tree.operator.symbol, right))
        tree = left[0] if left else None
    if tree is not None:
        steps.append(("+", tree))
    return [(symbol, _node(operand, leaves)) for symbol, operand in reversed(steps)]


def _leaf(token: Token) -> Node:
    if token.kind is Token.Kind.PYTHON:
        return read_call(token.token)
    return Covariate(token.token, token.token) if token.kind is Token.Kind.NAME else token.token
