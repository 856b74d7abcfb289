"""Sample the fast model from one compiled function, whatever the shape of its data.

`nutpie.compile_pymc_model` would spend many seconds on each new shape, in every process. This
function is compiled once in a process, and PyTensor keeps its machine code on disk.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import get_mode
from pytensor.gradient import grad
from pytensor.graph.replace import graph_replace, vectorize_graph

from truepost.arrays import Array
from truepost.mcmc.fast import COORDINATES, LOG_JACOBIAN, SCALARS, VECTORS, Compressed, fast_model
from truepost.mcmc.nuts import POINT, sample_density
from truepost.mcmc.run import Run
from truepost.spec import NOISE_SD, PRIOR_SD

_RECORDED = (COORDINATES, NOISE_SD, PRIOR_SD, LOG_JACOBIAN)
# Where few rows leave log σ as wide as this, its posterior with log τ has two long arms. Steps of
# the usual size diverge at the bend, and the weights turn a path back before it has left an arm.
_LOOSE_NOISE = 0.25
# These rewrites would take longer, in every process, than they save in a run.
_SLOW_REWRITES = ("stabilize", "specialize", "local_greedy_distributor", "local_mul_canonizer")


def sample_compressed(
    outputs: Sequence[Compressed], learned: tuple[str, ...], run: Run
) -> tuple[list[dict[str, Array]], xr.DataTree]:
    """Each output's Deterministics, (chain, draw, ...), and nutpie's own trace."""
    density, deterministics = compile_fast(learned)
    data = [
        [np.array([getattr(output, name) for name in names], float) for names in (VECTORS, SCALARS)]
        for output in outputs
    ]
    size = len(learned) + len(outputs[0].projections)

    def of_one(point: Array) -> tuple[float, Array]:
        value, gradient = density(point, *data[0])
        return float(value), gradient

    def of_several(point: Array) -> tuple[float, Array]:
        parts = [density(x, *own) for x, own in zip(point.reshape(-1, size), data, strict=True)]
        return float(sum(value for value, _ in parts)), np.concatenate([g for _, g in parts])

    loose = any(output.noise_sd_step > _LOOSE_NOISE for output in outputs)
    options: dict[str, Any] = {"target_accept": 0.98, "mindepth": 5} if loose else {}
    raw = sample_density(of_several if data[1:] else of_one, len(outputs) * size, run, **options)
    points = np.split(raw["posterior"][POINT].to_numpy(), len(outputs), axis=-1)
    values = (deterministics(x, *own) for x, own in zip(points, data, strict=True))
    return [dict(zip(_RECORDED, each, strict=True)) for each in values], raw


@cache
def compile_fast(learned: tuple[str, ...]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The log density with its gradient at a point, and the Deterministics at a trace's points.

    Both take the data as two arrays, since each argument of a compiled function costs time.
    """
    model, data = fast_model(learned), [pt.matrix("vectors"), pt.vector("scalars")]
    (point,) = model.value_vars
    unpacked = {
        model[name]: array[i]
        for array, names in zip(data, (VECTORS, SCALARS), strict=True)
        for i, name in enumerate(names)
    }
    recorded = model.replace_rvs_by_values([model[name] for name in _RECORDED])
    graphs: Any = graph_replace([model.logp(), *recorded], unpacked, strict=False)  # type: ignore[arg-type]
    log_density, *recorded = graphs

    mode = get_mode("NUMBA").excluding(*_SLOW_REWRITES)
    function: Any = pm.compile([point, *data], [log_density, grad(log_density, point)], mode=mode)
    density = function.vm.jit_fn
    # The first call makes the machine code. In nutpie's thread, Ctrl-C would have to wait for it.
    density(np.zeros(len(learned) + 1), np.ones((len(VECTORS), 1)), np.ones(len(SCALARS)))

    points = pt.tensor3("points")
    in_batch: Any = vectorize_graph(recorded, {point: points})
    return density, pm.compile([points, *data], in_batch, mode="FAST_COMPILE")
