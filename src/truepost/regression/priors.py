"""From the names in the user's `priors` to the design's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from truepost.features import Features
from truepost.features.layout import name_of
from truepost.wording import listed

type Priors = Mapping[str, Sequence[float] | str] | None


class UnknownNames(ValueError):
    """The error for `keys` of a user's `priors` that are not among the `known` names."""

    def __init__(self, keys: tuple[Any, ...], known: tuple[str, ...]) -> None:
        self.keys, self.known = keys, known

    def __str__(self) -> str:
        keys, known = ", ".join(map(repr, self.keys)), listed(self.known, most=100)
        return f"There is a prior for {keys}, but the coefficients and terms are {known}."


def named_priors(features: Features, given: Any) -> dict[str, Any]:
    """Give the priors by the names of columns. A coefficient's own prior overrides its term's."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise ValueError('priors maps names to priors, as in {"x": (0, 2.5), "g": "flat"}.')
    own, terms = features.names, {}  # Each term has the names of the columns that it adds.
    for term in filter(None, features.formula.terms):
        columns = [own[j] for block in features.blocks if block.term == term for j in block.columns]
        terms[":".join(name_of(each, quoted=False) for each in term)] = columns
    spellings: dict[Any, str] = {_spelling(name): name for name in (*terms, *own)}
    spellings |= {name: name for name in (*terms, *own)}
    found = {key: spellings.get(key) or spellings.get(_spelling(key)) for key, _ in given.items()}
    if unknown := tuple(key for key, name in found.items() if name is None):
        raise UnknownNames(unknown, tuple(dict.fromkeys([*own, *terms])))
    of_terms, chosen = {}, {}
    for key, value in given.items():
        if (name := str(found[key])) in chosen:
            raise ValueError(f"{name} has two priors: give one.")
        chosen[name] = value
        of_terms |= {} if name in own else dict.fromkeys(terms[name], value)
    return of_terms | {name: value for name, value in chosen.items() if name in own}


def _spelling(name: object) -> tuple[str, ...]:
    """Give the name without spaces and backticks, and with a product's factors in any order."""
    return tuple(sorted(str(name).replace(" ", "").replace("`", "").split(":")))
