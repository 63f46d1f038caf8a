"""Parse a formula into terms of named columns. Nothing in it is ever evaluated."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array

TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "square": np.square,
}
AS_FACTOR = ("C", "factor", "as.factor")
LONGEST_FORMULA, DEEPEST_NESTING, MOST_TERMS = 100_000, 20, 10_000
MOST_NAMES = 200_000  # in all the terms that are built on the way
OPENING_BRACKET = re.compile(r"\s*\(")
NAME = r"`[^`]+`|(?:[^\W\d]|\.(?=\w))[\w.]*"
TOKEN = re.compile(
    rf"\s*(?:(?P<call>{NAME})\(\s*(?P<argument>{NAME})\s*\)|(?P<name>{NAME})|(?P<sign>[-+*:()~.]|\d+))"
)


class Covariate(NamedTuple):
    column: str
    transform: str = ""

    @property
    def name(self) -> str:
        return f"{self.transform}({self.column})" if self.transform else self.column


Term = frozenset[Covariate]
ONE: Term = frozenset()


class Formula(NamedTuple):
    response: Covariate | None
    terms: list[tuple[Covariate, ...]]  # in R's order
    intercept: bool


def mentions(text: str) -> tuple[list[Covariate], bool]:
    """The covariates that a formula names, and whether it has a dot for all the others."""
    tokens = _tokens(text)
    return [token for token in tokens if isinstance(token, Covariate)], "." in tokens


def parse(text: str, columns: list[str]) -> Formula:
    """`columns` are what a dot stands for, less the response."""
    tokens, response = _tokens(text), None
    if "~" in tokens[:2]:
        if isinstance(tokens[0], Covariate):
            response = tokens[0]
        tokens = tokens[tokens.index("~") + 1 :]
    others = [Covariate(name) for name in columns if response is None or name != response.column]
    parser = _Parser(text, tokens, others)
    terms = parser.sum({ONE: None}, 0)
    if parser.tokens:
        raise parser.unexpected()
    for term in terms:
        for covariate in term if len(term) > 1 else ():
            if term - {covariate} not in terms:
                whole, lower = (
                    ":".join(c.name for c in parser.ordered(t)) for t in (term, term - {covariate})
                )
                raise InputError(
                    f"The formula has the interaction {whole} without its main effect "
                    f"{lower}. Add it, or use *."
                )
    ordered = [parser.ordered(term) for term in sorted(terms, key=len) if term]
    if not ordered:
        raise InputError(f"The formula {text!r} has no covariate.")
    return Formula(response, ordered, ONE in terms)


def _tokens(text: str) -> list[Covariate | str]:
    if not isinstance(text, str) or len(text) > LONGEST_FORMULA:
        raise InputError(
            f'The formula must be text of at most {LONGEST_FORMULA:,} characters, such as "~ '
            'age * sex".'
        )
    tokens: list[Covariate | str] = []
    position, end = 0, len(text.rstrip())
    while position < end:
        found = TOKEN.match(text, position)
        called = found and found["name"] and OPENING_BRACKET.match(text, found.end())
        if found is None or called or found["call"] not in (None, *TRANSFORMS, *AS_FACTOR):
            raise InputError(
                f"The formula cannot be read at {text[position : position + 30].strip()!r}. It may "
                "have column names (in `backticks` if they have spaces), + - * : and brackets, and "
                f"these functions of one column: {', '.join([*TRANSFORMS, *AS_FACTOR])}."
            )
        tokens.append(
            found["sign"]
            or Covariate((found["argument"] or found["name"]).strip("`"), found["call"] or "")
        )
        position = found.end()
    return tokens


class _Parser:
    """Terms are the keys of a dict, which keeps them in order and without repeats."""

    def __init__(self, text: str, tokens: list[Covariate | str], others: list[Covariate]) -> None:
        self.text, self.tokens, self.others = text, tokens[::-1], others
        self.seen: dict[Covariate, int] = {}
        self.names = 0

    def spend(self, names: int) -> None:
        self.names += names
        if self.names > MOST_NAMES:
            raise InputError(
                f"The formula expands to more than {MOST_NAMES:,} names in all its terms. Use "
                "fewer interactions, or give the design as a matrix."
            )

    def crossed(self, first: dict[Term, None], second: dict[Term, None]) -> dict[Term, None]:
        if len(first) * len(second) > MOST_TERMS:
            raise InputError(
                f"The formula expands to more than {MOST_TERMS:,} terms. Use fewer interactions."
            )
        self.spend(len(first) * sum(map(len, second)) + len(second) * sum(map(len, first)))
        return {one | other: None for one in first for other in second}

    def ordered(self, term: Term) -> tuple[Covariate, ...]:
        return tuple(sorted(term, key=self.seen.__getitem__))

    def unexpected(self) -> InputError:
        token = self.tokens[-1] if self.tokens else None
        where = (
            "its end" if token is None else repr(token if isinstance(token, str) else token.name)
        )
        return InputError(
            f"The formula cannot be read at {where}. Put names that have spaces in `backticks`."
        )

    def take(self, *signs: str) -> str | None:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in signs else None

    def sum(self, terms: dict[Term, None], depth: int) -> dict[Term, None]:
        sign = self.take("-") or "+"
        while sign:
            more = {ONE: None} if (zero := self.take("0")) else self.product(depth)
            if sign == "+" and not zero:
                terms |= more
            else:
                for term in more:
                    terms.pop(term, None)
            sign = self.take("+", "-") or ""
        return terms

    def product(self, depth: int) -> dict[Term, None]:
        terms = self.interaction(depth)
        while self.take("*"):
            more = self.interaction(depth)
            terms = terms | more | self.crossed(terms, more)
        return terms

    def interaction(self, depth: int) -> dict[Term, None]:
        terms = self.atom(depth)
        while self.take(":"):
            terms = self.crossed(terms, self.atom(depth))
        return terms

    def atom(self, depth: int) -> dict[Term, None]:
        if self.take("("):
            if depth >= DEEPEST_NESTING:
                raise InputError(f"The formula nests brackets more than {DEEPEST_NESTING} deep.")
            terms = self.sum({}, depth + 1)
            if not self.take(")"):
                raise self.unexpected()
            return terms
        if self.take("1"):
            return {ONE: None}
        if self.take("."):
            covariates = self.others
        elif self.tokens and isinstance(token := self.tokens[-1], Covariate):
            covariates = [token]
            self.tokens.pop()
        else:
            raise self.unexpected()
        self.spend(len(covariates))
        for covariate in covariates:
            self.seen.setdefault(covariate, len(self.seen))
        return {frozenset([covariate]): None for covariate in covariates}
