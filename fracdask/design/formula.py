"""Expand a formula into terms of covariates, as R does. Nothing in it is ever evaluated."""

from typing import TYPE_CHECKING, NamedTuple

from fracdask.design.expressions import Covariate, unreadable
from fracdask.errors import InputError

if TYPE_CHECKING:
    from fracdask.design.grammar import Node, Syntax

LONGEST_FORMULA = 100_000
MOST_TERMS = 10_000
MOST_NAMES = 200_000  # in all the terms that are built on the way

Term = frozenset[Covariate]
Terms = dict[Term, None]  # in order, and without repeats
ONE: Term = frozenset()


class Formula(NamedTuple):
    response: Covariate | None
    terms: list[tuple[Covariate, ...]]  # in R's order
    intercept: bool


def mentions(text: str) -> tuple[list[Covariate], bool]:
    """The covariates that a formula names, and whether it has a dot for all the others."""
    leaves = _syntax(text).leaves
    return [leaf for leaf in leaves if isinstance(leaf, Covariate)], "." in leaves


def parse(text: str, columns: list[str]) -> Formula:
    """`columns` are what a dot stands for, less those of the response."""
    response, right_side, _ = _syntax(text)
    taken = response.columns if response else []
    expansion = _Expansion([Covariate(name, name) for name in columns if name not in taken])
    terms = sorted(filter(None, expansion.terms(right_side)), key=len)
    if not terms:
        raise InputError(f"The formula {text!r} has no covariate.")
    ordered = [tuple(sorted(term, key=expansion.seen.__getitem__)) for term in terms]
    return Formula(response, ordered, expansion.intercept)


def _syntax(text: str) -> "Syntax":
    from fracdask.design.grammar import syntax_of  # formulaic is slow to import

    if not isinstance(text, str) or len(text) > LONGEST_FORMULA:
        raise InputError(
            f'The formula must be text of at most {LONGEST_FORMULA:,} characters, such as "~ '
            'age * sex".'
        )
    return syntax_of(text)


def _folded(term: Term) -> frozenset[str]:
    return frozenset(covariate.name.casefold() for covariate in term)


class _Expansion:
    """formulaic's own has no bound on its work, and gives %in% another meaning than R's."""

    def __init__(self, dot: list[Covariate]) -> None:
        self.dot = dot
        self.seen: dict[Covariate, int] = {}
        self.names = 0
        self.intercept = True

    def terms(self, node: "Node") -> Terms:
        if isinstance(node, list):
            terms: Terms = {}
            for symbol, operand in node:
                terms = self.applied(terms, symbol, operand)
            return terms
        if node in ("0", "1"):
            self.intercept = node == "1"
            return {ONE: None} if self.intercept else {}
        if isinstance(node, str) and node != ".":
            raise unreadable(node)
        covariates = [node] if isinstance(node, Covariate) else self.dot
        self.spend(len(covariates))
        for covariate in covariates:
            self.seen.setdefault(covariate, len(self.seen))
        return {frozenset([covariate]): None for covariate in covariates}

    def applied(self, terms: Terms, symbol: str, operand: "Node") -> Terms:
        if symbol == "^":
            return self.power(terms, operand)
        more = self.terms(operand)
        match symbol:
            case "+":
                terms |= more
            case "-":
                self.intercept = self.intercept and ONE not in more
                for term in more:
                    if term and term not in terms:  # a name's letter case may differ
                        self.spend(len(terms))
                        term = {_folded(own): own for own in terms}.get(_folded(term), term)
                    terms.pop(term, None)
            case ":":
                terms = self.crossed(terms, more)
            case "*":
                terms = terms | more | self.crossed(terms, more)
            case "/":
                terms |= self.crossed({ONE.union(*terms): None}, more)
            case "in":
                terms = self.crossed(terms, {ONE.union(*more): None})
            case _:
                raise unreadable(symbol)
        return terms

    def power(self, base: Terms, exponent: "Node") -> Terms:
        if not (isinstance(exponent, str) and exponent.isdecimal() and float(exponent)):
            raise InputError("In a formula, ^ needs a whole number above 0, as in (a + b + c)^2.")
        if len(base) == 1:  # R would silently give x for x^2
            raise InputError("In a formula, ^ crosses terms. For a power, write I(x^2).")
        terms = base
        for _ in range(int(min(float(exponent), len(base))) - 1):
            terms = terms | self.crossed(terms, base)
        return terms

    def crossed(self, first: Terms, second: Terms) -> Terms:
        self.spend(len(first) * sum(map(len, second)) + len(second) * sum(map(len, first)))
        terms = {one | other: None for one in first for other in second}
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"The formula expands to more than {MOST_TERMS:,} terms. Use fewer interactions."
            )
        return terms

    def spend(self, names: int) -> None:
        self.names += names
        if self.names > MOST_NAMES:
            raise InputError(
                f"The formula expands to more than {MOST_NAMES:,} names in all its terms. Use "
                "fewer interactions, or give the design as a matrix."
            )
