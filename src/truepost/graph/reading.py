"""Read a PyMC model as a product of densities, and choose its Gaussian block."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.basic import conditional_logp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType

from truepost.graph import distributions
from truepost.graph.continuity import require_density
from truepost.graph.distributions import GaussianFactor
from truepost.graph.expressions import Expression, Translator, free_variable
from truepost.graph.limits import (
    MOST_GAUSSIAN_VALUES,
    MOST_SCALARS,
    MOST_SHARED_VALUES,
    NoPosterior,
    UnsupportedModel,
    too_dense,
)
from truepost.graph.rules import Obstacle, in_words, obstacle_to_affine, obstacle_to_fixed
from truepost.posterior import Variable


@dataclass(frozen=True, eq=False)
class Unknown:
    """A free variable. `value` is `coordinates`, unless it is tied to fewer by a constraint."""

    rv: Any
    coordinates: Expression
    value: Expression
    gaussian: bool

    @property
    def is_tied(self) -> bool:
        return self.value is not self.coordinates


@dataclass(frozen=True, eq=False)
class ModelReading:
    """The joint density is the product of the Gaussian `factors` and of exp(`others`).

    Each comes with words for where it is in the model.
    """

    model: pm.Model
    unknowns: Mapping[str, Unknown]
    factors: tuple[tuple[str, GaussianFactor[Expression]], ...]
    others: tuple[tuple[str, Expression], ...]
    normalised: bool
    translate: Translator

    def size(self, names: frozenset[str]) -> int:
        """Count the coordinates of these unknowns."""
        return sum(self.unknowns[name].coordinates.size for name in names)


def variable_of(model: pm.Model, name: str, shape: tuple[int, ...]) -> Variable:
    """Describe one of the model's arrays, with the labels that its dims have in the model."""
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


def shapes_of(model: pm.Model) -> dict[str, tuple[int, ...]]:
    """Give the shapes of the free variables, and of their unconstrained values, by name."""
    _require_a_density(model)
    return {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}


def data_of(model: pm.Model) -> dict[Any, np.ndarray]:
    """Copy the present values of the model's `pm.Data` and dims' lengths, which may change."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    inputs = graph_inputs([*model.named_vars.values(), *observed])
    return {each: each.get_value() for each in inputs if isinstance(each, TensorSharedVariable)}


def translator_of(model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> Translator:
    """Make a translator in which free variables are unknowns, and observed ones are constants."""
    translate = Translator({rv: free_variable(rv.name, shapes[rv.name]) for rv in model.free_RVs})
    for rv in model.observed_RVs:
        translate.known[rv] = translate(model.rvs_to_values[rv], rv.name)
    return translate


def plain_densities(model: pm.Model) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Make a tensor for each variable's untransformed value, and PyMC's log density of each."""
    values = {rv: rv.type(rv.name) for rv in model.free_RVs}
    values |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    try:
        return values, conditional_logp(values)
    except (NotImplementedError, RuntimeError) as error:
        raise UnsupportedModel(f"PyMC has no density for this model: {error}") from error


def read(model: pm.Model) -> ModelReading:
    """Turn every density of the model into expressions, and say which ones are Gaussian."""
    shapes = shapes_of(model)
    _require_a_readable_size(model, shapes)
    translate = translator_of(model, shapes)
    coordinates, symbolic = {rv: translate.known[rv] for rv in model.free_RVs}, {}
    for rv in model.free_RVs:
        transform, free = model.rvs_to_transforms[rv], model.rvs_to_values[rv]
        if tied := distributions.zero_sum_factor(rv, transform, free):
            translate.known[free] = coordinates[rv] = free_variable(rv.name, shapes[free.name])
            translate.known[rv] = translate(transform.backward(free), rv.name)
            symbolic[rv] = [tied]
    for rv in model.observed_RVs:
        if unknown := translate.known[rv].depends:
            raise UnsupportedModel(
                f"The observed values of {rv.name} depend on {in_words(unknown)}: "
                "move that into its mean."
            )

    unknowns = {}
    for rv in model.free_RVs:
        cut = False
        if rv not in symbolic:
            cut = distributions.is_cut(rv, model.rvs_to_transforms[rv], translate)
            require_density(rv, model, translate)
            symbolic[rv] = _gaussian_factors(rv)
        gaussian = symbolic[rv] is not None and not cut
        unknowns[rv.name] = Unknown(rv, coordinates[rv], translate.known[rv], gaussian)
    symbolic |= {rv: _gaussian_factors(rv) for rv in model.observed_RVs}

    factors = []
    for rv, parts in symbolic.items():
        for part in parts or ():
            residual, spread = translate(part.residual, rv.name), translate(part.spread, rv.name)
            factors.append((rv.name, GaussianFactor(residual, spread, part.joint)))
    others = _other_densities(model, [rv for rv in symbolic if symbolic[rv] is None], translate)
    normalised = distributions.has_evidence(model, translate)
    return ModelReading(model, unknowns, tuple(factors), tuple(others), normalised, translate)


def choose_block(reading: ModelReading, most: int = MOST_SCALARS) -> frozenset[str]:
    """Choose the Gaussian block that leaves the fewest scalars to be integrated numerically.

    A Normal variable that stands in the way of the proof is counted as a scalar like any other.
    """
    everything = frozenset(reading.unknowns)
    scalars = frozenset(name for name in everything if not reading.unknowns[name].gaussian)
    tries: list[tuple[frozenset[str], tuple[str, ...]]] = [(scalars, ())]
    while True:
        tries.sort(key=lambda attempt: -reading.size(attempt[0]))
        scalars, reasons = tries.pop()
        if reading.size(scalars) > most:
            raise _too_many_scalars(reading, scalars, reasons, most)
        block = everything - scalars
        obstacle = next(filter(None, _obstacles(reading, block)), None)
        if obstacle is None:
            if reading.size(block) > MOST_GAUSSIAN_VALUES:
                raise _too_large(reading.size(block))
            return block
        tries += [(scalars | way, (*reasons, obstacle.reason)) for way in obstacle.ways_out]


def _obstacles(reading: ModelReading, block: frozenset[str]) -> Iterator[Obstacle | None]:
    """Try each step of the proof for this block. A step that succeeds gives None."""
    for where, density in reading.others:
        yield obstacle_to_fixed(density, block, where)
    for name, factor in reading.factors:
        spread = "covariance" if factor.joint else "sd"
        yield obstacle_to_fixed(factor.spread, block, f"the {spread} of {name}")
    for name, factor in reading.factors:
        yield obstacle_to_affine([factor.residual], block, f"the mean of {name}")


def _require_a_density(model: pm.Model) -> None:
    """Refuse a model with no free variable, or with one that no integral can take."""
    if not model.free_RVs:
        raise NoPosterior("The model has no free variables, so it has no posterior.")
    for rv in model.basic_RVs:
        if not isinstance(rv.type, TensorType):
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
            problem = f"is discrete ({distributions.name_of(rv)}): sum it out of the model"
        raise NoPosterior(f"{rv.name} {problem}.")


def _require_a_readable_size(model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Reading works out every array once, so what is plainly too large is refused before it."""
    total = sum(int(np.prod(shapes[rv.name])) for rv in model.free_RVs)
    if total > MOST_GAUSSIAN_VALUES + MOST_SHARED_VALUES:
        raise _too_large(total)
    if total <= 2 * MOST_SHARED_VALUES:
        return
    for rv in model.free_RVs:
        if getattr(rv.owner.op, "ndim_supp", 0) and shapes[rv.name][-1] > 2 * MOST_SHARED_VALUES:
            raise too_dense(f"{rv.name} has {shapes[rv.name][-1]:,} values that are tied together")
    require_no_vast_matrix([*model.basic_RVs, *model.potentials])


def require_no_vast_matrix(variables: list[Any]) -> None:
    """Refuse a vast matrix, such as a Gaussian process's covariance at thousands of points."""
    for each in ancestors(variables):
        sides = [side or 0 for side in getattr(each.type, "shape", ())]
        if sum(side > MOST_SHARED_VALUES for side in sides) > 1:
            raise too_dense(f"The model has a {' × '.join(f'{n:,}' for n in sides)} matrix")


def _gaussian_factors(rv: Any) -> list[GaussianFactor[Any]] | None:
    """Write a variable's density as Gaussian factors, also where some observations are missing."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return distributions.gaussian_factors(rv, rv)
    # The observed and the missing part share one density, which goes with the first.
    (distribution, mask), (observed, missing) = rv.owner.inputs, rv.owner.outputs
    whole = pt.zeros(pm.pytensorf.constant_fold([distribution.shape], False)[0])
    factors = distributions.gaussian_factors(
        distribution, whole[mask].set(missing)[~mask].set(observed)
    )
    return factors if rv is observed or factors is None else []


def _other_densities(
    model: pm.Model, rvs: list[Any], translate: Translator
) -> Iterator[tuple[str, Expression]]:
    """Translate PyMC's own log densities of these variables, and the Potentials."""
    if rvs:
        values, densities = plain_densities(model)
        translate.known |= {value: translate.known[rv] for rv, value in values.items()}
        for rv in rvs:
            where = f"the {distributions.name_of(rv)} density of {rv.name}"
            yield where, translate(pt.sum(densities[values[rv]]), rv.name)
    for potential in model.potentials:
        yield f"the Potential {potential.name}", translate(potential.sum(), potential.name)


def _too_large(size: int) -> UnsupportedModel:
    return UnsupportedModel(
        f"The model has {size:,} unknown values, and the limit is {MOST_GAUSSIAN_VALUES:,} "
        f"Gaussian ones and {MOST_SCALARS} others: check a smaller version of it."
    )


def _too_many_scalars(
    reading: ModelReading, scalars: frozenset[str], reasons: tuple[str, ...], most: int
) -> UnsupportedModel:
    causes = list(reasons)
    for name in sorted(scalars):
        unknown = reading.unknowns[name]
        if not unknown.gaussian:
            kind = distributions.name_of(unknown.rv)
            bounded = _gaussian_factors(unknown.rv) is not None
            causes.append(f"{name} is {kind}{', bounded by its transform' if bounded else ''}")
    return UnsupportedModel(
        f"The model has {reading.size(scalars)} values that are not jointly Gaussian, and at most "
        f"{most} can be integrated numerically: {'; '.join(causes[:8])}. "
        "Fix some at known values with pm.do, or simplify the model."
    )
