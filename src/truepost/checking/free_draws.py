"""The draws of a model's free variables, and whether the model allows such values at all."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm

from truepost.arrays import Array
from truepost.graph.coordinates import transform_of
from truepost.graph.evaluation import Program
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import shapes_of, translator_of, variable_of
from truepost.verdict.draws import Draws
from truepost.verdict.matching import find

# Rounding in a file moves a draw off its constraint by less than this share of its size.
_ROUNDING = 1e-3


class FreeDraws:
    """Draws beside their model. Arrays have a row for each draw, and NaN for what is absent."""

    def __init__(self, draws: Draws, model: pm.Model) -> None:
        shapes, self._draws, self._model = shapes_of(model), draws, model
        self.shapes = {rv.name: shapes[rv.name] for rv in model.free_RVs}
        variables = tuple(variable_of(model, *each) for each in self.shapes.items())
        self._elements = find(draws, variables)[0]
        self.leading = next((x.shape for x in self._elements.values()), (1, 1))
        self._values = {name: self.of(name, shape) for name, shape in self.shapes.items()}
        self._translate = translator_of(model, shapes)

    def of(self, name: str, shape: tuple[int, ...]) -> Array:
        """Give the draws of a free variable or of a Deterministic."""
        variable = variable_of(self._model, name, shape)
        elements = self._elements if name in self.shapes else find(self._draws, (variable,))[0]
        absent = np.full(self.leading, np.nan)
        columns = np.broadcast_arrays(*(elements.get(label, absent) for label in variable.labels))
        return np.stack(columns, axis=-1).reshape(-1, *shape)

    def evaluate(self, tensor: Any, held: Mapping[str, Array] | None = None) -> Array:
        """Work out a tensor at each draw, with some free variables `held` at given values."""
        values = self._values | {name: value[None] for name, value in (held or {}).items()}
        program = Program([self._translate(tensor, str(tensor.name))])
        return program(values, int(np.prod(self.leading)))[0]

    def require_support(self) -> None:
        """Refuse draws that lie outside a variable's support."""
        for rv in self._model.free_RVs:
            given, shape = self._model.rvs_to_transforms[rv], self.shapes[rv.name]
            if transform := transform_of(rv, given, shape, keep_edges=False):
                with suppress(UnsupportedModel):  # A transform of the user's may be unreadable.
                    self._require_round_trip(rv, transform)

    def _require_round_trip(self, rv: Any, transform: Any) -> None:
        """A possible value comes back from its transform unchanged, and no other value does."""
        free = transform.forward(rv, *rv.owner.inputs)
        back, values = transform.backward(free, *rv.owner.inputs), self._values[rv.name]
        needed = self._translate(back, rv.name).depends
        needed -= {rv.name} if transform.ndim_supp == 0 else set()
        drawn = ~np.isnan(values)
        if not drawn.any() or any(np.isnan(self._values[name]).any() for name in needed):
            return
        sizes = np.nanmax(np.abs(values), axis=tuple(range(1, values.ndim)), keepdims=True)
        returned = np.abs(self.evaluate(back) - values) <= _ROUNDING * (sizes + np.median(sizes))
        if outside := (drawn & ~returned).reshape(len(values), -1).any(axis=1).sum():
            raise ValueError(
                f"{outside:,} of the {len(values):,} draws of {rv.name} lie outside its support, "
                "which may be a range, an order or a fixed sum. Are they on a transformed scale?"
            )
