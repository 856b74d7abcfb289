"""What is known of PyMC's distributions: which are Gaussian, and where the others live."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import custom, multivariate, transforms
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from truepost.graph.expressions import Translator
from truepost.graph.limits import UnsupportedModel
from truepost.wording import listed

CUSTOM = custom.CustomDistRV, custom.CustomSymbolicDistRV
_UNNORMALISED = {each.rv_type for each in (pm.Flat, pm.HalfFlat, pm.CAR, pm.ICAR)}
_FIXED_RANGES = {
    type(None): (-np.inf, np.inf),
    type(transforms.log): (0.0, np.inf),
    type(transforms.log_exp_m1): (0.0, np.inf),
    type(transforms.logodds): (0.0, 1.0),
    type(transforms.circular): (-np.pi, np.pi),
}


class GaussianFactor(NamedTuple):
    """A Gaussian density of `residual`, about 0.

    `spread` is an sd for each element or, if `joint`, the covariance along the last axis. Both are
    PyTensor's tensors here, and `block` translates them into expressions.
    """

    residual: Any
    spread: Any
    joint: bool = False


def gaussian_factors(distribution: Any, value: Any) -> list[GaussianFactor] | None:
    """Write the density of `value` as Gaussian factors, or give None if it is not known to be so.

    Types are matched exactly, since a subclass may have another density.
    """
    op, inputs = distribution.owner.op, distribution.owner.inputs
    if type(op) is pm.Flat.rv_type:
        return []
    if type(op) in (pm.Normal.rv_type, pm.MvNormal.rv_type):
        mean, spread = op.dist_params(distribution.owner)
        return [GaussianFactor(value - mean, spread, joint=op.ndim_supp > 0)]
    if type(op) is pm.RandomWalk.rv_type:
        start, step = inputs[:2]
        later = (slice(None),) * start.owner.op.ndim_supp
        first = gaussian_factors(start, value[..., :1, *later])
        steps = gaussian_factors(step, value[..., 1:, *later] - value[..., :-1, *later])
        return None if first is None or steps is None else first + steps
    if type(op) is pm.AR.rv_type:
        rho, sd, start = inputs[:3]
        order, constant = op.ar_order, int(op.constant_term)
        residual = value[..., order:] - (rho[..., :1] if constant else 0)
        for lag in range(1, order + 1):
            residual -= rho[..., constant + lag - 1, None] * value[..., order - lag : -lag]
        first = gaussian_factors(start, value[..., :order])
        return None if first is None else [*first, GaussianFactor(residual, sd[..., None])]
    if type(op) is PartialObservedRV:
        # The observed and the missing part share one density, which goes with the first.
        (whole, mask), (observed, missing) = inputs, distribution.owner.outputs
        zeros = pt.zeros(pm.pytensorf.constant_fold([whole.shape], False)[0])
        factors = gaussian_factors(whole, zeros[mask].set(missing)[~mask].set(observed))
        return factors if distribution is observed or factors is None else []
    return None


def is_zero_sum(rv: Any, transform: Any) -> bool:
    """Tell whether this is a ZeroSumNormal, whose transform's coordinates are plain Normals."""
    if type(rv.owner.op) is not multivariate.ZeroSumNormalRV:
        return False
    axes = transform.zerosum_axes if type(transform) is transforms.ZeroSumTransform else ()
    if sorted(axes) != list(range(-(rv.owner.op.ndim_supp or 0), 0)):
        raise UnsupportedModel(f"The ZeroSumNormal {rv.name} needs its default transform.")
    return True


def default_transform(rv: Any) -> Any:
    return transforms._default_transform(rv.owner.op, rv)


def support(rv: Any, transform: Any, translate: Translator) -> tuple[Any, Any]:
    """Give each element's bounds, which the user's transform may make narrower than the prior's."""
    own, given = (_range(rv, each, translate) for each in (default_transform(rv), transform))
    return np.maximum(own[0], given[0]), np.minimum(own[1], given[1])


def is_cut(rv: Any, transform: Any, translate: Translator) -> bool:
    """Tell whether the transform may leave out part of the prior, as an ordering does."""
    try:
        own, given = (support(rv, each, translate) for each in (None, transform))
    except UnsupportedModel:
        return transform is not None and type(transform) is not type(default_transform(rv))
    return bool(np.any(given[0] > own[0]) or np.any(given[1] < own[1]))


def is_normalised(rv: Any) -> bool:
    """Tell whether a density is known to integrate to 1. A flat one and a user's own are not."""
    op = rv.owner.op
    parts = [each for each in rv.owner.inputs if each.name is None]
    if isinstance(op, custom.CustomSymbolicDistRV) and op.inline_logprob:  # PyMC derives it.
        parts += ancestors(op.inner_outputs[:1])
    elif type(op) in _UNNORMALISED or is_users(op):
        return False
    elif type(op) is pm.Truncated.rv_type:
        parts.append(truncated_base(rv))
    return all(is_normalised(part) for part in parts if is_distribution(part))


def is_users(op: Any) -> bool:
    """Tell whether a distribution is a CustomDist, or its class was written outside PyMC."""
    return isinstance(op, CUSTOM) or not type(op).__module__.startswith(("pymc.", "pytensor."))


def name_of(rv: Any) -> str:
    """Name a variable's distribution as a user would write it."""
    op = rv.owner.op
    name = getattr(op, "_print_name", (type(op).__name__.removesuffix("RV"),))[0]
    name = "Hurdle" if "Hurdle" in type(op).__name__ else name  # It prints as any mixture does.
    return "CustomDist" if isinstance(op, CUSTOM) else name


def is_distribution(variable: Any) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | pm.SymbolicRandomVariable)


def truncated_base(rv: Any) -> Any:
    """Rebuild the distribution that a Truncated one was cut from."""
    return rv.owner.op.base_rv_op.make_node(*rv.owner.inputs[:-2]).default_output()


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
            f"The bounds of {rv.name} depend on {listed(sorted(moving))}: write it as a "
            "Deterministic of a variable with fixed bounds."
        )
    return lower.sample, upper.sample
