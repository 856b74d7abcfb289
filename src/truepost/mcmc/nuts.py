"""NUTS by nutpie, which says nothing about convergence: that is left to the check."""

from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.model.transform.optimization import freeze_dims_and_data

from truepost.arrays import Array
from truepost.mcmc.run import Run
from truepost.threads import one_blas_thread

# With more values than this, low-rank adaptation can take many minutes.
_MOST_FOR_LOW_RANK = 200


def run_nuts(compiled: Any, run: Run, **options: Any) -> xr.DataTree:
    """Sample a compiled model, with nutpie's `options`, into posterior and sample_stats."""

    def report(chains: list[Any]) -> None:
        if run.progress:
            done = sum(chain.finished_draws for chain in chains)
            run.progress(done, run.chains * (run.tune + run.draws))

    options |= {"draws": run.draws, "tune": run.tune, "chains": run.chains, "seed": int(run.seed)}
    options |= {"progress_bar": False, "progress_callback": report if run.progress else None}
    # The chains run in parallel, so BLAS threads would only compete with them.
    with one_blas_thread():
        # Blocking, nutpie would answer Ctrl-C with the draws so far, as if they were all.
        sampler = nutpie.sample(compiled, save_warmup=False, blocking=False, **options)
        try:
            trace = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
    # The messages are a mix of None and text, which netCDF cannot hold.
    stats = trace["sample_stats"].to_dataset().drop_vars("divergence_message", errors="ignore")
    groups = {"posterior": trace["posterior"].to_dataset(), "sample_stats": stats}
    return xr.DataTree.from_dict(groups)


def sample_density(
    log_density: Callable[[Array], tuple[float, Array]], size: int, run: Run, accept: float = 0.8
) -> tuple[Array, xr.Dataset]:
    """Sample a function that gives a log density and its gradient at a point of this size.

    It gives the (chain × draw, size) points, and the sampler's statistics. The chains run in turn,
    since in parallel they would only queue for the GIL.
    """
    model = from_pyfunc(
        ndim=size,
        make_logp_fn=lambda: log_density,
        make_expand_fn=lambda *_: lambda point: {"point": point},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["point"],
    )
    raw = run_nuts(model, run, cores=1, target_accept=accept)
    return np.concatenate(raw["posterior"]["point"].data), raw["sample_stats"].to_dataset()


def sample_model(model: pm.Model, run: Run, starts: dict[Any, Any]) -> xr.DataTree:
    """Sample a model as it is written. Low-rank adaptation copes with correlated weights.

    Every chain gives some variables their `starts`, and the others values that are jittered.
    """
    # Freezing the data saves most of the time that a cached model takes to compile.
    model = freeze_dims_and_data(model)
    jittered: set[Any] = {each for each in model.free_RVs if each.name not in starts}
    compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs=jittered)
    is_small = compiled.n_dim <= _MOST_FOR_LOW_RANK
    return run_nuts(compiled, run, adaptation="low_rank" if is_small else "diag")
