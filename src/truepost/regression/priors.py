"""From the names in the user's `priors` to the design's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from truepost.features import Features
from truepost.features.layout import lay_out, name_of
from truepost.wording import listed

type Priors = Mapping[str, Sequence[float] | str] | None

_MOST_LISTED = 100


class UnknownNames(ValueError):
    """The error for `keys` of a user's `priors` that are not among the `known` names."""

    def __init__(self, keys: tuple[Any, ...], known: tuple[str, ...]) -> None:
        super().__init__(keys, known)
        self.keys, self.known = keys, known

    def __str__(self) -> str:
        return (
            f"There is a prior for {', '.join(map(repr, self.keys))}, but the coefficients and "
            f"terms are {listed(self.known, _MOST_LISTED)}."
        )


def named_priors(features: Features, given: Any) -> dict[str, Any]:
    """Give the priors by the names of columns. A coefficient's own prior overrides its term's."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise ValueError('priors maps names to priors, as in {"x": (0, 2.5), "g": "flat"}.')
    terms = {
        ":".join(name_of(factor, quoted=False) for factor in term): k
        for k, term in enumerate(features.formula.terms)
        if term
    }
    spellings: dict[Any, str] = {_spelling(name): name for name in (*terms, *features.names)}
    spellings |= {name: name for name in (*terms, *features.names)}
    found = {key: spellings.get(key) or spellings.get(_spelling(key)) for key, _ in given.items()}
    if unknown := tuple(key for key, name in found.items() if name is None):
        raise UnknownNames(unknown, tuple(dict.fromkeys([*features.names, *terms])))
    chosen: dict[str, Any] = {}
    for key, value in given.items():
        if (name := str(found[key])) in chosen:
            raise ValueError(f"{name} has two priors: give one.")
        chosen[name] = value
    of_terms = {
        coefficient: chosen[name]
        for name in chosen.keys() - features.names
        for coefficient in _coefficients(features, terms[name])
    }
    own = {name: value for name, value in chosen.items() if name in features.names}
    return of_terms | own


def _spelling(name: object) -> tuple[str, ...]:
    """The name without spaces and backticks, and with a product's factors in any order."""
    return tuple(sorted(str(name).replace(" ", "").replace("`", "").split(":")))


def _coefficients(features: Features, term: int) -> tuple[str, ...]:
    """The columns that a term adds to those before it."""
    terms, states = features.formula.terms, features.states
    start, stop = (sum(b.width for b in lay_out(terms[:k], states)) for k in (term, term + 1))
    return features.names[start:stop]
