"""The right side of a formula, and the algebra of its terms (Wilkinson and Rogers, 1973).

The tokens are cut at the loosest operators, and each piece is cut at the next loosest: first + and
-, then *, / and %in%, then :, then ^. A formula can neither blow up nor silently lose a part.
"""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from truepost.features.formula.factors import FactorReader, unreadable
from truepost.features.formula.tokens import BARS, NUMBER, Tokens, flat, is_name, split
from truepost.features.limits import MAX_FACTORS, MAX_STEPS, require_width
from truepost.features.nodes import GroupTerm, Node, SeriesTerm, Term, columns_of, label_of

type _Terms = dict[frozenset[Node], Term]  # an ordered set, in which a:b and b:a are one term
type _Summands = list[tuple[str, Tokens]]  # each with its sign


class RightSide:
    """The `terms`, `groups`, `series` and `offsets` that these tokens stand for.

    `mentioned` holds every factor in order of appearance, even one that is removed again.
    """

    def __init__(self, tokens: Tokens, reader: FactorReader, responses: Iterable[Node]) -> None:
        self._reader, self._steps = reader, 0
        self.series: SeriesTerm | None = None
        self.offsets: list[Node] = []
        self.mentioned: dict[Node, None] = {}
        ordinary, groups = [], []
        for sign, summand in _summands(tokens):
            match sign, summand:
                case "+", [["(", *inside, ")"]] if split(inside, BARS)[1:]:
                    groups += self._groupings(inside)
                case "+", ["offset", ["(", *_]]:
                    self.offsets.append(reader.offset(summand))
                case "+", ["ar", ["(", *inside, ")"]] if not self.series:
                    self.series = self._series(inside)
                case _:
                    ordinary.append((sign, summand))
        # A dot stands for the columns that are not responses, offsets or ids.
        taken = {*columns_of([*responses, *self.offsets]), *(self.series.by if self.series else ())}
        taken.update(*(by for _, by, _ in groups))
        self._dot = [column for column in reader.columns.values() if column.name not in taken]
        self.terms = self._terms(ordinary)
        self.groups = [GroupTerm(self._terms(effects), *rest) for effects, *rest in groups]

    def _groupings(self, tokens: Tokens) -> list[tuple[_Summands, tuple[str, ...], bool]]:
        """Give a group term's effects, ids and whether they correlate. a/b stands for a and a:b."""
        (_, effects), (bar, ids), *others = split(tokens, BARS)
        if others or not (columns := columns_of(self._columns(ids, (":", "/")))):
            raise ValueError(
                f"In ({' '.join(flat(tokens))}), one bar must be followed by a column of ids, or "
                "by several joined with : or /, none repeated. Ids need no C(), and crossed "
                "factors are written (1 | a) + (1 | b)."
            )
        ends = [k + 1 for k, sign in enumerate([*ids[1::2], "/"]) if sign == "/"]
        return [(_summands(effects), columns[:end], bar == "|") for end in ends]

    def _series(self, tokens: Tokens) -> SeriesTerm:
        """Read the arguments of ar: a column of times, and perhaps by= and a positive step=."""
        arguments = [flat(argument) for _, argument in split(tokens, [","]) if argument]
        given = {each[0]: each[2:] for each in arguments if each[1:2] == ["="]}
        times = [name for each in arguments if len(each) == 1 for name in self._columns(each, ())]
        by = self._columns(given.get("by", []), [":"])
        step = float(text) if NUMBER.fullmatch(text := " ".join(given.get("step", []))) else None
        is_all_read = len(times) == 1 and len(arguments) == 1 + bool(by) + bool(step)
        if not is_all_read or times[0] in by or step == math.inf:
            raise unreadable(f"ar({''.join(flat(tokens))})")
        return SeriesTerm(times[0], columns_of(by), step)

    def _columns(self, tokens: Tokens, signs: Sequence[str]) -> list[Any]:
        """Read different columns with one of these `signs` between each two, or else give none."""
        names = [flat(piece) for _, piece in split(tokens, signs)]
        if not all(len(name) == 1 and is_name(name[0]) for name in names):
            return []
        columns = list(map(self._reader.factor, names))
        return columns if len(set(columns)) == len(columns) else []

    def _terms(self, summands: _Summands) -> tuple[Term, ...]:
        """Expand a whole sum, which starts from the intercept, and put it in design order."""
        return tuple(sorted(self._sum(summands, outermost=True).values(), key=len))

    def _sum(self, summands: _Summands, *, outermost: bool) -> _Terms:
        if any(split(summand, BARS)[1:] for _, summand in summands):
            raise ValueError(
                "A group term stands in its own brackets and is added to the other terms, as in "
                "y ~ x + (1 + x | g)."
            )
        terms = _set_of([()] if outermost else [])
        for sign, summand in summands:
            if outermost and summand in (["0"], ["1"]):  # + 0 is the same as - 1.
                adds, found = (sign == "+") == (summand == ["1"]), _set_of([()])
            else:
                adds, found = sign == "+", self._product(summand)
            for key, term in found.items():
                if adds:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and term:
                    raise ValueError(
                        f"In a formula - removes a term, but {label_of(term)} is not among the "
                        "terms before it; for a difference, write I(a - b)."
                    )
            require_width(len(terms), "The formula")
        return terms

    def _product(self, tokens: Tokens) -> _Terms:
        """Expand a summand, which holds no + or - outside brackets."""
        for signs in (["*", "/", "%in%"], [":"]):
            (_, first), *others = split(tokens, signs)
            if others:
                terms = self._product(first)
                for sign, operand in others:
                    terms = self._crossed(terms, sign, self._product(operand))
                return terms
        (_, base), *powers = split(tokens, ("^", "**"))
        terms = operand = self._operand(base)
        for order in (" ".join(flat(each)) for _, each in powers):
            if powers[1:] or len(operand) < 2 or not re.fullmatch(r"0*[1-9]\d*", order):
                power = f"{''.join(flat(base))}^{order or 'n'}"
                raise ValueError(
                    "Outside I(), the n of (a + b)^n is the highest order of interaction, a whole "
                    f"number from 1 up; for a power, write I({power[:80]})."
                )
            for _ in range(int(min(float(order), len(operand))) - 1):
                terms = self._interactions(terms, operand)
        return terms

    def _operand(self, tokens: Tokens) -> _Terms:
        """Expand a sum in brackets, a dot or a factor."""
        match tokens:
            case [["(", *inside, ")"]]:
                return self._sum(_summands(inside), outermost=False)
        if not (factors := self._dot if tokens == ["."] else [self._reader.factor(tokens)]):
            raise ValueError("The table has no column but the response for . to stand for.")
        self._spend(len(factors) - 1)
        self.mentioned |= dict.fromkeys(factors)
        return _set_of((factor,) for factor in factors)

    def _crossed(self, left: _Terms, sign: str, right: _Terms) -> _Terms:
        """Apply one of the operators :, *, / and %in%."""
        if not left or not right:
            raise ValueError(f"One side of {sign} in the formula has no terms; remove it.")
        if len(left) == 1 and left.keys() == right.keys():
            (label,) = map(label_of, left.values())
            raise ValueError(
                f"Outside I(), {sign} crosses terms, and {label} crossed with itself is just "
                f"{label}; for a power, write I({label}^2)."
            )
        if sign == ":":
            return self._interactions(left, right)
        if sign == "*":
            products = self._interactions(left, right)
            return _set_of([*left.values(), *right.values(), *products.values()])
        outer, inner = (left, right) if sign == "/" else (right, left)
        self._spend(len(outer) - 1)
        every_factor = _set_of([_joined(*outer.values())])
        return _set_of([*outer.values(), *self._interactions(every_factor, inner).values()])

    def _interactions(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        products: _Terms = {}
        for first, second in itertools.product(left, right):
            if len(key := first | second) > MAX_FACTORS:
                raise ValueError(f"An interaction passes the limit of {MAX_FACTORS} factors.")
            if key not in products:
                products[key] = _joined(left[first], right[second])
                require_width(len(products), "The formula")
        return products

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ValueError(
                f"Expanding the formula takes more than the limit of {MAX_STEPS:,} steps; "
                "use fewer interactions and repeated terms."
            )


def _summands(tokens: Tokens) -> _Summands:
    """Cut a sum at its signs. A sign may come first, or follow a +, as in `x + -1`."""
    *pieces, last = split(["+", *tokens], ("+", "-"))
    return [*((sign, piece) for sign, piece in pieces if piece or sign == "-"), last]


def _set_of(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    require_width(len(found), "The formula")
    return found


def _joined(*terms: Term) -> Term:
    return tuple(dict.fromkeys(factor for term in terms for factor in term))
