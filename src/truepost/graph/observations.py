"""A model's observed variables at new data: their distributions' parameters, as functions of θ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from truepost.arrays import Array
from truepost.graph.distributions import name_of
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import Expression, Translator, free_variable
from truepost.graph.families import FAMILIES, FamilyPrediction, Given
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import Reading, data_of
from truepost.graph.reported import Reported
from truepost.graph.rules import listing, obstacle_to_affine
from truepost.graph.system import System
from truepost.labels import Labels, align, labels_along, leading_labels
from truepost.posterior import Posterior, Prediction

MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Observations:
    """`known` has the free variables and the data as they were, and `scalars` the shapes in θ."""

    model: pm.Model
    known: Mapping[Any, Expression]
    scalars: Mapping[str, tuple[int, ...]]
    system: System | None = None

    @classmethod
    def of(cls, reading: Reading, system: System) -> Self:
        free = {each.rv: each.value for each in reading.unknowns.values()}
        return cls(reading.model, free | _data(reading.model), system.scalars, system)

    @classmethod
    def without_block(cls, model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> Self:
        free = {model[name]: free_variable(name, shape) for name, shape in shapes.items()}
        return cls(model, free | _data(model), shapes)

    def predict(self, name: str, data: Mapping[str, ArrayLike], posterior: Posterior) -> Prediction:
        observed = {rv.name: rv for rv in self.model.observed_RVs}
        if name not in observed and f"{name}_observed" in observed:
            raise UnsupportedModel(
                f"{name} has missing values, so PyMC has split it in two and it cannot be "
                "predicted. Build the model without those rows."
            )
        if name not in observed:
            held = listing(observed) if observed else "none"
            raise ValueError(f"{name} is not one of the model's observed variables: {held}.")
        if (family := FAMILIES.get(type(observed[name].owner.op))) is None:
            raise UnsupportedModel(
                f"{name} is {name_of(observed[name])}, and only these observations can be "
                f"predicted: {', '.join(each.name for each in FAMILIES.values())}."
            )
        parameters, shape = self._parameters(observed[name], data)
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

        def given(theta: Array) -> Given:
            values = program(split(self.scalars, theta), len(theta))
            values = [flat(each, each.shape[1:]) for each in values]
            if not (mean and reported):
                return Given(values, np.zeros((len(theta), rows)))
            found = reported.given(theta)
            means, variances = flat(found.means, mean.shape), flat(found.variances, mean.shape)
            return Given([means, *values], variances)

        scales = posterior.scales if mean else posterior.finest_scales
        prediction = FamilyPrediction(family, shape, scales, given)
        if len(impossible := prediction.impossible_rows()):
            raise ValueError(
                f"These data can put the {family.name} parameters of {name} out of range, in "
                f"{len(impossible):,} of {rows:,} rows, first at position {impossible[0]}. Check "
                "the data, or use a link that keeps the parameters in range."
            )
        return prediction

    def _parameters(
        self, rv: Any, data: Mapping[str, ArrayLike]
    ) -> tuple[list[Expression], tuple[int, ...]]:
        """The distribution's parameters at the new data, and the shape that they make together."""
        model, own = self.model, rv.owner.op.dist_params(rv.owner)
        if not isinstance(data, Mapping | pd.DataFrame):
            raise ValueError("Give the new data as a dict, from each pm.Data's name to its values.")
        given = {self._variable(name): data[name] for name in data}
        new = {each: self._values(each, given) for each in given}
        translate = Translator({**self.known, **new})
        for each in model.observed_RVs:
            translate.known[each] = translate(model.rvs_to_values[each], each.name)
        inputs = set(ancestors(own, model.basic_RVs))
        for each in new.keys() & _indices(inputs):
            if (new[each].sample < 0).any() and (self.known[each].sample >= 0).all():
                raise ValueError(
                    f"{each.name} is an index, and some of its new values are negative, as pandas "
                    "codes an unknown group. Only the model's own groups can be predicted."
                )
        needed = [each.name for each in model.data_vars if each in inputs]
        misfit = ValueError(
            f"The new data do not fit together in {rv.name}, or an index is out of range. Whatever "
            f"has a value for each row must be a pm.Data, and be given: it uses "
            f"{listing(needed) if needed else 'none'}."
        )
        try:
            parameters = [translate(each, rv.name) for each in own]
            shape = np.broadcast_shapes((1,), *(each.shape for each in parameters))
        except UnsupportedModel:
            raise
        except (ValueError, IndexError, AssertionError) as error:
            raise misfit from error
        # One new row would broadcast against the old rows of whatever was not given.
        shrunk = [
            x for x in new if x in inputs and new[x].shape[:1] == (1,) != self.known[x].shape[:1]
        ]
        if any(self.known[x].shape[0] == shape[0] for x in shrunk):
            raise misfit
        return parameters, shape

    def _variable(self, name: str) -> Any:
        settable = {each.name: each for each in self.model.data_vars if each in self.known}
        if name not in settable:
            held = listing(settable) if settable else "none"
            raise ValueError(f"{name} is not one of the model's pm.Data: {held}.")
        return settable[name]

    def _dims(self, variable: Any) -> tuple[Any, ...]:
        return tuple(self.model.named_vars_to_dims.get(variable.name) or (None,))

    def _rows(self, variable: Any, given: Mapping[Any, Any]) -> Labels:
        """The labels of its first axis: a free variable's, or else those of the other new data."""
        dim, length = self._dims(variable)[0], self.known[variable].shape[:1]
        if dim and any(dim in self._dims(rv) for rv in self.model.free_RVs):
            return self.model.coords.get(dim)
        return leading_labels(
            labels_along(values)
            for each, values in given.items()
            if self.known[each].shape[:1] == length
            and (not dim or self._dims(each)[0] in (dim, None))
        )

    def _values(self, variable: Any, given: Mapping[Any, Any]) -> Expression:
        name, old = variable.name, self.known[variable].sample
        columns = map(self.model.coords.get, self._dims(variable)[1:])
        expected = [self._rows(variable, given), *columns]
        values = align(given[variable], expected, name, "the model's coords or the other new data")
        try:
            array = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The new values of {name} are not numbers.") from error
        if array.ndim != old.ndim:
            raise ValueError(f"{name} had shape {old.shape}, so it cannot have {array.shape}.")
        if not np.isfinite(array).all():
            raise ValueError(f"The new values of {name} include NaN or infinite ones.")
        if old.dtype.kind != "f" and (array != array.round()).any():
            raise ValueError(
                f"{name} holds whole numbers in the model, but its new values are not."
            )
        return Expression(array if old.dtype.kind == "f" else array.astype(np.int64))


def _indices(graph: set[Any]) -> set[Any]:
    nodes = (each.owner for each in graph if each.owner)
    return {x for node in nodes if isinstance(node.op, AdvancedSubtensor) for x in node.inputs[1:]}


def _data(model: pm.Model) -> dict[Any, Expression]:
    return {each: Expression(value) for each, value in data_of(model).items()}
