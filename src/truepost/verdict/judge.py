"""The check: many tests, one false-alarm rate for them all, and one of three verdicts."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from truepost.posterior import Posterior
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.explain import explain
from truepost.verdict.matching import match
from truepost.verdict.result import Mixing, Verdict
from truepost.verdict.scored import Reference, Scored, score
from truepost.verdict.statistics import smallest_errors, with_p_values

# The limits that Vehtari et al. (2021) recommend, as ArviZ does.
LEAST_ESS = 400
LARGEST_RHAT = 1.01

_SAMPLER_ALONE = (
    "The exact posterior was derived from the model itself, so for draws from that model this "
    "tests the sampler alone."
)
_WEIGHTS_ONLY = (
    "The verdict covers the weights only, given each draw's noise. The noise parameters and any "
    "prior sd are known only by draws: they are only required to mix and never to diverge."
)
_SAMPLED_REFERENCE = (
    "The weights were checked given each draw's own noise. The noise parameters and any prior sd "
    "were checked against an importance sample, whose error of {:.2g} sd enters each test."
)
_BAMBI = (
    "Bambi shifts the Intercept after sampling, so it is not the one in the PyMC model: build the "
    "model with center_predictors=False, or leave the Intercept out of the draws."
)


def check(trace: Any, posterior: Reference, *, false_alarm_rate: float = 0.01) -> Verdict:
    """Say whether draws come from a posterior.

    `trace` is an ArviZ DataTree, or a dict of (chain, draw, ...) arrays. `posterior` is a
    `Posterior`, or a dict of frozen SciPy distributions for known marginals. Right draws get
    `disagrees` with a probability of at most about `false_alarm_rate`. The draws may hold only
    some of the posterior's variables, and may name elements as in beta[1] or beta.1.

    Under varying noise, the draws must hold the noise too.
    """
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"The false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")
    draws, notes, weights_only = Draws.of(trace), [], False
    subject, target = "The draws", "the exact posterior"
    if isinstance(posterior, Posterior):
        matched = match(draws, posterior)
        draws, posterior, subject = matched.draws, matched.posterior, matched.subject
        if matched.may_be_misnamed:
            warnings.warn(f"Is a variable misnamed? {matched}", stacklevel=2)
        notes = [str(matched)] * (not matched.is_plain) + [_SAMPLER_ALONE] * posterior.derived
        if weights_only := not posterior.scales.effective_size:
            subject, target = "The draws of the weights", "their exact posterior given the noise"
            notes.append(_WEIGHTS_ONLY)
        elif not posterior.is_exact:
            target = "the reference posterior"
            notes.append(_SAMPLED_REFERENCE.format(posterior.scales.effective_size**-0.5))
    scored = score(draws, posterior)
    tests = _run_tests(scored)
    count = int(tests["p"].count())
    if not count:
        raise ValueError("Nothing in these draws can be tested: include the free variables.")
    level = false_alarm_rate / count  # Bonferroni's bound holds however the tests are related.
    tests["flagged"] = tests["p"] < level

    least = tests[tests["family"] == "marginal"].groupby("statistic")[["ess", "power_ess"]].min()
    shift, scale_error = smallest_errors(level, *least["power_ess"][["centre", "spread"]])
    mixing = _mixing(scored, least["ess"][["centre", "spread"]].min(), draws.divergences)
    if weights_only and (divergences := draws.divergences) and not mixing.problem:
        # No test would see what the sampler then misses of the noise.
        problem = f"the sampler diverged in {divergences} of its draws"
        mixing = replace(mixing, problem=problem)
    findings, cause = (), None
    if tests["flagged"].any():
        status = "disagrees"
        findings, cause = explain(scored, tests, mixing)
        failed = f"{tests['flagged'].sum()} of {count} tests failed"
        if tests["p"].min() > level / 100:
            cause += (
                f" The evidence is narrow, and up to {100 * false_alarm_rate:g}% of right runs "
                "fail by chance: sample again with another seed."
            )
        if _is_from_bambi(trace) and any("Intercept" in finding for finding in findings):
            notes.append(_BAMBI)
        message = f"{subject if weights_only else 'The draws'} disagree with {target}: {failed}."
    elif mixing.problem:
        status = "inconclusive"
        message = f"The check is inconclusive: it found no discrepancy, but {mixing.problem}."
    else:
        status = "agrees"
        message = (
            f"{subject} agree with {target}: {count} tests found no discrepancy, and "
            f"would have seen a shift of {shift:.2f} sd or an sd that is {scale_error:.0%} off."
        )
    return Verdict(
        status=status,
        message=message,
        findings=findings,
        cause=cause,
        comparisons=_comparisons(tests),
        tests=count,
        false_alarm_rate=false_alarm_rate,
        smallest_shift=shift,
        smallest_scale_error=scale_error,
        mixing=mixing,
        notes=tuple(notes),
    )


def _is_from_bambi(trace: Any) -> bool:
    group = trace.children.get("posterior", trace) if isinstance(trace, xr.DataTree) else trace
    return getattr(group, "attrs", {}).get("modeling_interface") == "bambi"


def _run_tests(scored: Scored) -> pd.DataFrame:
    marginal = batteries.marginal_scores(scored.labels, scored.scores)
    marginal["z"] = marginal["z"].mask(marginal["quantity"].isin(scored.unscored).to_numpy())
    tables = [scored.comparisons.assign(family="raw"), marginal.assign(family="marginal")]
    size, names = scored.whitened.shape[-1], scored.directions
    if names:
        joint = np.dstack([scored.whitened, scored.projected])
        tables.append(batteries.marginal_scores(names, joint).assign(family="joint"))
    if size:
        tables.append(batteries.joint_scores(names[:size], scored.whitened).assign(family="joint"))
    tests = pd.concat(tables, ignore_index=True)
    inexact = tests["quantity"].isin([*scored.scales, *names[size:]])
    return with_p_values(tests, np.where(inexact, scored.reference_size, np.inf))


def _comparisons(tests: pd.DataFrame) -> pd.DataFrame:
    """The tests in the user's units, with each quantity's rows together."""
    raw = tests[tests["family"] == "raw"]
    order = np.argsort(pd.factorize(raw["quantity"])[0], kind="stable")
    columns = ["quantity", "statistic", "exact", "sampled", "z", "ess", "flagged"]
    return raw.iloc[order][columns].reset_index(drop=True)


def _mixing(scored: Scored, least_ess: float, divergences: int) -> Mixing:
    chains, length = scored.values.shape[:2]
    values = scored.values
    if chains == 1:  # ArviZ wants two chains, so compare the halves of the one.
        values = values[0, : length // 2 * 2].reshape(2, length // 2, -1)
    with np.errstate(all="ignore"):
        rhats = array_stats.rhat(values, chain_axis=0, draw_axis=1, method="rank")
    rhats = np.nan_to_num(np.atleast_1d(rhats), nan=np.inf, posinf=np.inf)
    worst = int(np.argmax(rhats))
    problem = None
    if least_ess < LEAST_ESS:
        problem = f"there are only {least_ess:.0f} effective draws, and it needs {LEAST_ESS}"
    if rhats[worst] > LARGEST_RHAT:
        unmixed = f"the chains have not mixed (R-hat {rhats[worst]:.3f} for {scored.labels[worst]})"
        problem = f"{unmixed} and {problem}" if problem else unmixed
    return Mixing(chains, length, float(least_ess), float(rhats[worst]), divergences, problem)
