"""Choose a model's Gaussian block, and prove that it is Gaussian given the other variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import multivariate, transforms
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph import ancestors

from truepost.graph.distributions import name_of
from truepost.graph.expressions import Expression, Translator, free_variable
from truepost.graph.limits import MOST_ENTRIES, MOST_SHARED_VALUES, UnsupportedModel, too_dense
from truepost.graph.reading import ModelGraph
from truepost.graph.rules import Obstacle, entering, obstacle_to_affine
from truepost.wording import listed

MOST_GAUSSIAN_VALUES = 20_000
# What a factor's spread is called, by whether the factor is joint.
_SPREADS = {False: "sd", True: "covariance"}


class GaussianFactor(NamedTuple):
    """A Gaussian density of `residual`, about 0.

    `spread` is an sd for each element or, if `joint`, the covariance along the last axis. Both are
    PyTensor's tensors at first, and `find_block` translates them into expressions.
    """

    residual: Any
    spread: Any
    joint: bool = False


class GaussianBlock(NamedTuple):
    """The variables with these `names` are Gaussian given the others. By default there are none.

    The joint density is the product of the Gaussian `factors`, each beside its variable's name, and
    of exp(`others`). To `translate`, the unknowns of a ZeroSumNormal are its coordinates.
    """

    translate: Translator
    names: frozenset[str] = frozenset()
    factors: Sequence[tuple[str, GaussianFactor]] = ()
    others: Sequence[Expression] = ()


def find_block(graph: ModelGraph, most_scalars: int) -> GaussianBlock:
    """Find the block that leaves the fewest scalars to be integrated numerically.

    A Normal variable that stands in the way of the proof is counted as a scalar like any other.
    """
    _require_a_readable_size(graph, most_scalars)
    model, transform_of = graph.model, graph.model.rvs_to_transforms
    translate = graph.translator(graph.unknowns, graph.observed)
    for rv in graph.observed:
        if unknown := listed(sorted(translate.known[rv].depends)):
            raise UnsupportedModel(
                f"The observed values of {rv.name} depend on {unknown}: move that into its mean."
            )
    gaussian = {rv: gaussian_factors(rv, rv) for rv in model.basic_RVs}
    tied = [rv for rv in model.free_RVs if _is_zero_sum(rv, transform_of[rv])]
    for rv in tied:
        coordinates = model.rvs_to_values[rv]
        translate.known[coordinates] = free_variable(rv.name, graph.free_shapes[rv.name])
        translate.known[rv] = translate(transform_of[rv].backward(coordinates), rv.name)
        gaussian[rv] = [GaussianFactor(coordinates, rv.owner.inputs[2])]

    factors, others, scalars = [], {}, {}
    for each in (*model.basic_RVs, *model.potentials):
        if (parts := gaussian.get(each)) is not None:
            factors += [(each.name, _translated(part, translate, each.name)) for part in parts]
        else:
            kind = f"{name_of(each)} density of" if each in gaussian else "Potential"
            others[f"the {kind} {each.name}"] = translate(graph.densities[each], each.name)
    for rv in model.free_RVs:
        if gaussian[rv] is None or rv in graph.cut:
            cut = f" with the transform {type(transform_of[rv]).__name__}"
            scalars[rv.name] = f"{rv.name} is {name_of(rv)}{cut if rv in graph.cut else ''}"

    def obstacles(block: frozenset[str]) -> Iterator[Obstacle]:
        """Try each step of the proof for this block, and give what stops any of them."""
        spreads = [(f"the {_SPREADS[x.joint]} of {name}", x.spread) for name, x in factors]
        for where, expression in (*others.items(), *spreads):
            if used := expression.depends & block:
                yield entering(used, where)
        for name, factor in factors:
            if obstacle := obstacle_to_affine([factor.residual], block, f"the mean of {name}"):
                yield obstacle

    def size(names: Mapping[str, str]) -> int:
        return sum(graph.sizes[name] for name in names)

    # Each try has some scalars, with the reason why each is one. The smallest goes first.
    tries = [scalars]
    while size(scalars := tries.pop()) <= most_scalars:
        block = frozenset(graph.sizes.keys() - scalars.keys())
        if obstacle := next(obstacles(block), None):
            tries += [dict.fromkeys(way, obstacle.reason) | scalars for way in obstacle.ways_out]
            tries.sort(key=size, reverse=True)
        elif outside := listed(rv.name for rv in tied if rv.name in scalars):
            raise UnsupportedModel(f"The ZeroSumNormal {outside} must enter the model affinely.")
        else:
            return GaussianBlock(translate, block, factors, [*others.values()])
    raise UnsupportedModel(
        f"The model has {size(scalars)} values that are not jointly Gaussian, and at most "
        f"{most_scalars} can be integrated: {'; '.join([*dict.fromkeys(scalars.values())][:8])}. "
        "Fix some at known values with pm.do, or simplify the model."
    )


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


def _is_zero_sum(rv: Any, transform: Any) -> bool:
    """Tell whether this is a ZeroSumNormal, whose transform's coordinates are plain Normals."""
    if type(rv.owner.op) is not multivariate.ZeroSumNormalRV:
        return False
    axes = transform.zerosum_axes if type(transform) is transforms.ZeroSumTransform else ()
    if sorted(axes) != list(range(-(rv.owner.op.ndim_supp or 0), 0)):
        raise UnsupportedModel(f"The ZeroSumNormal {rv.name} needs its default transform.")
    return True


def require_no_vast_matrix(variables: list[Any]) -> None:
    """Refuse a vast matrix, such as a Gaussian process's covariance at thousands of points."""
    for each in ancestors(variables):
        sides = [side or 0 for side in getattr(each.type, "shape", ())]
        if sum(side > MOST_SHARED_VALUES for side in sides) > 1:
            raise too_dense(f"The model has a {' × '.join(f'{n:,}' for n in sides)} matrix")


def _require_a_readable_size(graph: ModelGraph, most_scalars: int) -> None:
    """Translating works out every array once, so what is plainly too large is refused before it."""
    if (total := sum(graph.sizes.values())) > MOST_GAUSSIAN_VALUES + most_scalars:
        raise UnsupportedModel(
            f"The model has {total:,} unknown values, and the limit is {MOST_GAUSSIAN_VALUES:,} "
            f"Gaussian ones and {most_scalars} others: check a smaller version of it."
        )
    for name, shape in graph.shapes.items():
        if graph.model[name].owner.op.ndim_supp and shape[-1] > 2 * MOST_SHARED_VALUES:
            raise too_dense(f"{name} has {shape[-1]:,} values that are tied together")
    if total > 2 * MOST_SHARED_VALUES:
        require_no_vast_matrix([*graph.model.basic_RVs, *graph.model.potentials])


def _translated(factor: GaussianFactor, translate: Translator, name: str) -> GaussianFactor:
    """Translate a factor. One with a fixed covariance becomes that of independent residuals."""
    residual, spread, joint = factor
    if joint:
        own, covariance = translate(residual, name), translate(spread, name)
        if covariance.depends or own.size * own.shape[-1] > MOST_ENTRIES:
            return GaussianFactor(own, covariance, joint)
        root: Any = pt.linalg.cholesky(pt.cast(spread, "float64"))
        identity: Any = pt.eye(own.shape[-1])
        inverse: Any = pt.linalg.solve_triangular(root, identity, lower=True)
        spread = pt.diagonal(root, axis1=-2, axis2=-1)
        residual = (inverse @ residual[..., None])[..., 0] * spread
    sds = pt.second(residual, pt.cast(spread, "float64"))
    return GaussianFactor(translate(residual, name), translate(sds, name))
