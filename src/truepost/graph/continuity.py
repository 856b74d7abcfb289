"""Whether a free variable has a density, as integration assumes, and no point masses.

PyMC's `logp` of a censored or hurdle variable is a probability at some points and a density
elsewhere. An integral never meets those points, so it would drop their mass without a sign.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import multivariate
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType

from truepost.graph.distributions import is_distribution, is_users, name_of, support, truncated_base
from truepost.graph.expressions import Translator
from truepost.graph.limits import NoPosterior, UnsupportedModel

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


def require_density(rv: Any, model: pm.Model, translate: Translator) -> None:
    """Refuse a free variable that may have a point mass, a gap or values that are tied."""
    if type(rv.owner.op) in _TIED and model.rvs_to_transforms[rv] is not None:
        return  # The transform's own coordinates are not tied.
    if cause := next(_Search(rv.name, model.basic_RVs, translate).causes(rv), None):
        raise NoPosterior(
            f"{rv.name} is not known to have a density on its whole support, because of {cause}: "
            "a point mass, a gap or a tie cannot be integrated. Write it as a "
            "Deterministic of continuous variables."
        )


class _Search:
    """A search of one variable's graph for point masses. It stops at the `given` variables."""

    def __init__(self, name: str, given: list[Any], translate: Translator) -> None:
        self._name, self._given, self._translate = name, given, translate

    def causes(self, rv: Any) -> Iterator[str]:
        """Describe each part of a distribution that is not known to have a density."""
        op, inputs = rv.owner.op, rv.owner.inputs
        if not rv.dtype.startswith("float") or type(op) in _TIED:
            yield f"its {name_of(rv)} distribution"
        elif type(op) in _COMPOUNDS:
            for part in inputs:
                if part not in self._given and is_distribution(part):
                    yield from self.causes(part)
            if type(op) is pm.Mixture.rv_type and self._may_have_a_gap(inputs[2:]):
                yield "components whose supports may not meet"
        elif type(op) is pm.Truncated.rv_type:
            yield from self.causes(truncated_base(rv))
        elif isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:
            pairs = zip(op.inner_inputs, inputs, strict=True)
            random = {inner: outer for inner, outer in pairs if self._is_random(outer)}
            yield from self._in_graph(graph_replace(op.inner_outputs[0], random, strict=False))
        elif isinstance(op, CustomDistRV | CustomSymbolicDistRV):
            yield from self._in_written_logp(rv)
        elif type(op) not in _declared_continuous(pm.Continuous):
            yield f"its {name_of(rv)} distribution"
        elif is_users(op):
            yield from self._in_written_logp(rv)

    def _in_graph(self, variable: Any) -> Iterator[str]:
        """Follow the graph that defines a CustomDist back to the distributions in it."""
        if not self._is_random(variable):
            yield "a fixed value in its CustomDist"
            return
        op, inputs = variable.owner.op, variable.owner.inputs
        core = op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)
        operation = type(core).__name__
        if is_distribution(variable):
            yield from self.causes(variable)
            return
        if isinstance(op, Scan):
            parts = [each for each in op.inner_outputs if isinstance(each.type, TensorType)]
        elif operation in _SMOOTH:
            parts = [each for each in inputs if self._is_random(each)]
        elif operation in _PASSING:
            parts = inputs[_PASSING[operation]]
        else:
            yield f"the {operation} in its CustomDist"
            return
        for part in parts:
            yield from self._in_graph(part)

    def _in_written_logp(self, rv: Any) -> Iterator[str]:
        """A user's logp is taken for a density, unless it gives some point a value of its own."""
        value = rv.type()
        try:
            logp = pm.logp(rv, value, warn_rvs=False)
        except NotImplementedError:  # Reading the model's densities will say so.
            return
        for test in ancestors([logp], self._given):
            if test.owner and test.owner.op == pt.eq and value in test.owner.inputs:
                point = test.owner.inputs[test.owner.inputs[0] is value]
                if value not in ancestors([point]) and self._stands_out(rv, point):
                    yield "a point that its logp singles out"

    def _stands_out(self, rv: Any, point: Any) -> bool:
        """Tell whether the logp at this point differs from that on both sides of it."""
        centre = self._value(point).astype(float)
        centre = centre + np.zeros([size or 1 for size in rv.type.shape])
        step = 1e-9 * (1 + np.abs(centre))
        with np.errstate(all="ignore"):
            at, *beside = (
                self._value(pm.logp(rv, x, warn_rvs=False))
                for x in (centre, centre - step, centre + step)
            )
            return bool((np.isfinite(at) & ~(np.abs(beside - at) < 1e-4).any(axis=0)).any())

    def _may_have_a_gap(self, components: list[Any]) -> bool:
        """Tell whether a mixture's supports may not meet. An integral would stop at the gap."""
        try:
            ends = [support(each, None, self._translate)[:2] for each in components]
        except UnsupportedModel:  # Their bounds move.
            return True
        lowers, uppers = zip(*ends, strict=True)
        return max(map(np.max, lowers)) > min(map(np.min, uppers))

    def _value(self, variable: Any) -> Any:
        return self._translate(variable, self._name).sample

    def _is_random(self, variable: Any) -> bool:
        own = (each for each in ancestors([variable], self._given) if each not in self._given)
        return any(map(is_distribution, own))


def _declared_continuous(family: Any) -> set[type]:
    """Collect the operations of PyMC's continuous distributions, and of any that a user added."""
    return {family.rv_type}.union(*map(_declared_continuous, family.__subclasses__()))
