"""A model in PyMC's unconstrained coordinates, where its own compiled code gives its density.

Unlike the rest of this package, this proves nothing about the graph, so it takes any operation.
"""

import warnings
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.utils import MethodNotDefined

from truepost.arrays import Array
from truepost.graph.distributions import default_transform, is_normalised
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import ModelGraph, OnPoints, Shapes, as_graph
from truepost.integrate.search import Region
from truepost.posterior.scale import Scale

_DRAWS = 200


class Space:
    """The `Chart` of a model's free variables, but for those in `without`.

    Arrays have a row for each point: its unconstrained coordinates, or else θ, the variables' own
    elements. `names` has the variable that each coordinate belongs to.
    """

    def __init__(self, model: Any, without: Container[str] = (), keep_edges: bool = False) -> None:
        self.graph = graph = as_graph(model)
        model = graph.model
        self.shapes = {name: shape for name, shape in graph.shapes.items() if name not in without}
        self.variables = graph.variables(self.shapes)
        self.scalars = tuple(Scale(x, -np.inf) for each in self.variables for x in each.labels)
        self.names = [name for name in self.shapes for _ in range(graph.sizes[name])]
        self._rvs = [model[name] for name in self.shapes]
        self._free = {model.rvs_to_values[rv]: graph.free_shapes[rv.name] for rv in self._rvs}
        self._transforms = {rv: transform_of(graph, rv, keep_edges) for rv in model.free_RVs}
        sizes = [graph.sizes[name] for name in self.shapes]
        self.bounded = np.repeat([self._transforms[rv] is not None for rv in self._rvs], sizes)
        self.flat = np.repeat([not is_normalised(rv) for rv in self._rvs], sizes)

    @property
    def labels(self) -> list[str]:
        """The coordinates' names, which are numbers where a variable's elements are tied."""
        labels = []
        for each in self.variables:
            size = self.graph.sizes[each.name]
            numbered = [f"{each.name} (coordinate {i + 1})" for i in range(size)]
            labels += each.labels if size == len(each.labels) else numbered
        return labels

    def values(self, free: Array) -> Array:
        """Map points from the unconstrained coordinates to θ."""
        return self._backward(free)[:, :-1]

    def free(self, theta: Array) -> Array:
        """Map points from θ to the unconstrained coordinates."""
        return self._forward(theta[:, : len(self.scalars)])

    def log_density(self, free: Array, of_theta: OnPoints | None = None) -> Array:
        """Evaluate the log density of the coordinates, from one `of_theta` or the model's own."""
        if of_theta is None:
            return _or_impossible(self._log_density(free)[:, 0])
        both = self._backward(free)
        return _or_impossible(of_theta(both[:, :-1]) + _or_impossible(both[:, -1]))

    def with_gradient(self, free: Array) -> tuple[Array, Array]:
        """Evaluate the model's own log density, and its gradient in the coordinates."""
        both = self._with_gradient(free)
        return _or_impossible(both[:, 0]), both[:, 1:]

    def region(self, seed: int) -> Region:
        """Say where to search for modes: around PyMC's initial point, and over the prior."""
        (first,) = start_points(self.graph, self.shapes, self._transforms, seed, False)
        draws = start_points(self.graph, self.shapes, self._transforms, seed, True)
        return Region(np.nan_to_num(first, posinf=0, neginf=0), draws, self.bounded)

    @cached_property
    def _backward(self) -> OnPoints:
        """The map from the coordinates to θ and, last, the log of the transforms' Jacobian."""
        return self.graph.function(self._of_free(*self._rvs, self._log_jacobian), self._free)

    @cached_property
    def _forward(self) -> OnPoints:
        outputs = [
            transform.forward(rv, *rv.owner.inputs) if (transform := self._transforms[rv]) else rv
            for rv in self._rvs
        ]
        return self.graph.function(outputs, self.shapes)

    @cached_property
    def _log_density(self) -> OnPoints:
        total = self._of_free(self.graph.log_density + self._log_jacobian)
        return self.graph.function(total, self._free)

    @cached_property
    def _with_gradient(self) -> OnPoints:
        (total,) = self._of_free(self.graph.log_density + self._log_jacobian)
        total = pm.pytensorf.rewrite_pregrad(total)
        try:
            slopes: Any = grad(total, [*self._free], disconnected_inputs="ignore")
        except (NotImplementedError, MethodNotDefined, NullTypeGradError) as error:
            raise UnsupportedModel(f"The model's density has no gradient: {error}") from error
        return self.graph.function([total, *slopes], self._free)

    @property
    def _log_jacobian(self) -> Any:
        terms = [
            transform.log_jac_det(free, *rv.owner.inputs).sum()
            for rv, free in zip(self._rvs, self._free, strict=True)
            if (transform := self._transforms[rv])
        ]
        return sum(terms, pt.zeros(()))

    def _of_free(self, *outputs: Any) -> list[Any]:
        """Write functions of the model's variables in terms of the coordinates."""
        values, each = self.graph.model.rvs_to_values, self._transforms
        return replace_rvs_by_values(outputs, rvs_to_values=values, rvs_to_transforms=each)


def start_points(
    graph: ModelGraph, chosen: Shapes, transforms: Mapping[Any, Any], seed: int, from_prior: bool
) -> Array:
    """Give PyMC's initial point, or draws `from_prior`, after these `transforms`, as (K, S) rows.

    The columns are those of the `chosen` variables. The points only guide a search, so they
    are NaN where the prior is improper or PyMC cannot make them.
    """
    model, names = graph.model, [name for name in chosen for _ in range(graph.sizes[name])]
    drawn = {rv: "prior" for rv in model.free_RVs if from_prior and is_normalised(rv)}
    points = np.full((_DRAWS if from_prior else 1, len(names)), np.nan)
    errors = NotImplementedError, RuntimeError, ValueError, TypeError
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        values = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=dict(transforms),
            initval_strategies=model.rvs_to_initial_values | drawn,
            return_transformed=True,
        )
        wanted = [values[model.free_RVs.index(model[x])].ravel() for x in chosen]
        draw = pm.compile([], pt.concatenate(wanted), random_seed=seed, mode="FAST_COMPILE")
        points[:] = [draw() for _ in points]
    points[:, [from_prior and model[name] not in drawn for name in names]] = np.nan
    return points


def transform_of(graph: ModelGraph, rv: Any, keep_edges: bool = False) -> Any:
    """Choose the transform that takes a variable to the real line: PyMC's, with four exceptions.

    A variable that has none gets its default, unless `keep_edges` is set.
    """
    given = graph.model.rvs_to_transforms[rv] or (None if keep_edges else default_transform(rv))
    if given is transforms.circular:  # It goes round for ever, so a density has no integral.
        return transforms.Interval(-np.pi, np.pi)
    if type(given) is transforms.CholeskyCovPacked:
        return _ScaledRows(graph.shapes[rv.name][-1])
    if type(given) is transforms.CholeskyCorrTransform:
        return _ShortTailedCorrelations(graph.shapes[rv.name][-1])
    return given


class _ShortTailedCorrelations(transforms.CholeskyCorrTransform):
    """The asinh of PyMC's coordinates, in which LKJ(2) has no fourth moment."""

    def forward(self, chol_corr_matrix: Any, *inputs: Any) -> Any:
        return pt.arcsinh(super().forward(chol_corr_matrix, *inputs))

    def backward(self, unconstrained_vector: Any, *inputs: Any) -> Any:
        stretched: Any = pt.sinh(unconstrained_vector)
        return super().backward(stretched, *inputs)

    def log_jac_det(self, unconstrained_vector: Any, *inputs: Any) -> Any:
        stretch = pt.sum(pt.log(pt.cosh(unconstrained_vector)), axis=-1)
        # PyMC's part reads only `self.backward`, which has taken the sinh.
        return super().log_jac_det(unconstrained_vector, *inputs) + stretch


class _ScaledRows(transforms.Transform):
    """A packed Cholesky factor, as the log of its diagonal and the asinh of each row over that.

    PyMC leaves the rows unscaled, so that they shrink with an sd, into a funnel.
    """

    name, ndim_supp = "scaled-rows", 1

    def __init__(self, length: int) -> None:
        rows, columns = np.tril_indices(int(np.sqrt(2 * length)))
        self._is_diagonal = rows == columns
        self._diagonals = np.flatnonzero(self._is_diagonal)[rows]

    def forward(self, value: Any, *inputs: Any) -> Any:
        diagonals = value[..., self._diagonals]
        return pt.where(self._is_diagonal, pt.log(diagonals), pt.arcsinh(value / diagonals))

    def backward(self, value: Any, *inputs: Any) -> Any:
        ratios: Any = pt.sinh(value * ~self._is_diagonal)
        return (ratios + self._is_diagonal) * pt.exp(value[..., self._diagonals])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        stretch = pt.log(pt.cosh(value * ~self._is_diagonal))
        return pt.sum(value[..., self._diagonals] + stretch, axis=-1)


def _or_impossible(log_density: Array) -> Array:
    return np.where(np.isfinite(log_density), log_density, -np.inf)
