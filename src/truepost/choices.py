"""From a user's options, or a saved fit's, to the parts of a `Spec`, or to a clear error."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.spec import (
    LARGEST_VALUE,
    DefaultPrior,
    FlatPrior,
    GaussianPrior,
    GivenPrior,
    Grouping,
    IsotropicPrior,
    NamedPrior,
    storable,
)


def choose_noise_sd(sd: float | None, precision: float | None) -> float | None:
    """σ from either way to give it (β = 1/σ²), or None where it is to be learned."""
    _at_most_one(noise_sd=sd, noise_precision=precision)
    if precision is not None:
        return 1 / math.sqrt(_positive("noise precision", precision))
    return None if sd is None else _positive("noise sd", sd)


def choose_prior(
    size: int,
    sd: float | None = None,
    precision: float | None = None,
    mean: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    shrink: bool | None = None,
) -> DefaultPrior | GivenPrior:
    """The prior on `size` weights that the user's options describe."""
    if not isinstance(shrink, bool | np.bool_ | None):
        raise ValueError(f"shrink is True, False or None, not {shrink!r}.")
    _at_most_one(prior_sd=sd, prior_precision=precision, prior_covariance=covariance, shrink=shrink)
    if covariance is not None:
        return _gaussian_prior(size, np.zeros(size) if mean is None else mean, covariance)
    if mean is not None:
        raise ValueError("A prior_mean needs a prior_covariance to go with it.")
    if sd is not None:
        return IsotropicPrior(_positive("prior sd", sd) ** -2)
    if precision is None:
        return DefaultPrior(None if shrink is None else bool(shrink))
    if precision == 0:
        return FlatPrior()
    return IsotropicPrior(_positive("prior precision", precision))


def choose_named(features: Sequence[str], given: Mapping[str, Any]) -> tuple[NamedPrior, ...]:
    """From "flat" or (mean, sd), by the names of some `features`."""
    named = []
    for name, value in given.items():
        if name not in features:
            raise ValueError(f"There is a prior for {name!r}, which is not a coefficient.")
        match value.tolist() if isinstance(value, np.ndarray) else value:
            case "flat":
                named.append(NamedPrior(features.index(name)))
            case [Real() as mean, sd] if abs(float(mean)) <= LARGEST_VALUE:
                sd = _positive(f"sd of the prior for {name}", sd)
                named.append(NamedPrior(features.index(name), float(mean), sd))
            case _:
                raise ValueError(
                    f'The prior for {name} is "flat", or a finite mean and an sd such as (0, 2.5), '
                    f"not {value!r:.80}."
                )
    return tuple(sorted(named, key=lambda each: each.feature))


def choose_held(groupings: Sequence[Grouping], given: Any) -> dict[str, float]:
    """The sds and correlations that the user's `group_sds` holds, under their own names."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise ValueError('group_sds maps names to values, as in {"sd(1|g)": 2.5}.')
    terms = [(grouping, term) for grouping in groupings for term in grouping.terms]
    names = {name.replace(" ", ""): name for each, term in terms for name in each.scales(term)}
    correlations, held = {name for each, term in terms for name in each.correlations(term)}, {}
    for key, value in given.items():
        if (name := names.get(storable(str(key)).replace(" ", ""))) is None:
            known = ", ".join(names.values()) or "no group terms, such as (1 | g)"
            raise ValueError(f"group_sds names {key!r}, but the formula has {known}.")
        if name not in correlations:
            held[name] = 0.0 if value == 0 else _positive(f"value of {name}, unless 0,", value)
        elif isinstance(value, Real) and abs(float(value)) < 1:
            held[name] = float(value)
        else:
            raise ValueError(f"{name} must lie strictly between -1 and 1, not {value!r}.")
    for grouping in (replace(each, held=held) for each in groupings):
        for block in grouping.blocks:
            own, matrix = grouping.correlations(block), grouping.held_correlations(block)
            if matrix is None and held.keys() & own:
                raise ValueError(f"Hold all of {', '.join(own)}, or none of them.")
            if matrix is not None and np.linalg.eigvalsh(matrix)[0] <= 0:
                raise ValueError(f"No effects can have these values of {', '.join(own)}.")
    return held


def _gaussian_prior(size: int, mean: ArrayLike, covariance: ArrayLike) -> GaussianPrior:
    centre, matrix = np.array(mean, dtype=float), np.array(covariance, dtype=float)
    if centre.shape != (size,) or matrix.shape != (size, size):
        raise ValueError(
            f"The formula has {size} weights, so prior_mean must have shape ({size},) and "
            f"prior_covariance ({size}, {size}), not {centre.shape} and {matrix.shape}."
        )
    if not (np.isfinite(centre).all() and np.isfinite(matrix).all()):
        raise ValueError("The prior_mean and prior_covariance must be finite.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-9 * np.outer(sd, sd)).any():
        raise ValueError("The prior_covariance must be symmetric.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("The prior_covariance must be positive definite.") from None
    return GaussianPrior(centre, matrix)


def _at_most_one(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give either {given[0]} or {given[1]}, not both.")


def _positive(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"The {what} must be a positive, finite number, not {value!r}.")
    if not 1 / LARGEST_VALUE <= float(value) <= LARGEST_VALUE:
        raise ValueError(f"The {what} must lie between 1e-100 and 1e100, not {value!r}.")
    return float(value)
