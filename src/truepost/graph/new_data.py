"""An observed variable's parameters at new values of a model's `pm.Data`.

New values stand for new cases, and must leave the meaning of the fitted parameters alone. So each
prediction may use only its own row of them. `x - x.mean()` does not, nor does a Gaussian process.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from truepost.arrays import Array
from truepost.graph.expressions import Expression
from truepost.graph.limits import UnreadableOperation, UnsupportedModel
from truepost.graph.reading import ModelGraph
from truepost.labels import Labels, align, labels_along, leading_labels
from truepost.wording import listed

# From the model's shared variables to their values.
type Data = Mapping[Any, np.ndarray]


class NewData:
    """Reads new data for the observed variable `rv`. It tries them at one posterior `draw`."""

    def __init__(self, graph: ModelGraph, rv: Any, draw: Mapping[str, Array]) -> None:
        self.graph, self.model, self.fitted, self.rv = graph, graph.model, graph.data, rv
        self._point = {each: Expression(draw[each.name][0]) for each in graph.unknowns}
        self._parameters = rv.owner.op.dist_params(rv.owner)
        # These are what the parameters use, with an observed variable standing for its values.
        used = set(ancestors(self._parameters, self.model.basic_RVs))
        self._used = used | set(ancestors(graph.observed[x] for x in used & graph.observed.keys()))

    def read(self, data: Mapping[str, Any]) -> Data:
        """Check the new values, and give them by variable in the model's own order and type."""
        if not isinstance(data, Mapping | pd.DataFrame):
            raise ValueError("Give the new data as a dict, from each pm.Data's name to its values.")
        settable = {each.name: each for each in self.model.data_vars if each in self.fitted}
        if unknown := listed(name for name in data if name not in settable):
            names = listed(settable) or "none"
            raise ValueError(f"{unknown} is not one of the model's pm.Data: {names}.")
        given = {settable[name]: data[name] for name in data}
        new, used = {each: self._values(each, given) for each in given}, self._used
        changed = [each for each in new if not np.array_equal(new[each], self.fitted[each])]
        # PyMC's users give the observations a placeholder, to set their shape.
        placeholder = self.graph.observed[self.rv] if used & new.keys() else None
        if unused := listed(sorted(each.name for each in set(changed) - used - {placeholder})):
            raise ValueError(
                f"New values of {unused} would change nothing: {self.rv.name} does not "
                "use them, or does so only through another variable that is already fitted, such "
                "as a Gaussian process or an observed one. Leave them out."
            )
        new = {each: new[each] for each in new if each in used}
        lookups = [x.owner for x in used if x.owner and isinstance(x.owner.op, AdvancedSubtensor)]
        for each in new.keys() & {index for node in lookups for index in node.inputs[1:]}:
            if (new[each] < 0).any() and (self.fitted[each] >= 0).all():
                raise ValueError(
                    f"{each.name} is an index, and some of its new values are negative, as pandas "
                    "codes an unknown group. Only the model's own groups can be predicted."
                )
        if changed:
            self._require_separate_cases(new)
        return new

    def parameters(self, new: Data, free: Mapping[Any, Expression]) -> list[Expression]:
        """Write the distribution's parameters in terms of these expressions for the unknowns."""
        known = {each: Expression(values) for each, values in new.items()} | {**free}
        try:
            translate = self.graph.translator(known, self._used & self.graph.observed.keys())
            return [translate(each, self.rv.name) for each in self._parameters]
        except UnreadableOperation as error:
            raise self._misfit() from error

    def _at_point(self, new: Data) -> Array:
        """Work out the parameters at the one draw, stacked along the last axis."""
        values = [np.atleast_1d(each.sample) for each in self.parameters(new, self._point)]
        try:
            return np.stack(np.broadcast_arrays(*values), axis=-1)
        except ValueError as error:
            raise self._misfit() from error

    def _require_separate_cases(self, new: Data) -> None:
        """Mix the new values with the fitted ones, and require that no row's parameters change."""
        before, after = self._at_point({}), self._at_point(new)
        # The rows lie along the first axis whose length differs, or else along the first axis.
        axis = int(np.argmax(np.not_equal(before.shape, after.shape)))
        counts = before.shape[axis], after.shape[axis]
        rows, tables = {}, []
        for each, values in new.items():
            lengths = list(zip(self.fitted[each].shape, values.shape, strict=True))
            if along := [i for i, pair in enumerate(lengths) if pair in (counts, (counts[0], 1))]:
                rows[each] = along[0]
            elif values.ndim and not np.array_equal(values, self.fitted[each]):
                tables.append(each)

        if rows:
            old = {each: _fitted_rows(self.fitted[each], new[each], i) for each, i in rows.items()}
            both = {each: np.concatenate([new[each], old[each]], i) for each, i in rows.items()}
            together = self._at_point({**new, **both})
            apart = np.concatenate([after, self._at_point({**new, **old})], axis)
            if together.shape != apart.shape:
                raise self._misfit()
            if not _close(together, apart).all():
                raise self._not_separate([*rows])

        # A table, such as a value for each group, is looked up by the rows and keeps its length.
        variables = self._used & set(self.model.basic_RVs)
        priors = set(ancestors(x for rv in variables for x in rv.owner.inputs))
        for each in tables:
            old = np.resize(self.fitted[each], new[each].shape)
            half = np.arange(old.size).reshape(old.shape) < old.size / 2
            unchanged = self._at_point({**new, each: old})
            mixed = self._at_point({**new, each: np.where(half, old, new[each])})
            if each in priors or not (_close(mixed, after) | _close(mixed, unchanged)).all():
                raise self._not_separate([each])

    def _not_separate(self, data: list[Any]) -> UnsupportedModel:
        return UnsupportedModel(
            f"New values of {listed(each.name for each in data)} would change what the fitted "
            f"parameters mean: {self.rv.name} uses several rows together, as in x - x.mean(), or "
            "a prior uses them too. Work such things out from the fitted data with NumPy, so "
            "that the model holds them as constants."
        )

    def _misfit(self) -> ValueError:
        needed = [each.name for each in self.model.data_vars if each in self._used]
        return ValueError(
            f"The new data do not fit together in {self.rv.name}, or an index is out of range. "
            "Whatever has a value for each row must be a pm.Data, and be given: it uses "
            f"{listed(needed)}. A variable with a value for each fitted "
            "row, such as a Gaussian process, has none for new rows."
        )

    def _dims(self, variable: Any) -> tuple[Any, ...]:
        return tuple(self.model.named_vars_to_dims.get(variable.name) or (None,))

    def _rows(self, variable: Any, given: Mapping[Any, Any]) -> Labels:
        """Find the labels for a variable's first axis.

        They are the model's own if a free variable has that dim, and else those of the other new
        data.
        """
        dim, length = self._dims(variable)[0], self.fitted[variable].shape[:1]
        if dim and any(dim in self._dims(rv) for rv in self.model.free_RVs):
            return self.model.coords.get(dim)
        return leading_labels(
            labels_along(values)
            for each, values in given.items()
            if self.fitted[each].shape[:1] == length
            and (not dim or self._dims(each)[0] in (dim, None))
        )

    def _values(self, variable: Any, given: Mapping[Any, Any]) -> np.ndarray:
        """Align one variable's new values by their labels, and check their shape and type."""
        name, old = variable.name, self.fitted[variable]
        columns = map(self.model.coords.get, self._dims(variable)[1:])
        expected = [self._rows(variable, given), *columns]
        values = align(given[variable], expected, name, "the model's coords or the other new data")
        try:
            array = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The new values of {name} are not numbers.") from error
        if array.ndim != old.ndim or not array.size:
            raise ValueError(f"{name} had shape {old.shape}, so it cannot have {array.shape}.")
        if not np.isfinite(array).all():
            raise ValueError(f"The new values of {name} include NaN or infinite ones.")
        if old.dtype.kind != "f" and (array != array.round()).any():
            raise ValueError(
                f"{name} holds whole numbers in the model, but its new values are not."
            )
        return array if old.dtype.kind == "f" else array.astype(np.int64)


def _fitted_rows(fitted: np.ndarray, new: np.ndarray, axis: int) -> np.ndarray:
    """Repeat or cut the fitted values to the new shape, along every axis but that of the rows."""
    return np.resize(fitted, (*new.shape[:axis], fitted.shape[axis], *new.shape[axis + 1 :]))


def _close(one: Array, other: Array) -> np.ndarray:
    """Find where they are equal but for rounding, judged by each parameter's largest value."""
    sizes = np.abs(np.nan_to_num(other, posinf=0, neginf=0)).reshape(-1, other.shape[-1])
    return np.isclose(one, other, rtol=0, atol=1e-11 * sizes.max(axis=0), equal_nan=True)
