"""The algebra of terms, as in a*b = a + b + a:b (Wilkinson and Rogers, 1973).

From the loosest to the tightest, the operators are + and -, then *, / and %in%, then :, then ^.
A formula can neither blow up nor silently lose a part.
"""

import itertools
from collections import deque
from collections.abc import Collection, Iterable, Sequence

from truepost.features.formula.factors import column_node, not_allowed, parse_factor, parse_offset
from truepost.features.formula.groups import GroupTerm, groupings
from truepost.features.formula.series import USAGE, SeriesTerm, is_series, parse_series
from truepost.features.formula.tokens import BACKTICK_HINT, BARS, NESTING, Token
from truepost.features.limits import MAX_FACTORS, MAX_STEPS, require_width
from truepost.features.nodes import Node, Term, label_of

type _Terms = dict[frozenset[Node], Term]  # an ordered set, in which a:b and b:a are one term

_POWERS = ("^", "**")
_SUMS = ("+", "-")
_OPERATORS = (*_SUMS, *_POWERS, *BARS, "*", ":", "/", "%in%")


def require_order(tokens: Sequence[Token]) -> None:
    """Check that terms and operators take turns on one side, whose factors are already joined."""
    for before, token in zip(["~", *(each.text for each in tokens)], tokens, strict=False):
        text, awaits_term = token.text, before in ("~", "(", *_OPERATORS)
        if token.kind == "sign" and text not in (*_OPERATORS, "(", ")", "."):
            raise ValueError(
                f"{text!r} cannot stand between terms; put arithmetic and comparisons inside I(), "
                f"and {BACKTICK_HINT}."
            )
        if before in _POWERS and token.kind != "number":
            raise ValueError(f"Outside I(), {before} crosses terms; for a power, write I(x^2).")
        if text in (*_OPERATORS, ")"):
            if awaits_term and not (text in _SUMS and before in ("~", "(", "+")):
                raise ValueError(f"The formula lacks a term between {before!r} and {text!r}.")
        elif not awaits_term:
            if text == ".":
                raise not_allowed("An attribute")
            raise ValueError(
                f"The formula lacks an operator between {before!r} and {text!r}; "
                f"add one, or {BACKTICK_HINT}."
            )
    if tokens[-1].text in _OPERATORS:
        raise ValueError(f"The formula lacks a term after {tokens[-1].text!r}.")


class RightSide:
    """Expands the right side of a formula by recursive descent, from tokens in a legal order.

    A dot stands for the columns `others`. Each private method takes the tokens of what it is named
    for. `mentioned` holds every factor outside the group terms, in order of appearance, and `read`
    holds every column that is named anywhere.
    """

    def __init__(
        self, tokens: Iterable[Token], available: Collection[str], others: Sequence[str]
    ) -> None:
        self._tokens, self._steps = deque([Token("sign", "+"), *tokens]), 0
        self._available, self._others = available, others
        self.mentioned: dict[Node, None] = {}
        self.groups: list[GroupTerm] = []
        self.series: SeriesTerm | None = None
        self.offsets: list[Node] = []
        self.read: set[str] = set()
        terms = self._sum(_set_of([()]), outermost=True)
        self.terms = tuple(sorted(terms.values(), key=len))

    def _sum(self, terms: _Terms, *, outermost: bool) -> _Terms:
        while sign := self._take(*_SUMS):
            while sign == "+" and (following := self._take(*_SUMS)):
                sign = following
            removes = sign == "-"
            others = self._group_term, self._series_term, self._offset
            if outermost and not removes and any(take() for take in others):
                continue
            if outermost and self._ends_at(1) and (number := self._take("0", "1")):
                removes, right = removes != (number == "0"), _set_of([()])  # + 0 is - 1
            else:
                right = self._crossing()
            for key, term in right.items():
                if not removes:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and term:
                    raise ValueError(
                        f"In a formula - removes a term, but {label_of(term)} is not among the "
                        "terms before it; for a difference, write I(a - b)."
                    )
            require_width(len(terms), "The formula")
        if self._take(*BARS):
            raise ValueError(
                "A group term stands in its own brackets and is added to the other terms, as in "
                "y ~ x + (1 + x | g)."
            )
        return terms

    def _group_term(self) -> bool:
        """Take a group term if one comes next, and say whether it did."""
        depths = itertools.accumulate(NESTING.get(token.text, 0) for token in self._tokens)
        inside = list(itertools.takewhile(bool, depths))
        bars = [i for i, d in enumerate(inside) if d == 1 and self._tokens[i].text in BARS]
        if not bars or not self._ends_at(len(inside) + 1):
            return False
        tokens, bar = [self._tokens.popleft() for _ in range(len(inside) + 1)], bars[0]
        written = f"({' '.join(token.text for token in tokens[1:-1])})"
        effects = RightSide(tokens[1:bar], self._available, self._others)
        if effects.groups or effects.series or effects.offsets or len(bars) > 1:
            raise ValueError("A group term has effects, one bar and then ids, as in (1 + x | g).")
        if not effects.terms:
            raise ValueError(f"{written} gives its groups no effect; remove it, or add one.")
        for by in groupings(tokens[bar + 1 : -1], self._available, written):
            self.groups.append(GroupTerm(effects.terms, by, tokens[bar].text == "|"))
            self.read |= {*by, *effects.read}
        return True

    def _series_term(self) -> bool:
        """Take the formula's one ar term if it comes next, and say whether it did."""
        if self.series or not (is_series(self._tokens[0]) and self._ends_at(1)):
            return False
        self.series = parse_series(self._tokens.popleft(), self._available)
        self.read |= {self.series.time.name, *self.series.by}
        return True

    def _offset(self) -> bool:
        """Take an offset if one comes next, and say whether it did."""
        call = self._tokens[0].inside
        if [each.text for each in call[:2]] != ["offset", "("] or not self._ends_at(1):
            return False
        self._tokens.popleft()
        self.offsets.append(parse_offset(call, self._available))
        self.read.update(self.offsets[-1].columns)
        return True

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
        if sign := self._take(*_POWERS):
            order = self._tokens.popleft().text
            if not float(order) or self._take(*_POWERS):
                raise _misplaced(order)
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
        token = self._tokens.popleft()
        if token.text == "(":
            terms = self._sum(self._crossing(), outermost=False)
            self._take(")")
            return terms
        if token.kind == "number":
            if self._tokens and self._tokens[0].text in BARS:
                return _set_of([()])  # The misplaced bar is the better thing to report.
            raise _misplaced(token.text)
        if token.text in _SUMS:  # Only the effects of a group term may start with one.
            raise ValueError(f"The formula lacks a term between '(' and {token.text!r}.")
        if is_series(token):
            raise ValueError(USAGE)
        if token.inside:
            factors = [parse_factor(token.inside, self._available)]
        elif not (factors := list(map(column_node, self._others))):
            raise ValueError("The table has no column but the response for . to stand for.")
        self._spend(len(factors) - 1)
        self.mentioned |= dict.fromkeys(factors)
        self.read.update(name for factor in factors for name in factor.columns)
        require_width(len(self.mentioned), "The formula")
        return _set_of((factor,) for factor in factors)

    def _products(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        products: _Terms = {}
        for (first, a), (second, b) in itertools.product(left.items(), right.items()):
            if len(key := first | second) > MAX_FACTORS:
                raise ValueError(
                    f"An interaction has more than the limit of {MAX_FACTORS} factors; use fewer."
                )
            if key not in products:
                products[key] = _product(a, b)
                require_width(len(products), "The formula")
        return products

    def _take(self, *texts: str) -> str | None:
        is_next = self._tokens and self._tokens[0].text in texts
        return self._tokens.popleft().text if is_next else None

    def _ends_at(self, position: int) -> bool:
        """Say whether the summand that comes next has just this many tokens."""
        return position == len(self._tokens) or self._tokens[position].text in _SUMS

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


def _require_product(sign: str, left: _Terms, right: _Terms, power: str = "2") -> None:
    if not left or not right:
        raise ValueError(f"One side of {sign} in the formula has no terms; remove it.")
    if len(left) == 1 and left.keys() == right.keys():
        (base,) = map(label_of, left.values())
        raise ValueError(
            f"Outside I(), {sign} crosses terms, and {base} crossed with itself is just "
            f"{base}; for a power, write I({base}^{power})."
        )


def _misplaced(number: str) -> ValueError:
    return ValueError(
        f"The number {number} cannot stand there, since only + 1, + 0 and - 1 outside brackets "
        "switch the intercept; put arithmetic inside I(), as in I(2 * x), and a column named by a "
        "number in backticks."
    )
