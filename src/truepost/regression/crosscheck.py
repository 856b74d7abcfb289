"""The other route to a fit's posterior: its PyMC model, NUTS's draws, and the check of those.

PyMC and the sampler take seconds to import, so they are imported where they are first used.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from truepost.analytic.solution import Solution
from truepost.mcmc.run import Progress, Run
from truepost.posterior import Posterior
from truepost.regression.more_rows import rows_again
from truepost.spec import FREE
from truepost.tables.frames import TableLike, Weights, row_name

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from truepost.regression import Fit
    from truepost.verdict import Verdict

# The extreme rows are sought among at most this many.
_CANDIDATES = 1000


def to_pymc(
    fit: Fit, data: TableLike | None = None, *, weights: Weights = None, se: Weights = None
) -> pm.Model:
    """Write the plain PyMC model, which shares no algebra with the fit.

    Args:
        data: All the fitted rows again. Only a fit that does not hold them needs this: one that
            was loaded or updated, or one of a long table.
        weights: The precisions of those rows. By default they come from the fit's weights
            column.
        se: Their standard errors, if the fit had them. The default is the same.

    >>> import truepost
    >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, prior_sd=1)
    >>> result.to_pymc().free_RVs
    [w, noise_sd]
    """
    from truepost.mcmc.plain import plain_model

    if data is None:
        return plain_model(fit.model, fit.own_rows("to_pymc"))
    weights = fit.weights_for(data, weights, se, fit.state.weights_column)
    return plain_model(fit.model, rows_again(fit.state, fit.solutions, data, weights))


def sample(
    fit: Fit,
    *,
    seed: int | None = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    plain: bool = False,
    all_effects: bool = False,
    progress: Progress | None = None,
) -> xr.DataTree:
    """Run NUTS, and give its draws as an ArviZ trace.

    By default NUTS draws only the learned scales, and each draw's weights and effects then come
    from their exact Gaussian. That is fast, but it shares the fit's algebra.

    Args:
        seed: The sampler's seed. By default it is random.
        draws: How many draws each chain keeps.
        tune: How many steps each chain takes first: by default 400, or 1000 with `plain`.
        chains: How many chains to run.
        plain: Whether to sample the model of `to_pymc`, which is the independent test of the
            fit.
        all_effects: Whether the fast sampler draws the groups' effects even if there are over
            500, which makes a large trace.
        progress: A function that is called now and then with the steps done and the steps in
            all.

    >>> import truepost
    >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
    >>> result.sample(seed=1, draws=50, tune=50, chains=2)["posterior"]["w"].shape
    (2, 50, 2)
    """
    return run_nuts(fit, Run.of(seed, draws, tune, chains, plain, progress, all_effects))


def run_nuts(fit: Fit, run: Run) -> xr.DataTree:
    """Sample as a `run` says, or say why NUTS cannot sample this fit."""
    if reason := fit.why_not_to_sample:
        raise ValueError(reason)
    from truepost.regression import sampling

    rows = fit.own_rows("to_pymc") if run.plain else fit.rows
    predictors = None if fit.table is None else fit.state.numbers_in(fit.table)
    return sampling.sample(fit.solutions, rows, predictors, run)


def verdict_on(fit: Fit, trace: xr.DataTree) -> Verdict:
    """Check draws against the posterior or, if nothing is known of that, against the model."""
    from truepost.checking import check

    posterior = fit.solutions[0].posterior
    if not (posterior.values_are_sampled and posterior.method == "given draws"):
        return check(trace, fit.posterior)
    if FREE in trace:
        trace = trace.copy()
        trace["posterior"] = trace[FREE].to_dataset()
    return check(trace, fit.to_pymc())


def replicated(fit: Fit, trace: xr.DataTree) -> xr.DataTree | None:
    """Give the predictive groups of anyone's draws, or None without the rows or a variable."""
    from truepost.regression.trace import with_predictive_groups

    return with_predictive_groups(fit.solutions, fit.rows, trace)


def with_probes(fit: Fit, solution: Solution) -> Posterior:
    """Give a solution's posterior with the predictions that the check tests beside the weights.

    They are at the mean row and, if the fit has its rows, at the extreme ones.
    """
    if solution.posterior.values_are_sampled:  # Its check is of θ, and takes no probes.
        return solution.posterior
    table, rows = fit.table, fit.rows
    mean_row = solution.summary.means[: len(fit.features.names)]
    probes, added = {"prediction at the mean row": mean_row}, {}
    if rows is not None and table is not None and len(rows):
        step = -(-len(rows) // _CANDIDATES)
        at = solution.predict(replace(rows[::step], groups=()))
        for i in (at.mean.argmin(), at.mean.argmax(), at.epistemic_variance.argmax()):
            name = f"prediction at {row_name(table, int(i) * step)}"
            probes[name], added[name] = at.matrix[i], float(at.unexpressed_variance[i])
    probes = {name: row for name, row in probes.items() if row.any()}
    return replace(solution.posterior, probes=probes, probe_variances=added)
