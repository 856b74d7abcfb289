"""A model in PyMC's unconstrained coordinates, where its own code gives its density.

Unlike the rest of this package, this proves nothing about the graph, so it takes any operation.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile import Mode
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.replace import graph_replace
from pytensor.graph.utils import MethodNotDefined

from truepost.arrays import Array
from truepost.graph import distributions
from truepost.graph.continuity import require_density
from truepost.graph.coordinates import transform_of
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import Translator, free_variable, is_random
from truepost.graph.limits import NoPosterior, UnsupportedModel, not_fixed
from truepost.graph.reading import data_of, shapes_of, translator_of, variable_of
from truepost.graph.starts import initial_point, prior_draws
from truepost.integrate.search import Region
from truepost.posterior.scale import Scale

_SHAPES_ONLY = Mode("py", "fast_compile").including(
    "ShapeOpt", "local_track_shape_i", "local_shape_to_shape_i"
)

type OnPoints = Callable[[Array], Array]


class Space:
    """The `Chart` of a model's free variables, but for those in `without`.

    Arrays have a row for each point: its unconstrained coordinates, or else θ, the variables' own
    elements. `names` has the variable that each coordinate belongs to.
    """

    def __init__(
        self, model: pm.Model, without: Iterable[str] = (), keep_edges: bool = False
    ) -> None:
        shapes, self.model = shapes_of(model), model
        self._all_shapes = shapes
        self.rvs = [rv for rv in model.free_RVs if rv.name not in without]
        self.shapes = {rv.name: shapes[rv.name] for rv in self.rvs}
        self.variables = tuple(variable_of(model, *each) for each in self.shapes.items())
        self.scalars = tuple(Scale(x, -np.inf) for each in self.variables for x in each.labels)
        self._free_shapes = {rv.name: shapes[model.rvs_to_values[rv].name] for rv in self.rvs}
        self._transforms: dict[Any, Any] = dict(model.rvs_to_transforms)
        for rv in self.rvs:
            own = self._transforms[rv]
            self._transforms[rv] = transform_of(rv, own, shapes[rv.name], keep_edges)
        self._data = {
            each: pytensor.shared(value, shape=each.type.shape)
            for each, value in data_of(model).items()
        }
        translate = translator_of(model, shapes)
        for rv in self.rvs:
            require_density(rv, model, translate)
        self.normalised = distributions.has_evidence(model, translate)
        each = [rv for rv in self.rvs for _ in range(int(np.prod(self._free_shapes[rv.name])))]
        self.size, self.names = len(each), [rv.name for rv in each]
        self.bounded = np.array([self._transforms[rv] is not None for rv in each])
        proper = {rv: distributions.is_normalised(rv) for rv in self.rvs}
        self.flat = np.array([not proper[rv] for rv in each])

    @property
    def labels(self) -> list[str]:
        """The coordinates' names, which are numbers where a variable's elements are tied."""
        labels = []
        for each in self.variables:
            size = int(np.prod(self._free_shapes[each.name]))
            numbered = [f"{each.name} (coordinate {i + 1})" for i in range(size)]
            labels += each.labels if size == len(each.labels) else numbered
        return labels

    def values(self, free: Array) -> Array:
        """Map points from the unconstrained coordinates to θ."""
        return self._backward(free)[:, :-1]

    def free(self, theta: Array) -> Array:
        """Map points from θ to the unconstrained coordinates."""
        return self._forward(theta[:, : len(self.scalars)])

    def log_jacobian(self, free: Array) -> Array:
        return self._backward(free)[:, -1]

    def on_free_values(self, log_density: OnPoints) -> OnPoints:
        """Turn a log density of θ into that of the coordinates."""

        def of_free(free: Array) -> Array:
            both = self._backward(free)
            with np.errstate(invalid="ignore"):
                return _or_impossible(log_density(both[:, :-1]) + both[:, -1])

        return of_free

    def log_density(self, free: Array) -> Array:
        """Evaluate the model's own log density, which is whole only if no variable is left out."""
        return _or_impossible(self._log_density(free)[:, 0])

    def with_gradient(self, free: Array) -> tuple[Array, Array]:
        """Evaluate the model's own log density, and its gradient in the coordinates."""
        both = self._with_gradient(free)
        return _or_impossible(both[:, 0]), both[:, 1:]

    @cached_property
    def work(self) -> float:
        """Roughly how many arithmetic operations the model's own density takes at one point."""
        values = {self.model.rvs_to_values[rv]: self._free_shapes[rv.name] for rv in self.rvs}
        translate = Translator({x: free_variable(x.name, shape) for x, shape in values.items()})
        logp = self._logp
        try:
            return Program([translate(logp, "the density")]).work
        except UnsupportedModel:  # What cannot be read cannot be counted.
            return 0

    def function(self, outputs: Sequence[Any], shapes: dict[str, tuple[int, ...]]) -> OnPoints:
        """Compile a function from these variables' elements to the `outputs`, side by side."""
        point, observed = pt.vector(), self.model.observed_RVs
        given = {self.model[name]: x for name, x in split(shapes, point).items()}
        given |= {rv: self.model.rvs_to_values[rv] for rv in observed}
        return self._compiled(point, _replaced(outputs, given))

    def shapes_of(self, tensors: Sequence[Any]) -> dict[str, tuple[int, ...]]:
        """Give the shapes of some Deterministics by name, without working out their values."""
        model, shapes = self.model, self._all_shapes
        given = {rv: pt.zeros(shapes[rv.name]) + 0.5 for rv in model.free_RVs}
        given |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        outputs = [each.shape for each in _replaced(tensors, given)]
        with np.errstate(all="ignore"):
            found: Any = pytensor.function([], outputs, mode=_SHAPES_ONLY)()
        return {x.name: tuple(map(int, shape)) for x, shape in zip(tensors, found, strict=True)}

    def region(self, seed: int) -> Region:
        """Say where to search for modes: around PyMC's initial point, and over the prior."""
        sizes = Counter(self.names)
        first = initial_point(self.model, sizes, self._transforms, seed)
        draws = prior_draws(self.model, sizes, self._transforms, seed)
        return Region(np.nan_to_num(first, posinf=0, neginf=0), draws, self.bounded)

    @cached_property
    def _backward(self) -> OnPoints:
        """The map from the coordinates to θ and, last, the log of the transforms' Jacobian."""
        jacobians = [
            transform.log_jac_det(self.model.rvs_to_values[rv], *rv.owner.inputs).sum()
            for rv in self.rvs
            if (transform := self._transforms[rv])
        ]
        return self._of_free(self._by_values([*self.rvs, sum(jacobians, pt.zeros(()))]))

    @cached_property
    def _forward(self) -> OnPoints:
        outputs = [
            transform.forward(rv, *rv.owner.inputs) if (transform := self._transforms[rv]) else rv
            for rv in self.rvs
        ]
        return self.function(outputs, self.shapes)

    @cached_property
    def _log_density(self) -> OnPoints:
        return self._of_free([self._logp])

    @cached_property
    def _with_gradient(self) -> OnPoints:
        logp = pm.pytensorf.rewrite_pregrad(self._logp)
        try:
            values = [self.model.rvs_to_values[rv] for rv in self.rvs]
            slopes: Any = grad(logp, values, disconnected_inputs="ignore")
        except (NotImplementedError, MethodNotDefined, NullTypeGradError) as error:
            raise UnsupportedModel(f"The model's density has no gradient: {error}") from error
        return self._of_free([logp, *slopes])

    @cached_property
    def _logp(self) -> Any:
        model = self.model
        try:
            terms = transformed_conditional_logp(
                model.basic_RVs,
                rvs_to_values=model.rvs_to_values,
                rvs_to_transforms=self._transforms,
            )
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise NoPosterior(f"PyMC has no density for this model: {error}") from error
        return _joined([*map(pt.sum, [*terms, *self._by_values(model.potentials)])]).sum()

    def _by_values(self, outputs: Sequence[Any]) -> list[Any]:
        values, each = self.model.rvs_to_values, self._transforms
        return list(replace_rvs_by_values(outputs, rvs_to_values=values, rvs_to_transforms=each))

    def _of_free(self, outputs: Sequence[Any]) -> OnPoints:
        point, model = pt.vector(), self.model
        parts = split(self._free_shapes, point)
        given = {model.rvs_to_values[model[name]]: part for name, part in parts.items()}
        return self._compiled(point, _replaced(outputs, given))

    def _compiled(self, point: Any, outputs: Sequence[Any]) -> OnPoints:
        """Compile the outputs, with the model's data held at the values that they had at first."""
        joined = graph_replace(_joined(outputs), self._data, strict=False)
        if is_random([joined]):
            raise NoPosterior(not_fixed("The model"))
        with warnings.catch_warnings(action="ignore"):  # numba warns of what it leaves to Python.
            function = pm.compile([point], joined, on_unused_input="ignore", trust_input=True)

        def evaluate(points: Array) -> Array:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                rows = [function(row) for row in np.ascontiguousarray(points, dtype=float)]
            return np.array(rows) if rows else np.empty((0, 1))

        return evaluate


def _replaced(outputs: Sequence[Any], given: dict[Any, Any]) -> list[Any]:
    typed = {old: old.type.filter_variable(new) for old, new in given.items()}
    return [typed[x] if x in typed else graph_replace(x, typed, strict=False) for x in outputs]


def _joined(tensors: Sequence[Any]) -> Any:
    return pt.concatenate([pt.cast(pt.as_tensor(each), "float64").ravel() for each in tensors])


def _or_impossible(log_density: Array) -> Array:
    return np.where(np.isfinite(log_density), log_density, -np.inf)
