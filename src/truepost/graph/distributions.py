"""What is known of PyMC's distributions: where each one lives, and whether it has a density there.

PyMC's `logp` of a censored or hurdle variable is a probability at some points and a density
elsewhere. An integral never meets those points, so it would drop their mass without a sign.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import custom, multivariate, transforms
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from truepost.graph.expressions import Translator, core_of
from truepost.graph.limits import NoPosterior, UnsupportedModel
from truepost.wording import listed

_CUSTOM = custom.CustomDistRV, custom.CustomSymbolicDistRV
_UNNORMALISED = {each.rv_type for each in (pm.Flat, pm.HalfFlat, pm.CAR, pm.ICAR)}
_FIXED_RANGES = {
    type(None): (-np.inf, np.inf),
    type(transforms.log): (0.0, np.inf),
    type(transforms.log_exp_m1): (0.0, np.inf),
    type(transforms.logodds): (0.0, 1.0),
    type(transforms.circular): (-np.pi, np.pi),
}
# These have a density if the distributions that they are made of have.
_COMPOUNDS = {PartialObservedRV} | {
    each.rv_type for each in (pm.Mixture, pm.RandomWalk, pm.AR, pm.GARCH11, pm.EulerMaruyama)
}
# PyMC calls these continuous, but their values are tied to one another.
_TIED = {
    *(each.rv_type for each in (pm.Dirichlet, pm.StickBreakingWeights, pm.LKJCorr, pm.Wishart)),
    *(multivariate.ZeroSumNormalRV, multivariate._LKJCholeskyCovRV),
}
# In a CustomDist's graph: operations that send no interval to one point, ...
_SMOOTH = {
    *("Add", "Sub", "Mul", "TrueDiv", "Neg", "Reciprocal", "Abs", "Pow", "Sqr", "Sqrt"),
    *("Exp", "Exp2", "Expm1", "Log", "Log2", "Log10", "Log1p", "Log1mexp", "Softplus", "Sigmoid"),
    *("Sinh", "Cosh", "Tanh", "ArcSinh", "ArcCosh", "ArcTanh", "Erf", "Erfc", "Erfcx", "Identity"),
    *("Dot", "CumOp"),
}
# ... and those that only pass on elements of some inputs.
_PASSING = {
    **dict.fromkeys(("Switch", "IfElse"), slice(1, None)),
    **dict.fromkeys(("MakeVector", "Join"), slice(None)),
    **dict.fromkeys(("DimShuffle", "SpecifyShape", "Cast", "Max", "Min"), slice(1)),
    **dict.fromkeys(("Subtensor", "AdvancedSubtensor", "CheckParameterValue"), slice(1)),
}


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
    elif type(op) in _UNNORMALISED or _is_users(op):
        return False
    elif type(op) is pm.Truncated.rv_type:
        parts.append(_truncated_base(rv))
    return all(is_normalised(part) for part in parts if _is_distribution(part))


def _is_users(op: Any) -> bool:
    """Tell whether a distribution is a CustomDist, or its class was written outside PyMC."""
    return isinstance(op, _CUSTOM) or not type(op).__module__.startswith(("pymc.", "pytensor."))


def name_of(rv: Any) -> str:
    """Name a variable's distribution as a user would write it."""
    op = rv.owner.op
    name = getattr(op, "_print_name", (type(op).__name__.removesuffix("RV"),))[0]
    name = "Hurdle" if "Hurdle" in type(op).__name__ else name  # It prints as any mixture does.
    return "CustomDist" if isinstance(op, _CUSTOM) else name


def _is_distribution(variable: Any) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | pm.SymbolicRandomVariable)


def _truncated_base(rv: Any) -> Any:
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


def require_density(rv: Any, model: pm.Model, translate: Translator) -> None:
    """Refuse a free variable that may have a point mass, a gap or values that are tied."""
    if type(rv.owner.op) in _TIED and model.rvs_to_transforms[rv] is not None:
        return  # The transform's own coordinates are not tied.
    if cause := _PointMassSearch(rv.name, model.basic_RVs, translate).cause(rv):
        raise NoPosterior(
            f"{rv.name} is not known to have a density on its whole support, because of {cause}: "
            "a point mass, a gap or a tie cannot be integrated. Write it as a "
            "Deterministic of continuous variables."
        )


class _PointMassSearch:
    """A search of one variable's graph for point masses. It stops at the `given` variables."""

    def __init__(self, name: str, given: list[Any], translate: Translator) -> None:
        self._name, self._given, self._translate = name, given, translate

    def cause(self, rv: Any) -> str | None:
        """Describe a part of a distribution that is not known to have a density, if it has one."""
        op, inputs = rv.owner.op, rv.owner.inputs
        if not rv.dtype.startswith("float") or type(op) in _TIED:
            return f"its {name_of(rv)} distribution"
        if type(op) in _COMPOUNDS:
            parts = [each for each in inputs if each not in self._given and _is_distribution(each)]
            cause = next(filter(None, map(self.cause, parts)), None)
            if not cause and type(op) is pm.Mixture.rv_type and self._may_have_a_gap(inputs[2:]):
                return "components whose supports may not meet"
            return cause
        if type(op) is pm.Truncated.rv_type:
            return self.cause(_truncated_base(rv))
        if isinstance(op, custom.CustomSymbolicDistRV) and op.inline_logprob:
            pairs = zip(op.inner_inputs, inputs, strict=True)
            random = {inner: outer for inner, outer in pairs if self._is_random(outer)}
            return self._in_graph(graph_replace(op.inner_outputs[0], random, strict=False))
        if isinstance(op, _CUSTOM) or type(op) in _declared_continuous(pm.Continuous):
            return self._in_written_logp(rv) if _is_users(op) else None
        return f"its {name_of(rv)} distribution"

    def _in_graph(self, variable: Any) -> str | None:
        """Follow the graph that defines a CustomDist back to the distributions in it."""
        if not self._is_random(variable):
            return "a fixed value in its CustomDist"
        op, inputs = variable.owner.op, variable.owner.inputs
        operation = type(core_of(op)).__name__
        if _is_distribution(variable):
            return self.cause(variable)
        if isinstance(op, Scan):
            parts = [each for each in op.inner_outputs if isinstance(each.type, pt.TensorType)]
        elif operation in _SMOOTH:
            parts = [each for each in inputs if self._is_random(each)]
        elif operation in _PASSING:
            parts = inputs[_PASSING[operation]]
        else:
            return f"the {operation} in its CustomDist"
        return next(filter(None, map(self._in_graph, parts)), None)

    def _in_written_logp(self, rv: Any) -> str | None:
        """A user's logp is taken for a density, unless it gives some point a value of its own."""
        value = rv.type()
        try:
            logp = pm.logp(rv, value, warn_rvs=False)
        except NotImplementedError:  # Reading the model's densities will say so.
            return None
        for test in ancestors([logp], self._given):
            if test.owner and test.owner.op == pt.eq and value in test.owner.inputs:
                point = test.owner.inputs[test.owner.inputs[0] is value]
                if value not in ancestors([point]) and self._stands_out(rv, point):
                    return "a point that its logp singles out"
        return None

    @np.errstate(all="ignore")
    def _stands_out(self, rv: Any, point: Any) -> bool:
        """Tell whether the logp at this point differs from that on both sides of it."""
        centre = self._value(point).astype(float)
        centre = centre + np.zeros([size or 1 for size in rv.type.shape])
        step = 1e-9 * (1 + np.abs(centre))
        points = centre, centre - step, centre + step
        at, *beside = (self._value(pm.logp(rv, x, warn_rvs=False)) for x in points)
        return bool((np.isfinite(at) & ~(np.abs(beside - at) < 1e-4).any(axis=0)).any())

    def _may_have_a_gap(self, components: list[Any]) -> bool:
        """Tell whether a mixture's supports may not meet. An integral would stop at the gap."""
        try:
            ends = [support(each, None, self._translate) for each in components]
        except UnsupportedModel:  # Their bounds move.
            return True
        lowers, uppers = zip(*ends, strict=True)
        return max(map(np.max, lowers)) > min(map(np.min, uppers))

    def _value(self, variable: Any) -> Any:
        return self._translate(variable, self._name).sample

    def _is_random(self, variable: Any) -> bool:
        own = (each for each in ancestors([variable], self._given) if each not in self._given)
        return any(map(_is_distribution, own))


def _declared_continuous(family: Any) -> set[type]:
    """Collect the operations of PyMC's continuous distributions, and of any that a user added."""
    return {family.rv_type}.union(*map(_declared_continuous, family.__subclasses__()))
