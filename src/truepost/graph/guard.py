"""A second route to the same numbers: PyMC's own log density and Deterministics, at a few points.

The proof is what makes an answer exact. This catches a distribution or an operation that does not
mean what the rules assume.
"""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values

from truepost.arrays import EPSILON
from truepost.graph.evaluation import split
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import ModelReading, plain_densities
from truepost.graph.system import System
from truepost.posterior import Posterior

# Quantiles of the scalars, a row for each point.
_LEVELS = np.array([[0.5, 0.4, 0.6], [0.1, 0.8, 0.3], [0.9, 0.2, 0.85]])
# PyMC keeps some of a density's constants in single precision.
_SINGLE = 1e-6


def confirm(system: System, posterior: Posterior) -> None:
    """Require log p(s, data) + log p(x | s, data) to be the model's own log p(x, s, data)."""
    reading = system.reading
    shapes = {variable.name: variable.shape for variable in posterior.variables}
    evaluate, rng = _own_values(reading, list(shapes)), np.random.default_rng(0)
    points = posterior.scales.from_uniform(_LEVELS[:, : len(posterior.scales.names)])
    for point in points[:, None]:
        (_, solved, _), gaussians = next(system.solved(point)), posterior.given(point)
        white = rng.standard_normal(system.size)
        conditional = solved.log_det[0] - (white @ white + system.size * np.log(2 * np.pi)) / 2
        derived = system.log_density(point)[0] + conditional

        padded = np.pad(white, (0, gaussians.normals - len(white)))
        drawn = split(shapes, gaussians.colour(padded[None])[0])
        named = drawn | split(system.scalars, point[0])
        with np.errstate(all="ignore"):
            own, *values = evaluate(*(named[name] for name in reading.unknowns))

        # This is what rounding x does to the sum of squares, as where a large offset cancels.
        x = np.hstack([[], *(drawn[name].ravel()[: len(at)] for name, at in system.block.items())])
        terms = system.sizes(point[0], x)
        rounding = 100 * EPSILON * np.linalg.norm(terms) * np.sqrt(1 + solved.squares[0] + len(x))
        elements = 10 + sum(factor.residual.size for _, factor in reading.factors)
        if not abs(derived - own) <= _SINGLE * (abs(own) + elements) + rounding:
            raise _misread(f"log density is {derived:.10g} where the model's own is {own:.10g}")
        sizes = split(shapes, np.abs(gaussians.means[0]) + np.sqrt(gaussians.variances[0]))
        for name, value in zip(shapes, values, strict=True):
            if (np.abs(value - drawn[name]) > _SINGLE * sizes[name].max(initial=0) + 1e-12).any():
                raise _misread(f"values of {name} differ from the model's own")


def _own_values(reading: ModelReading, names: list[str]) -> Any:
    """Make PyMC's own function from the free variables to the log density and these values."""
    model = reading.model
    values, densities = plain_densities(model)
    wanted = [*model.potentials, *(model[name] for name in names)]
    found = replace_rvs_by_values(wanted, rvs_to_values=values)
    terms = [*densities.values(), *found[: len(model.potentials)]]
    outputs = [pt.add(*map(pt.sum, terms)), *found[len(model.potentials) :]]
    inputs = [values[rv] for rv in model.free_RVs]
    # For a few evaluations, NumPy is quicker than compiling.
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")


def _misread(difference: str) -> UnsupportedModel:
    return UnsupportedModel(
        f"The derived {difference}, so no answer is given: the model is too ill-conditioned, or is "
        "misread."
    )
