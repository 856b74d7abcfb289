"""The algebra of terms, as in a*b = a + b + a:b. formulaic does it, on placeholder names.

Its operators are wrapped so that a formula can neither blow up nor silently lose a part.
"""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from truepost.features.limits import MAX_FACTORS, MAX_STEPS, require_width

# Carrying a term through a sum costs this little beside building one.
_CARRIED_PER_STEP = 40


def expand(skeleton: str, labels: Mapping[str, str], dot: list[str]) -> list[tuple[str, ...]]:
    """The terms of a right-hand side, lowest order first. The intercept is the empty term.

    `labels` gives each placeholder's spelling for messages; `dot` lists those that `.` means.
    """
    operators = _GuardedOperators(labels)
    operators.spend(skeleton.split().count(".") * len(dot))
    parser = DefaultFormulaParser(operator_resolver=operators)
    try:
        parsed: Any = parser.get_terms(skeleton, context={"__formulaic_variables_available__": dot})
    except FormulaicError:
        raise ValueError(
            "Cannot read the right side of the formula; join its terms with +, -, *, : or /."
        ) from None
    terms: dict[frozenset[str], tuple[str, ...]] = {}
    for term in parsed.root:
        factors = tuple(factor.expr for factor in term.factors if factor.expr != "1")
        terms.setdefault(frozenset(factors), factors)
    return sorted(terms.values(), key=len)


class _GuardedOperators(DefaultOperatorResolver):
    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__()
        self._labels = labels
        self._steps = 0

    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if operator.arity == 2:
                operator._to_terms = partial(self._apply, operator.symbol, operator._to_terms)
        return operators

    def _apply(
        self, symbol: str, original: Callable[..., Any] | None, left: Any, right: Any
    ) -> Any:
        assert original is not None
        if symbol == "-":
            self._require_present(left, right)
        if symbol in ("+", "-"):
            self.spend((len(left) + len(right)) // _CARRIED_PER_STEP)
            terms = original(left, right)
        else:
            self._require_product(symbol, left, right)
            terms = self._power(left, right) if symbol in ("^", "**") else original(left, right)
            if any(len(term.factors) > MAX_FACTORS for term in terms):
                raise ValueError(
                    f"An interaction has more than the limit of {MAX_FACTORS} factors; use fewer."
                )
        require_width(len(terms), "The formula")
        return terms

    def _require_present(self, terms: Any, removed: Any) -> None:
        for term in removed:
            if term.degree and term not in terms:
                raise ValueError(
                    f"In a formula - removes a term, but {self._spell(term)} is not among the "
                    "terms before it; for a difference, write I(a - b)."
                )

    def _require_product(self, symbol: str, left: Any, right: Any) -> None:
        if not left or not right:
            raise ValueError(f"One side of {symbol} in the formula has no terms; remove it.")
        if len(left) == 1 and (symbol in ("^", "**") or left == right):
            base = self._spell(next(iter(left)))
            power = next(iter(right)) if symbol in ("^", "**") else 2
            raise ValueError(
                f"Outside I(), {symbol} crosses terms, and {base} crossed with itself is just "
                f"{base}; for a power, write I({base}^{power})."
            )
        self.spend(len(left) * len(right))

    def _power(self, base: Any, exponent: Any) -> Any:
        """One multiplication at a time: formulaic's own power lists all len(base)ⁿ products."""
        text = str(next(iter(exponent)))
        if not text.isdecimal() or float(text) < 1:
            raise ValueError(
                "Outside I(), the n of (a + b)^n is the highest order of interaction, a whole "
                "number from 1 up; for a power, write I((a + b)^n)."
            )
        terms = base
        for _ in range(int(min(float(text), len(base))) - 1):
            self.spend(len(terms) * len(base))
            terms = OrderedSet(a * b for a, b in itertools.product(terms, base))
            require_width(len(terms), "The formula")
        return terms

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ValueError(
                f"Expanding the formula takes more than the limit of {MAX_STEPS:,} steps; "
                "use fewer interactions and repeated terms."
            )

    def _spell(self, term: Any) -> str:
        return ":".join(self._labels.get(factor.expr, factor.expr) for factor in term.factors)
