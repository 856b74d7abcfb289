"""What is known of PyMC's distributions: which are Gaussian, and where the others live."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous, multivariate, timeseries, transforms
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.random.op import RandomVariable

from truepost.graph.expressions import Translator
from truepost.graph.limits import UnsupportedModel

_UNNORMALISED = (
    *(continuous.FlatRV, continuous.HalfFlatRV, CustomDistRV, CustomSymbolicDistRV),
    *(multivariate.CARRV, multivariate.ICARRV),
)
_FIXED_RANGES = {
    type(None): (-np.inf, np.inf),
    type(transforms.log): (0.0, np.inf),
    type(transforms.log_exp_m1): (0.0, np.inf),
    type(transforms.logodds): (0.0, 1.0),
    type(transforms.circular): (-np.pi, np.pi),
}


@dataclass(frozen=True)
class GaussianFactor[T]:
    """A Gaussian density of `residual`, about 0.

    `spread` is an sd for each element or, if `joint`, the covariance along the last axis.
    """

    residual: T
    spread: T
    joint: bool = False


def gaussian_factors(distribution: Any, value: Any) -> list[GaussianFactor[Any]] | None:
    """Write the density of `value` as Gaussian factors, or give None if it is not known to be so.

    Types are matched exactly, since a subclass may have another density.
    """
    op, inputs = distribution.owner.op, distribution.owner.inputs
    kind = type(op)
    if kind is continuous.FlatRV:
        return []
    if kind is NormalRV:
        mean, sd = op.dist_params(distribution.owner)
        return [_independent(value - mean, sd)]
    if kind is MvNormalRV:
        mean, covariance = op.dist_params(distribution.owner)
        return [GaussianFactor(value - mean, covariance, joint=True)]
    if kind is timeseries.RandomWalkRV:
        start, step = inputs[:2]
        later = (slice(None),) * start.owner.op.ndim_supp
        first = gaussian_factors(start, value[..., :1, *later])
        steps = gaussian_factors(step, value[..., 1:, *later] - value[..., :-1, *later])
        return None if first is None or steps is None else first + steps
    if kind is timeseries.AutoRegressiveRV:
        rho, sd, start = inputs[:3]
        order, constant = op.ar_order, int(op.constant_term)
        residual = value[..., order:] - (rho[..., :1] if constant else 0)
        for lag in range(1, order + 1):
            residual -= rho[..., constant + lag - 1, None] * value[..., order - lag : -lag]
        first = gaussian_factors(start, value[..., :order])
        return None if first is None else [*first, _independent(residual, sd[..., None])]
    return None


def zero_sum_factor(rv: Any, transform: Any, coordinates: Any) -> GaussianFactor[Any] | None:
    """Give the density of a ZeroSumNormal's coordinates, or None for any other variable.

    Its values are tied by their sum, but the coordinates of its transform are independent Normals.
    """
    if type(rv.owner.op) is not multivariate.ZeroSumNormalRV:
        return None
    tied_axes = rv.owner.op.ndim_supp or 0
    usual = type(transform) is transforms.ZeroSumTransform
    if not usual or sorted(transform.zerosum_axes) != list(range(-tied_axes, 0)):
        raise UnsupportedModel(f"The ZeroSumNormal {rv.name} needs its default transform.")
    return _independent(coordinates, rv.owner.inputs[2])


def support(rv: Any, transform: Any, translate: Translator) -> tuple[Any, Any, bool]:
    """Give each element's bounds, and whether the user's transform cuts off part of the prior."""
    own = _range(rv, transforms._default_transform(rv.owner.op, rv), translate)
    given = _range(rv, transform, translate)
    lower, upper = np.maximum(own[0], given[0]), np.minimum(own[1], given[1])
    return lower, upper, bool(np.any(lower > own[0]) or np.any(upper < own[1]))


def is_cut(rv: Any, transform: Any, translate: Translator) -> bool:
    """Tell whether the transform may leave out part of the prior, as an ordering does."""
    try:
        return support(rv, transform, translate)[2]
    except UnsupportedModel:
        own = transforms._default_transform(rv.owner.op, rv)
        return transform is not None and type(transform) is not type(own)


def has_evidence(model: pm.Model, translate: Translator) -> bool:
    """Tell whether the model's density is known to integrate to 1, over its data and unknowns."""
    cut = (is_cut(rv, model.rvs_to_transforms[rv], translate) for rv in model.free_RVs)
    return not model.potentials and all(map(is_normalised, model.basic_RVs)) and not any(cut)


def is_normalised(rv: Any) -> bool:
    """Tell whether a density is known to integrate to 1. A flat one and a user's own are not."""
    op = rv.owner.op
    parts = [each for each in rv.owner.inputs if each.name is None]
    if isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:  # PyMC derives its density.
        parts += ancestors(op.inner_outputs[:1])
    elif isinstance(op, _UNNORMALISED) or is_users(op):
        return False
    elif type(op) is pm.Truncated.rv_type:
        parts.append(truncated_base(rv))
    return all(is_normalised(part) for part in parts if is_distribution(part))


def is_users(op: Any) -> bool:
    """Tell whether a distribution's class was written outside PyMC."""
    return not type(op).__module__.startswith(("pymc.", "pytensor."))


def name_of(rv: Any) -> str:
    """Name a variable's distribution as a user would write it."""
    op = rv.owner.op
    name = getattr(op, "_print_name", (type(op).__name__.removesuffix("RV"),))[0]
    name = "Hurdle" if "Hurdle" in type(op).__name__ else name  # It prints as any mixture does.
    return "CustomDist" if isinstance(op, CustomDistRV | CustomSymbolicDistRV) else name


def is_distribution(variable: Any) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | pm.SymbolicRandomVariable)


def truncated_base(rv: Any) -> Any:
    """Rebuild the distribution that a Truncated one was cut from."""
    return rv.owner.op.base_rv_op.make_node(*rv.owner.inputs[:-2]).default_output()


def _independent(residual: Any, sd: Any) -> GaussianFactor[Any]:
    return GaussianFactor(residual, pt.second(residual, pt.cast(sd, "float64")))


def _range(rv: Any, transform: Any, translate: Translator) -> tuple[Any, Any]:
    """Give the fixed bounds that a transform maps the real line into, or refuse the transform."""
    if type(transform) in _FIXED_RANGES:
        return _FIXED_RANGES[type(transform)]
    if type(transform) not in (IntervalTransform, transforms.Interval):
        raise UnsupportedModel(
            f"{rv.name} has the transform {type(transform).__name__}, which does not leave each "
            "value an interval of its own: only log, logodds and interval transforms are known."
        )
    ends = transform.get_a_and_b(rv.owner.inputs)[:2]
    lower, upper = (translate(pt.as_tensor(end), rv.name) for end in ends)
    if moving := lower.depends | upper.depends:
        raise UnsupportedModel(
            f"The bounds of {rv.name} depend on {' and '.join(sorted(moving))}: write it as a "
            "Deterministic of a variable with fixed bounds."
        )
    return lower.sample, upper.sample
