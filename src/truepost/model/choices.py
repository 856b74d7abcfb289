"""From a user's options to the parts of a model, or to a clear error."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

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
    options = {option for option, value in given.items() if value is not None}
    if shape is not None and not family.has_shape:
        raise ValueError(f"family_shape is for t and negativebinomial: {name} has no shape.")
    if ("trials" in options) != (name == "binomial"):
        raise ValueError('family="binomial" goes with trials. With one a row, use "bernoulli".')
    if "ar" in options and not family.is_conjugate:
        raise ValueError(f"ar correlates Gaussian noise, and this is {name}: try a smooth of time.")
    if not family.has_scale and (others := options - {"trials"}):
        raise ValueError(
            f"A {name} fit takes no {min(others)}, since its mean sets its variance and it has no "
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
    return None if held is None else _correlation("noise_corr", held)


def choose_correlation(
    features: Features, series: SeriesRows | None, held: float | None
) -> Autoregression | None:
    """Make the correlation that an ar term asks for, or give None for independent rows."""
    if (term := features.formula.series) is None and held is not None:
        raise ValueError("noise_corr is the ρ of an ar term: add ar(time) to the formula.")
    if term is None or series is None or held == 0:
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
    return 0.0 if _is_zero(precision) else _positive("prior precision", precision)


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
    """Make the priors on the weights. The first is the one that they have without a name.

    `precision` comes from `choose_precision`. `named` holds "flat" or (mean, sd), by the names of
    columns. `smooths` holds the columns of each term that gets an sd of its own, unless the prior
    that was given covers it.
    """
    if not isinstance(shrink, bool | np.bool_ | None):
        raise ValueError(f"shrink is True, False or None, not {shrink!r}.")
    if mean is not None and covariance is None:
        raise ValueError("A prior_mean needs a prior_covariance to go with it.")
    flat, normal = _flat_and_normal(features, named or {})
    taken, every = tuple(sorted([*flat, *normal])), range(len(features.names))
    free = _less(every, taken)
    # A flat prior covers an rbf term, as least squares does. A gp term is nothing without one.
    smooths = {k: v for k, v in (smooths or {}).items() if precision != 0 or v in features.kernels}
    curved = {j for columns in smooths.values() for j in columns}
    ordinary = _less(every[features.has_intercept :], curved)
    if covariance is not None:
        priors, smooths = [_gaussian(features, mean, covariance, free)], {}
    elif precision:
        priors, smooths = [Isotropic(free, precision)], {}
    elif precision == 0:
        priors, flat = [Flat(_less(free + flat, curved))], ()
    else:
        shrink = None if shrink is None else bool(shrink)
        intercept = Intercept(_less(every[: features.has_intercept], taken), not shrink)
        priors = [Ordinary(_less(ordinary, taken), ordinary, shrink), intercept]
    curves = [Smooth(_less(own, taken), term, ordinary, taken) for term, own in smooths.items()]
    by_name = ByName(tuple(normal), *np.reshape([*normal.values()], (-1, 2)).T)
    return tuple(prior for prior in (*priors, *curves, Flat(flat), by_name) if prior.columns)


def choose_groupings(groupings: Sequence[Grouping], given: Any) -> tuple[GroupEffects, ...]:
    """Make the groups' priors, with the sds and correlations that `group_sds` holds."""
    if given is not None and not hasattr(given, "items"):
        raise ValueError('group_sds maps names to values, as in {"sd(1|g)": 2.5}.')
    parts = tuple(GroupEffects(grouping, {}) for grouping in groupings)
    owners = {name: part for part in parts for name in part.names}
    spellings = {name.replace(" ", ""): name for name in owners}
    for key, value in () if given is None else given.items():
        if (name := spellings.get(storable(str(key)).replace(" ", ""))) is None:
            known = ", ".join(owners) or "no group terms, such as (1 | g)"
            raise ValueError(f"group_sds names {key!r}, but the formula has {known}.")
        check = _correlation if name.startswith("corr(") else _positive
        owners[name].held[name] = 0.0 if _is_zero(value) else check(f"value of {name}", value)
    for part, block in ((each, own) for each in parts for own in each.blocks):
        own, omega = part.correlations(block), part.omega(block, part.held)
        if omega is None and part.held.keys() & own:
            raise ValueError(f"Hold all of {', '.join(own)}, or none of them.")
        if omega is not None and np.linalg.eigvalsh(omega)[0] <= 0:
            raise ValueError(f"No effects can have these values of {', '.join(own)}.")
    return parts


def _flat_and_normal(features: Columns, given: Mapping[str, Any]) -> tuple[tuple[int, ...], dict]:
    """Give the columns whose priors are flat, and the mean and sd of each that is Normal."""
    flat, normal = [], {}
    for name in sorted(given, key=features.names.index):
        column, value = features.names.index(name), given[name]
        if any(column in term for term in features.kernels):
            raise ValueError(f"{name} belongs to a gp term, whose only prior is its kernel.")
        match value.tolist() if isinstance(value, np.ndarray) else value:
            case "flat":
                flat.append(column)
            case [Real() as mean, sd] if abs(float(mean)) <= LARGEST_VALUE:
                normal[column] = float(mean), _positive(f"sd of the prior for {name}", sd)
            case _:
                forms = '"flat", or a finite mean and an sd such as (0, 2.5)'
                raise ValueError(f"The prior for {name} is {forms}, not {value!r:.80}.")
    return tuple(flat), normal


def _gaussian(features: Columns, mean: Any, covariance: Any, kept: tuple[int, ...]) -> AnyGaussian:
    """Check a Gaussian prior on all the weights, and give its marginal for the `kept` columns."""
    if features.kernels:
        raise ValueError("A gp term's prior is its kernel: use priors=, and no prior_covariance.")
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
    return AnyGaussian(kept, centre[list(kept)], matrix[list(kept)][:, list(kept)])


def _less(columns: Iterable[int], others: Iterable[int]) -> tuple[int, ...]:
    """Give the `columns` that are not among the `others`, in order."""
    return tuple(sorted(set(columns).difference(others)))


def _at_most_one(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give either {given[0]} or {given[1]}, not both.")


def _positive(what: str, value: Any) -> float:
    if not (_is_number(value) and 1 / LARGEST_VALUE <= float(value) <= LARGEST_VALUE):
        raise ValueError(f"The {what} must be a positive number, 1e-100 to 1e100, not {value!r}.")
    return float(value)


def _correlation(what: str, value: Any) -> float:
    if not (_is_number(value) and abs(value) < 1):
        raise ValueError(f"The {what} must lie strictly between -1 and 1, not {value!r}.")
    return float(value)


def _is_zero(value: object) -> bool:
    return _is_number(value) and value == 0


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
