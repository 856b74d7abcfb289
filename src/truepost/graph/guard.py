"""A second route to the same numbers: PyMC's own log density and Deterministics, at a few points.

The proof is what makes an answer exact. This catches a distribution or an operation that does not
mean what the rules assume.
"""

from typing import Any

import numpy as np
import pytensor
from pytensor.graph.replace import graph_replace

from truepost.arrays import EPSILON, Array
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import Reading
from truepost.graph.system import System
from truepost.integrate.levels import SolvedLevels
from truepost.posterior import Posterior

# Quantiles of the scalars, a row for each point.
_LEVELS = np.array([[0.5, 0.4, 0.6], [0.1, 0.8, 0.3], [0.9, 0.2, 0.85]])
# PyMC keeps some of a density's constants in single precision.
_SINGLE = 1e-6


def confirm(reading: Reading, system: System, posterior: Posterior) -> None:
    """log p(s, data) + log p(x | s, data) must be the model's log p(x, s, data)."""
    evaluate = _own_values(reading, [variable.name for variable in posterior.variables])
    points = posterior.scales.from_uniform(_LEVELS[:, : len(posterior.scales.names)])
    rng = np.random.default_rng(0)
    for point in points[:, None]:
        _, solved, _ = next(system.solved(point))
        white = rng.standard_normal(system.size)
        x = _block(system, solved, white)
        conditional = solved.log_det[0] - (white @ white + system.size * np.log(2 * np.pi)) / 2
        derived = system.log_density(point)[0] + conditional

        named = {name: values[0] for name, values in system.named(point).items()}
        for name, positions in system.block.items():
            named[name] = x[positions].reshape(reading.unknowns[name].coordinates.shape)
        with np.errstate(all="ignore"):
            own, *values = evaluate(*(named[name] for name in reading.unknowns))

        # What rounding x does to the sum of squares, as where a large offset cancels.
        terms = system.sizes(point[0], x)
        rounding = 100 * EPSILON * np.linalg.norm(terms) * np.sqrt(1 + solved.squares[0] + len(x))
        elements = 10 + sum(factor.residual.size for _, factor in reading.factors)
        if not abs(derived - own) <= _SINGLE * (abs(own) + elements) + rounding:
            raise UnsupportedModel(
                f"The derived log density is {derived:.10g} where the model's own is {own:.10g}, "
                "so no answer is given: the model is too ill-conditioned, or is misread."
            )
        _confirm_values(posterior, point, white, values)


def _block(system: System, solved: SolvedLevels, white: Array) -> Array:
    """The x that these standard normals stand for: the shared values' first, then the levels'."""
    x, layout = np.empty(system.size), system.layout
    shared, own = np.split(white, [len(layout.shared)])
    means, roots = solved.shared.gaussians()
    (centres,), (loadings,), (sds,) = solved.levels(means, roots)
    x[layout.shared] = means[0] + roots[0] @ shared
    x[layout.levels] = centres + loadings @ shared + sds * own
    return x


def _confirm_values(posterior: Posterior, point: Array, white: Array, own: list[Array]) -> None:
    gaussians, start = posterior.given(point), 0
    (derived,) = gaussians.colour(np.pad(white, (0, gaussians.normals - len(white)))[None])
    size = np.abs(gaussians.means[0]) + np.sqrt(gaussians.variances[0])
    for variable, values in zip(posterior.variables, own, strict=True):
        part = slice(start, start := start + values.size)
        if (
            np.abs(values.ravel() - derived[part]) > _SINGLE * size[part].max(initial=0) + 1e-12
        ).any():
            raise UnsupportedModel(
                f"The derived values of {variable.name} differ from the model's own, so no answer "
                "is given: the model is too ill-conditioned, or is misread."
            )


def _own_values(reading: Reading, names: list[str]) -> Any:
    """A function from the unknowns' coordinates to the model's log density and named values."""
    model, inputs, transformed = reading.model, [], {}
    own = {unknown.rv: unknown.rv.type() for unknown in reading.unknowns.values()}
    for unknown in reading.unknowns.values():
        rv = unknown.rv
        free, transform = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
        if transform is None or unknown.value is not unknown.coordinates:
            inputs.append(free)
            own[rv] = free if transform is None else transform.backward(free)
        else:
            inputs.append(own[rv])
            transformed[free] = transform.forward(own[rv], *rv.owner.inputs)
    # A bound may depend on other variables.
    transformed = {free: graph_replace(x, own, strict=False) for free, x in transformed.items()}
    outputs = [model.logp(jacobian=False), *model.replace_rvs_by_values([model[n] for n in names])]
    outputs = graph_replace(outputs, transformed, strict=False) if transformed else outputs
    # For a few evaluations, NumPy is quicker than compiling.
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
