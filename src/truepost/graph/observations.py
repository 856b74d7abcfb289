"""A model's observed variables at new data: their distributions' parameters, as functions of θ."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from truepost.arrays import Array
from truepost.graph.distributions import name_of
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import free_variable
from truepost.graph.families import LIKELIHOODS, ModelPrediction
from truepost.graph.limits import UnsupportedModel
from truepost.graph.new_data import NewData
from truepost.graph.reading import data_of
from truepost.graph.reported import Reported
from truepost.graph.rules import in_words, obstacle_to_affine
from truepost.graph.system import System
from truepost.posterior import Posterior, Prediction

MOST_ROWS = 20_000


class Observations:
    """What a posterior needs of its model in order to predict.

    `scalars` has the shapes of the variables in θ, and `system` is None where none is Gaussian.
    """

    def __init__(
        self, model: pm.Model, scalars: Mapping[str, tuple[int, ...]], system: System | None
    ) -> None:
        self.model, self.scalars, self.system = model, scalars, system
        self.fitted = data_of(model)  # The user may change the model's own later.
        self.free = {model[name]: free_variable(name, shape) for name, shape in scalars.items()}
        if system:
            self.free |= {each.rv: each.value for each in system.reading.unknowns.values()}

    def predict(self, name: str, data: Mapping[str, ArrayLike], posterior: Posterior) -> Prediction:
        """Predict the observed variable `name` at new `data`, or say why that cannot be done."""
        observed = {rv.name: rv for rv in self.model.observed_RVs}
        if name not in observed and f"{name}_observed" in observed:
            raise UnsupportedModel(
                f"{name} has missing values, so PyMC has split it in two and it cannot be "
                "predicted. Build the model without those rows."
            )
        if name not in observed:
            names = in_words(observed)
            raise ValueError(f"{name} is not one of the model's observed variables: {names}.")
        if (family := LIKELIHOODS.get(type(observed[name].owner.op))) is None:
            raise UnsupportedModel(
                f"{name} is {name_of(observed[name])}, and only these observations can be "
                f"predicted: {', '.join(each.name for each in LIKELIHOODS.values())}."
            )
        point = {name: values[0] for name, values in posterior.draws(1, seed=0).items()}
        reader = NewData(self.model, observed[name], self.fitted, point)
        parameters = reader.parameters(reader.read(data), self.free)
        shape = np.broadcast_shapes((1,), *(each.shape for each in parameters))
        if (rows := int(np.prod(shape))) > MOST_ROWS or not rows:
            raise ValueError(f"Predict from 1 to {MOST_ROWS:,} values at a time, not {rows:,}.")
        block = frozenset(self.system.block if self.system else ())
        if obstacle := obstacle_to_affine(parameters, block, f"the new mean of {name}"):
            raise UnsupportedModel(f"{name} cannot be predicted here: {obstacle.reason}.")
        # Only a Normal's mean, which comes first, can depend on the block.
        mean = parameters.pop(0) if parameters[0].depends & block else None
        program = Program(parameters)
        reported = mean and self.system and Reported(self.system, [mean])

        def flat(values: Array, own: tuple[int, ...]) -> Array:
            padded = values.reshape(len(values), *[1] * (len(shape) - len(own)), *own)
            return np.broadcast_to(padded, (len(values), *shape)).reshape(-1, rows).astype(float)

        def given(theta: Array) -> list[Array]:
            values = program(split(self.scalars, theta), len(theta))
            values = [flat(each, each.shape[1:]) for each in values]
            if not (mean and reported):
                return [*values, np.zeros((len(theta), rows))]
            found = reported.given(theta)
            means, variances = flat(found.means, mean.shape), flat(found.variances, mean.shape)
            return [means, *values, variances]

        scales = posterior.scales if mean else posterior.finest_scales
        prediction = ModelPrediction(family, shape, scales, given)
        if len(impossible := prediction.impossible_rows()):
            raise ValueError(
                f"These data can put the {family.name} parameters of {name} out of range, in "
                f"{len(impossible):,} of {rows:,} rows, first at position {impossible[0]}. Check "
                "the data, or use a link that keeps the parameters in range."
            )
        return prediction
