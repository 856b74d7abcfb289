"""The algebra of terms, as in a*b = a + b + a:b (Wilkinson and Rogers, 1973).

From the loosest to the tightest, the operators are + and -, then *, / and %in%, then :, then ^.
A formula can neither blow up nor silently lose a part.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence

from truepost.features.limits import MAX_FACTORS, MAX_STEPS, require_width
from truepost.features.nodes import Node, Term

type Symbol = str | tuple[Node, ...]  # a sign, a number, or the factors that a name or . stands for
type _Terms = dict[frozenset[Node], Term]  # an ordered set, in which a:b and b:a are one term


def expand(symbols: Sequence[Symbol]) -> tuple[Term, ...]:
    """The terms of a right side whose symbols are in a legal order, the lowest order first."""
    return tuple(sorted(_Parser(["1", "+", *symbols]).sum().values(), key=len))


class _Parser:
    """By recursive descent: each method takes the symbols of what it is named for."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self._symbols, self._steps = deque(symbols), 0

    def sum(self) -> _Terms:
        terms = self._crossing()
        while sign := self._take("+", "-"):
            removes = sign == "-"
            while sign := self._take("+", "-"):
                removes ^= sign == "-"
            if self._take("0"):  # + 0 is - 1
                removes, right = not removes, _set_of([()])
            else:
                right = self._crossing()
            for key, term in right.items():
                if not removes:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and term:
                    raise ValueError(
                        f"In a formula - removes a term, but {_spelt(term)} is not among the "
                        "terms before it; for a difference, write I(a - b)."
                    )
            require_width(len(terms), "The formula")
        return terms

    def _crossing(self) -> _Terms:
        left = self._interaction()
        while sign := self._take("*", "/", "%in%"):
            right = self._interaction()
            _require_product(sign, left, right)
            if sign == "%in%":
                left, right = right, left
            if sign == "*":
                added = [*right.values(), *self._products(left, right).values()]
            else:  # Nesting multiplies by every factor on the left.
                self._spend(len(left) - 1)
                outer = _set_of([_product(*left.values())])
                added = self._products(outer, right).values()
            left = _set_of([*left.values(), *added])
        return left

    def _interaction(self) -> _Terms:
        left = self._power()
        while self._take(":"):
            right = self._power()
            _require_product(":", left, right)
            left = self._products(left, right)
        return left

    def _power(self) -> _Terms:
        terms = base = self._operand()
        if sign := self._take("^", "**"):
            order = str(self._symbols.popleft())
            _require_product(sign, base, base, order)
            if not order.isdecimal():
                raise ValueError(
                    "Outside I(), the n of (a + b)^n is the highest order of interaction, a whole "
                    "number from 1 up; for a power, write I((a + b)^n)."
                )
            for _ in range(int(min(float(order), len(base))) - 1):
                terms = self._products(terms, base)
        return terms

    def _operand(self) -> _Terms:
        symbol = self._symbols.popleft()
        if symbol == "(":
            terms = self.sum()
            self._take(")")
            return terms
        if isinstance(symbol, str):  # the intercept's 1
            return _set_of([()])
        self._spend(len(symbol) - 1)
        return _set_of((factor,) for factor in symbol)

    def _products(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        products: _Terms = {}
        for (first, a), (second, b) in itertools.product(left.items(), right.items()):
            if (key := first | second) not in products:
                if len(key) > MAX_FACTORS:
                    raise ValueError(
                        f"An interaction has more than the limit of {MAX_FACTORS} factors; "
                        "use fewer."
                    )
                products[key] = _product(a, b)
                require_width(len(products), "The formula")
        return products

    def _take(self, *signs: str) -> Symbol | None:
        return self._symbols.popleft() if self._symbols and self._symbols[0] in signs else None

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ValueError(
                f"Expanding the formula takes more than the limit of {MAX_STEPS:,} steps; "
                "use fewer interactions and repeated terms."
            )


def _set_of(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    require_width(len(found), "The formula")
    return found


def _product(*terms: Term) -> Term:
    return tuple(dict.fromkeys(factor for term in terms for factor in term))


def _require_product(sign: Symbol, left: _Terms, right: _Terms, power: str = "2") -> None:
    if not left or not right:
        raise ValueError(f"One side of {sign} in the formula has no terms; remove it.")
    if len(left) == 1 and left.keys() == right.keys():
        (base,) = map(_spelt, left.values())
        raise ValueError(
            f"Outside I(), {sign} crosses terms, and {base} crossed with itself is just "
            f"{base}; for a power, write I({base}^{power})."
        )


def _spelt(term: Term) -> str:
    return ":".join(factor.label for factor in term)
