"""From a user's options to the parts of a model, or to a clear error."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.features import Features
from truepost.model.correlation import Autoregression
from truepost.model.default import Intercept, Ordinary
from truepost.model.given import AnyGaussian, ByName, Flat, Isotropic
from truepost.model.group_effects import GroupEffects
from truepost.model.smooth import Smooth
from truepost.model.units import Columns
from truepost.model.whole import AnyFamily, AnyPrior
from truepost.spec import LARGEST_VALUE, Grouping, SeriesRows, storable

FAMILIES: dict[str, type[AnyFamily]] = {each.name: each for each in get_args(AnyFamily.__value__)}
# What other programs call them, in lower case and without punctuation.
_OTHER_NAMES = {
    "normal": "gaussian",
    **dict.fromkeys(("logistic", "logit", "binary"), "bernoulli"),
    **dict.fromkeys(("negbinomial", "negbin", "nbinom", "nb"), "negativebinomial"),
    **dict.fromkeys(("student", "studentt", "robust"), "t"),
}


def choose_family(name: Any, shape: float | None, given: Mapping[str, Any]) -> AnyFamily:
    """Make the family of this name, and refuse those of the `given` options that it cannot take."""
    if not isinstance(name, str) or name not in FAMILIES:
        plain = "".join(filter(str.isalpha, str(name).lower()))
        meant = _OTHER_NAMES.get(plain, plain)
        advice = f'write family="{meant}"' if meant in FAMILIES else f"use {', '.join(FAMILIES)}"
        raise ValueError(f"There is no family {name!r:.80}: {advice}.")
    family = FAMILIES[name](None if shape is None else _positive("family_shape", shape))
    if shape is not None and not family.has_shape:
        raise ValueError(f"family_shape is for t and negativebinomial: {name} has no shape.")
    options = {option for option, value in given.items() if value is not None}
    if ("trials" in options) != (name == "binomial"):
        raise ValueError(
            'family="binomial" goes with trials, the column of each row\'s number of trials. For '
            'one trial a row, use family="bernoulli".'
        )
    if "ar" in options and not family.is_conjugate:
        raise ValueError(
            f"ar correlates Gaussian noise, which a {name} fit does not have. A smooth of time or "
            "a group term can carry what neighbouring rows share."
        )
    for option in sorted(options - {"trials"}) if not family.has_scale else ():
        raise ValueError(
            f"A {name} fit takes no {option}, since its mean sets its variance and it has no "
            "scale. Give an exposure as offset(log(exposure)), and a number of trials as trials."
        )
    return family


def choose_noise_sd(sd: float | None, precision: float | None) -> float | None:
    """Give σ from its sd or its precision β = 1/σ², or None where it is to be learned."""
    _at_most_one(noise_sd=sd, noise_precision=precision)
    if precision is not None:
        return 1 / math.sqrt(_positive("noise precision", precision))
    return None if sd is None else _positive("noise sd", sd)


def choose_noise_corr(held: object) -> float | None:
    """Give the ρ that is held, or None to learn it."""
    if held is None:
        return None
    if isinstance(held, bool) or not (isinstance(held, Real) and abs(float(held)) < 1):
        raise ValueError(f"noise_corr must lie strictly between -1 and 1, not {held!r}.")
    return float(held)


def choose_correlation(
    features: Features, series: SeriesRows | None, held: float | None
) -> Autoregression | None:
    """The correlation that the formula's ar term asks for, or None for independent rows."""
    if (term := features.formula.series) is None or series is None:
        if held is not None:
            raise ValueError("noise_corr is the ρ of an ar term: add ar(time) to the formula.")
        return None
    if held == 0:
        return None
    name = term.time.name
    found = Autoregression.placed(series, name, name in features.dates, term.step, held)
    if found.may_be_negative and not found.is_whole:
        raise ValueError(
            f"Some gaps in {name} are fractions of the step, {found.step_in_words}, and "
            "a negative noise_corr has no such powers: hold it above 0, or give ar a step=."
        )
    return found


def choose_precision(sd: float | None, precision: float | None, **others: Any) -> float | None:
    """Give α from a prior's sd 1/√α or its precision: 0 if it is flat, and None if not given.

    The `others` are the options that set the same prior in another way, and so exclude these.
    """
    _at_most_one(prior_sd=sd, prior_precision=precision, **others)
    if sd is not None:
        return _positive("prior sd", sd) ** -2
    if precision is None:
        return None
    return 0.0 if precision == 0 else _positive("prior precision", precision)


def choose_priors(
    features: Columns,
    *,
    precision: float | None = None,
    mean: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    shrink: bool | None = None,
    named: Mapping[str, Any] | None = None,
    smooths: Mapping[str, range] | None = None,
) -> tuple[AnyPrior, ...]:
    """The priors on the weights. The first is the one that all the weights have without a name.

    `precision` comes from `choose_precision`. `named` holds "flat" or (mean, sd), by the names of
    columns. `smooths` holds the columns of each term that gets an sd of its own, unless the prior
    that was given covers it.
    """
    if not isinstance(shrink, bool | np.bool_ | None):
        raise ValueError(f"shrink is True, False or None, not {shrink!r}.")
    if mean is not None and covariance is None:
        raise ValueError("A prior_mean needs a prior_covariance to go with it.")
    flat, normal = _flat_and_normal(features, named or {})
    taken = {*flat, *normal}
    free = [j for j in range(len(features.names)) if j not in taken]
    priors: list[AnyPrior] = []
    if covariance is not None:
        centre, matrix = _gaussian(features, mean, covariance)
        priors = [AnyGaussian(tuple(free), centre[free], matrix[np.ix_(free, free)])]
    elif precision:
        priors = [Isotropic(tuple(free), precision)]
    else:
        # A flat prior covers an rbf term, as least squares does. A gp term is nothing without one.
        smooths = {
            k: v for k, v in (smooths or {}).items() if precision is None or v in features.kernels
        }
        curved = {j for columns in smooths.values() for j in columns}
        ordinary = tuple(
            j for j in range(features.has_intercept, len(features.names)) if j not in curved
        )
        if precision is None:
            shrink = None if shrink is None else bool(shrink)
            priors = [Ordinary(tuple(j for j in ordinary if j in free), ordinary, shrink)]
            priors += [Intercept((0,), not shrink)] * (features.has_intercept and 0 in free)
        else:
            priors = [Flat(tuple(sorted({*free, *flat} - curved)))]
            flat = []
        for term, own in smooths.items():
            others = tuple(sorted(taken))
            priors.append(Smooth(tuple(j for j in own if j in free), term, ordinary, others))
    means, sds = np.array([*normal.values()]).reshape(-1, 2).T
    priors += [Flat(tuple(flat)), ByName(tuple(normal), means, sds)]
    return tuple(prior for prior in priors if prior.columns)  # type: ignore[union-attr]


def choose_groupings(groupings: Sequence[Grouping], given: Any) -> tuple[GroupEffects, ...]:
    """The priors on the groups' effects, with the sds and correlations that `group_sds` holds."""
    if given is not None and not hasattr(given, "items"):
        raise ValueError('group_sds maps names to values, as in {"sd(1|g)": 2.5}.')
    parts = [GroupEffects(grouping, {}) for grouping in groupings]
    terms = [(each, term) for each in parts for term in each.grouping.terms]
    names = {
        name.replace(" ", ""): (each, name) for each, term in terms for name in each.scales(term)
    }
    correlations = {name for each, term in terms for name in each.correlations(term)}
    for key, value in () if given is None else given.items():
        if (found := names.get(storable(str(key)).replace(" ", ""))) is None:
            known = (
                ", ".join(name for _, name in names.values()) or "no group terms, such as (1 | g)"
            )
            raise ValueError(f"group_sds names {key!r}, but the formula has {known}.")
        held, name = found[0].held, found[1]
        if name not in correlations:
            held[name] = 0.0 if value == 0 else _positive(f"value of {name}, unless 0,", value)
        elif isinstance(value, Real) and abs(float(value)) < 1:
            held[name] = float(value)
        else:
            raise ValueError(f"{name} must lie strictly between -1 and 1, not {value!r}.")
    for each, block in ((part, block) for part in parts for block in part.blocks):
        own, matrix = each.correlations(block), each.held_correlations(block)
        if matrix is None and each.held.keys() & own:
            raise ValueError(f"Hold all of {', '.join(own)}, or none of them.")
        if matrix is not None and np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError(f"No effects can have these values of {', '.join(own)}.")
    return tuple(parts)


def _flat_and_normal(
    features: Columns, given: Mapping[str, Any]
) -> tuple[list[int], dict[int, tuple[float, float]]]:
    """The columns whose priors are flat, and the mean and sd of those whose priors are Normal."""
    flat, normal = [], {}
    for name, value in given.items():
        if name not in features.names:
            raise ValueError(f"There is a prior for {name!r}, which is not a coefficient.")
        column = features.names.index(name)
        if any(column in term for term in features.kernels):
            raise ValueError(
                f"{name} belongs to a gp term, whose prior is its kernel, so it cannot have a "
                "prior by name."
            )
        match value.tolist() if isinstance(value, np.ndarray) else value:
            case "flat":
                flat.append(column)
            case [Real() as mean, sd] if abs(float(mean)) <= LARGEST_VALUE:
                normal[column] = float(mean), _positive(f"sd of the prior for {name}", sd)
            case _:
                raise ValueError(
                    f'The prior for {name} is "flat", or a finite mean and an sd such as (0, 2.5), '
                    f"not {value!r:.80}."
                )
    return sorted(flat), dict(sorted(normal.items()))


def _gaussian(
    features: Columns, mean: ArrayLike | None, covariance: ArrayLike
) -> tuple[Array, Array]:
    if features.kernels:
        raise ValueError(
            "A gp term's prior is its kernel, so its weights cannot be given a covariance matrix "
            "too: give the other terms priors by name, or give a prior sd."
        )
    size, matrix = len(features.names), np.array(covariance, dtype=float)
    centre = np.zeros(size) if mean is None else np.array(mean, dtype=float)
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
    return centre, matrix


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
