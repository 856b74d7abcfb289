"""A PyMC model as the rest of this package asks about it: its shapes, its data and its density."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.basic import conditional_logp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import graph_inputs, graph_replace

from truepost.arrays import Array
from truepost.graph.bambi import as_pymc
from truepost.graph.distributions import is_cut, is_normalised, name_of, require_density
from truepost.graph.evaluation import split
from truepost.graph.expressions import Expression, Translator, free_variable, is_random
from truepost.graph.limits import NoPosterior, not_fixed
from truepost.posterior import Variable

type Shapes = Mapping[Any, tuple[int, ...]]
type OnPoints = Callable[[Array], Array]


class ModelGraph:
    """A model that has a continuous density, with its data as they were when it was read.

    `shapes` has those of the free variables by name, and `sizes` counts the unconstrained
    coordinates of each. `translate` makes expressions in which those variables are the unknowns.
    The density is `normalised` if it is known to integrate to 1, over the data and the unknowns.
    """

    def __init__(self, model: pm.Model) -> None:
        _require_continuous_variables(model)
        self.model, values, transforms = model, model.rvs_to_values, model.rvs_to_transforms
        shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
        self.shapes = {rv.name: shapes[rv.name] for rv in model.free_RVs}
        self.free_shapes = {rv.name: shapes[values[rv].name] for rv in model.free_RVs}
        self.sizes = {name: int(np.prod(shape)) for name, shape in self.free_shapes.items()}
        self.observed = {rv: values[rv] for rv in model.observed_RVs}
        inputs = graph_inputs([*model.named_vars.values(), *self.observed.values()])
        shared = [each for each in inputs if isinstance(each, pt.sharedvar.TensorSharedVariable)]
        self.data = {each: each.get_value() for each in shared}
        self.unknowns = {rv: free_variable(rv.name, shapes[rv.name]) for rv in model.free_RVs}
        self.translate = self.translator(self.unknowns, self.observed)
        for rv in model.free_RVs:
            require_density(rv, model, self.translate)
        self.cut = {rv for rv in model.free_RVs if is_cut(rv, transforms[rv], self.translate)}
        whole = not self.cut and not model.potentials
        self.normalised = whole and all(map(is_normalised, model.basic_RVs))

    def translator(self, known: Mapping[Any, Expression], observed: Iterable[Any]) -> Translator:
        """Make a translator that has these expressions, and the `observed` variables' values."""
        translate = Translator({x: Expression(value) for x, value in self.data.items()} | {**known})
        for rv in observed:
            translate.known[rv] = translate(self.observed[rv], rv.name)
        return translate

    def variables(self, shapes: Shapes) -> tuple[Variable, ...]:
        """Describe some of the model's arrays, with the labels that their dims have in it."""
        return tuple(_variable(self.model, name, shape) for name, shape in shapes.items())

    @cached_property
    def densities(self) -> dict[Any, Any]:
        """PyMC's log density of each variable, and each Potential, in terms of the variables."""
        free = {rv: rv.type(rv.name) for rv in self.model.free_RVs}
        try:
            found = conditional_logp(free | self.observed, warn_rvs=False)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise NoPosterior(f"PyMC has no density for this model: {error}") from error
        terms = _replaced([*map(pt.sum, found.values())], {value: rv for rv, value in free.items()})
        potentials = {each: each.sum() for each in self.model.potentials}
        return dict(zip([*free, *self.observed], terms, strict=True)) | potentials

    @property
    def log_density(self) -> Any:
        """The model's whole log density, as a tensor."""
        return _joined([*self.densities.values()]).sum()

    def function(self, outputs: Sequence[Any], inputs: Shapes, mode: Any = None) -> OnPoints:
        """Have PyTensor compile a function from the elements of `inputs` to those of `outputs`.

        The inputs are tensors or the names of variables. Both arrays have a row for each point.
        """
        point = pt.vector()
        given = {self.model.named_vars.get(x, x): part for x, part in split(inputs, point).items()}
        data = {x: pytensor.shared(value, shape=x.type.shape) for x, value in self.data.items()}
        (joined,) = _replaced(_replaced([_joined(outputs)], given | self.observed), data)
        if is_random([joined]):
            raise NoPosterior(not_fixed("The model"))
        with warnings.catch_warnings(action="ignore"):  # numba warns of what it leaves to Python.
            compiled = pm.compile([point], joined, mode=mode, on_unused_input="ignore")
        compiled.trust_input = True

        def evaluate(points: Array) -> Array:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                rows = [compiled(row) for row in np.ascontiguousarray(points, dtype=float)]
            return np.array(rows) if rows else np.empty((0, 1))

        return evaluate


def as_graph(model: Any) -> ModelGraph:
    """Read a PyMC or Bambi model, unless it has been read already."""
    return model if isinstance(model, ModelGraph) else ModelGraph(as_pymc(model))


def _replaced(outputs: Sequence[Any], given: Mapping[Any, Any]) -> list[Any]:
    """Rebuild the outputs with some tensors replaced, whose static shapes may differ."""
    typed = {old: old.type.filter_variable(new) for old, new in given.items()}
    return graph_replace(outputs, typed, strict=False)


def _joined(tensors: Sequence[Any]) -> Any:
    return pt.concatenate([pt.cast(pt.as_tensor(each), "float64").ravel() for each in tensors])


def _variable(model: pm.Model, name: str, shape: tuple[int, ...]) -> Variable:
    named = model.named_vars_to_dims.get(name) or ()
    dims = (*named, *[None] * len(shape))[: len(shape)]
    coords, typed = [], []
    for dim, size in zip(dims, shape, strict=True):
        given = model.coords.get(dim) if dim else None
        typed.append(range(size) if given is None or len(given) != size else given)
        labels = tuple(map(str, typed[-1]))
        usable = len(set(labels)) == size  # Repeated ones name no element.
        coords.append(labels if usable else tuple(map(str, range(size))))
    return Variable(name, tuple(coords), dims, tuple(typed))


def _require_continuous_variables(model: pm.Model) -> None:
    """Refuse a model with no free variable, or with one that no integral can take."""
    if not model.free_RVs:
        raise NoPosterior("The model has no free variables, so it has no posterior.")
    for rv in model.basic_RVs:
        if not isinstance(rv.type, pt.TensorType):
            problem = "comes from pymc.dims: write it with the plain distributions and dims="
        elif isinstance(rv.owner.op, MinibatchRandomVariable):
            problem = "has a total_size, which rescales its density: give it all the rows"
        elif isinstance(rv.owner.op, SimulatorRV):
            problem = "is a Simulator, which has no fixed density"
        elif rv in model.observed_RVs or rv.dtype == "float64":
            continue
        elif rv.dtype.startswith("float"):
            problem = f"is {rv.dtype}: build the model in float64"
        else:
            problem = f"is discrete ({name_of(rv)}): sum it out of the model"
        raise NoPosterior(f"{rv.name} {problem}.")
