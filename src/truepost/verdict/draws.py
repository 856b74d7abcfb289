"""Find a posterior's variables in a trace, as arrays of shape (chain, draw, ...)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from truepost.arrays import Array
from truepost.labels import align, is_default, order_of_dims, spelling
from truepost.posterior import Variable

# Each half of a chain needs a few draws for an autocorrelation.
_FEWEST_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Draws:
    """A trace's arrays by name. `made_by` is the library that made it, if the trace says."""

    variables: Mapping[str, xr.DataArray]
    divergences: int = 0
    made_by: str | None = None

    @classmethod
    def of(cls, trace: Any) -> "Draws":
        """Read a DataTree, a Dataset, or a mapping of names to (chain, draw, ...) arrays."""
        if isinstance(trace, Draws):
            return trace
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
        arrays = {str(name): _chains_first(name, trace[name]) for name in trace}
        if isinstance(trace, xr.Dataset):
            made_by = trace.attrs.get("modeling_interface", trace.attrs.get("inference_library"))
            return cls(arrays, divergences, made_by)
        # Separate arrays are put in step, as a Dataset's are. A draw that one of them lacks becomes
        # NaN there, which is refused when it is used.
        others = {dim for array in arrays.values() for dim in array.dims} - {"chain", "draw"}
        in_step = xr.align(*arrays.values(), join="outer", exclude=others)
        return cls(dict(zip(arrays, in_step, strict=True)))

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def of_output(
        self, output: str, outputs: Sequence[str], variables: Iterable[Variable]
    ) -> "Draws":
        """Take one output's draws of these variables, along the dim named output or the last."""
        chosen = {}
        for name in (each.name for each in variables):
            if (array := self.variables.get(name)) is None or array.ndim < 3:
                continue
            dim = "output" if "output" in array.dims else array.dims[-1]
            if array.sizes[dim] == len(outputs):
                what, labels = f"the draws of {name}", [array.indexes.get(dim)]
                positions = np.arange(len(outputs))
                order = align(positions, [outputs], what, "the outputs", labels=labels)
                chosen[name] = array.isel({dim: order[outputs.index(output)]})
        return Draws(chosen, self.divergences)

    def values(self, variable: Variable) -> Array:
        """Give a variable's (chain, draw, element) values, ordered by any names and labels."""
        name, shape = variable.name, variable.shape
        if (array := self.variables.get(name)) is None:
            held = ", ".join(self.variables) or "nothing"
            raise ValueError(f"The draws hold no variable {name} that fits; they hold {held}.")
        order = order_of_dims(array.dims[2:], [dim for dim, _ in variable.axes])
        if order != sorted(order):  # An array with a repeated dim cannot be transposed at all.
            array = array.transpose(*array.dims[:2], *(array.dims[2 + axis] for axis in order))
        if array.shape[2:] != shape and not np.prod(array.shape[2:]) == np.prod(shape) == 1:
            wanted = ", ".join(map(str, ["chains", "draws", *shape]))
            raise ValueError(
                f"The draws of {name} have shape {array.shape}, but should have shape ({wanted})."
            )
        if array.shape[1] < _FEWEST_DRAWS:
            raise ValueError(f"A chain needs at least {_FEWEST_DRAWS} draws, not {array.shape[1]}.")
        if array.shape[2:] == shape and not self.is_labelled_otherwise(variable):
            expected = [None, None, *(variable.typed_coords or map(as_labels, variable.coords))]
            array = align(array, expected, f"the draws of {name}", "the posterior", is_trace=True)
        values = np.asarray(array, dtype=float).reshape(*array.shape[:2], -1)
        if not np.isfinite(values).all():
            raise ValueError(f"The draws of {name} include NaN or infinite values.")
        return values

    def elements(self, variables: Iterable[Variable]) -> dict[str, Array]:
        """Give the (chain, draw) values of each element of these variables, by its label."""
        found: dict[str, Array] = {}
        for variable in variables:
            found |= zip(variable.labels, np.moveaxis(self.values(variable), -1, 0), strict=True)
        require_same_counts(found)
        return found

    def is_labelled_otherwise(self, variable: Variable) -> bool:
        """Tell whether a formula's weights have other labels, such as their bumps' centres.

        The dim then has another name and no label in common, so that only positions can pair them.
        """
        array = self.variables[variable.name]
        if variable.typed_coords or len(variable.dims) != 1 or array.ndim != 3:
            return False
        labels, (names,) = array.indexes.get(array.dims[2]), variable.coords
        if labels is None or is_default(labels) or is_default(as_labels(names)):
            return False
        return array.dims[2] not in variable.dims and set(names).isdisjoint(map(spelling, labels))


def require_same_counts(elements: Mapping[str, Array]) -> None:
    if len({values.shape for values in elements.values()}) > 1:
        raise ValueError("Every variable must have the same numbers of chains and draws.")


def as_labels(coords: tuple[str, ...]) -> pd.Index:
    """Make an index of coords. Those that only spell their positions become the default one."""
    positions = pd.RangeIndex(len(coords))
    return positions if coords == tuple(map(str, positions)) else pd.Index(coords)


def _chains_first(name: object, values: Any) -> xr.DataArray:
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(np.asarray(values))
    if {"chain", "draw"} <= set(array.dims):
        return array.transpose("chain", "draw", ...)
    if array.ndim < 2:
        raise ValueError(f"The draws of {name} need a chain and a draw dimension, in that order.")
    return array
