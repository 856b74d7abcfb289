"""Independent draws, labelled as an ArviZ trace is."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.arrays import Array

if TYPE_CHECKING:
    import xarray as xr


def shape_of_trace(chains: int, draws: int) -> tuple[int, int]:
    for name, count in {"chains": chains, "draws": draws}.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")
    return chains, draws


def as_trace(
    draws: Mapping[str, Array], axes: Mapping[str, Sequence[tuple[str, Sequence[object]]]]
) -> "xr.DataTree":
    """Label draws as a trace. `axes` names each variable's dimensions after chain and draw."""
    import xarray as xr

    arrays = {}
    for name, own in axes.items():
        chains, length = draws[name].shape[:2]
        coords = [("chain", np.arange(chains)), ("draw", np.arange(length))]
        coords += [(dim, pd.Series(list(labels)).to_numpy()) for dim, labels in own]
        arrays[name] = xr.DataArray(draws[name], coords)
    posterior = xr.Dataset(arrays, attrs={"inference_library": "truepost"})
    return xr.DataTree.from_dict({"posterior": posterior})
