"""Find a posterior's variables in a trace, as arrays of shape (chain, draw, ...)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from truepost.arrays import Array
from truepost.posterior import Variable

# Each half of a chain needs a few draws for an autocorrelation.
_FEWEST_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Draws:
    variables: Mapping[str, xr.DataArray]
    divergences: int = 0

    @classmethod
    def of(cls, trace: Any) -> "Draws":
        """From a DataTree, a Dataset, or a mapping of names to (chain, draw, ...) arrays."""
        divergences = 0
        if isinstance(trace, xr.DataTree):
            if "sample_stats" in trace and "diverging" in trace["sample_stats"]:
                divergences = int(trace["sample_stats"].dataset["diverging"].sum())
            trace = trace.children.get("posterior", trace).to_dataset()
        if not isinstance(trace, Mapping):
            raise ValueError(
                "The draws must be an ArviZ DataTree or a dict of (chain, draw, ...) arrays, "
                f"not a {type(trace).__name__}."
            )
        return cls({str(name): _chains_first(name, trace[name]) for name in trace}, divergences)

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def of_output(self, index: int, outputs: tuple[str, ...]) -> "Draws":
        """One output's share of the variables whose last dimension is the outputs."""
        chosen = {}
        for name, array in self.variables.items():
            if array.ndim > 2 and array.shape[-1] == len(outputs):
                chosen[name] = _in_order(array, array.dims[-1], outputs)[..., index]
        return Draws(chosen, self.divergences)

    def values(self, variable: Variable) -> Array:
        """(chain, draw, element). Labels set the order where the trace has them, else positions."""
        name = variable.name
        if name not in self:
            held = ", ".join(self.variables) or "nothing"
            raise ValueError(f"The draws hold no variable {name} that fits; they hold {held}.")
        array = self.variables[name]
        single = np.prod(array.shape[2:]) == np.prod(variable.shape) == 1
        if array.shape[2:] != variable.shape and not single:
            raise ValueError(
                f"The draws of {name} have shape {array.shape}, but should have shape "
                f"({', '.join(map(str, ['chains', 'draws', *variable.shape]))})."
            )
        if array.shape[1] < _FEWEST_DRAWS:
            raise ValueError(f"A chain needs at least {_FEWEST_DRAWS} draws, not {array.shape[1]}.")
        for dim, labels in zip(array.dims[2:], variable.coords, strict=not single):
            array = _in_order(array, dim, labels)
        values = array.to_numpy().astype(float).reshape(*array.shape[:2], -1)
        if not np.isfinite(values).all():
            raise ValueError(f"The draws of {name} include NaN or infinite values.")
        return values


def _chains_first(name: object, values: Any) -> xr.DataArray:
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(np.asarray(values))
    if {"chain", "draw"} <= set(array.dims):
        return array.transpose("chain", "draw", ...)
    if array.ndim < 2:
        raise ValueError(f"The draws of {name} need a chain and a draw dimension, in that order.")
    return array


def _in_order(array: xr.DataArray, dim: Any, labels: tuple[str, ...]) -> xr.DataArray:
    found = {str(label): i for i, label in enumerate(array[dim].to_numpy())}
    if dim in array.coords and len(found) == len(labels) and set(found) == set(labels):
        return array.isel({dim: [found[label] for label in labels]})
    return array
