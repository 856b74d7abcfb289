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
from truepost.verdict.conditional import WEIGHTS_ONLY, KnownByDraws, given_each_draw
from truepost.verdict.draws import Draws
from truepost.verdict.explain import explain
from truepost.verdict.matching import match
from truepost.verdict.result import Mixing, Verdict
from truepost.verdict.scored import Evidence, Reference, gather
from truepost.verdict.statistics import smallest_errors

# The limits that Vehtari et al. (2021) recommend, as ArviZ does.
LEAST_ESS = 400
LARGEST_RHAT = 1.01

_SAMPLER_ALONE = (
    "The exact posterior was derived from the model itself, so for draws from that model this "
    "tests the sampler alone."
)
_BAMBI = (
    "Bambi shifts the Intercept after sampling, so it is not the one in the PyMC model: build the "
    "model with center_predictors=False, or leave the Intercept out of the draws."
)


def check(trace: Any, posterior: Reference, *, false_alarm_rate: float = 0.01) -> Verdict:
    """Say whether draws come from an exact posterior.

    `trace` is an ArviZ DataTree, or a dict of (chain, draw, ...) arrays. `posterior` is a
    `Posterior`, or a dict of frozen SciPy distributions for known marginals. Right draws get
    `disagrees` with a probability of at most about `false_alarm_rate`. The draws may hold only
    some of the posterior's variables, and may name elements as in beta[1] or beta.1.

    Under varying noise, only the weights are exact, and they are checked given each draw's noise.
    """
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"The false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")
    draws, notes, subject = Draws.of(trace), [], "The draws"
    if isinstance(posterior, Posterior):
        matched = match(draws, posterior)
        draws, posterior, subject = matched.draws, matched.posterior, matched.subject
        if matched.may_be_misnamed:
            warnings.warn(f"Is a variable misnamed? {matched}", stacklevel=2)
        notes = [str(matched)] * (not matched.is_plain) + [_SAMPLER_ALONE] * posterior.derived
    if isinstance(posterior, Posterior) and isinstance(posterior.scales, KnownByDraws):
        evidence, weights_only = given_each_draw(draws, posterior), True
        subject, target = "The draws of the weights", "their exact posterior given the noise"
        notes.append(WEIGHTS_ONLY)
    else:
        evidence, weights_only, target = gather(draws, posterior), False, "the exact posterior"
    tests = _run_tests(evidence)
    count = int(tests["p"].count())
    if not count:
        raise ValueError("Nothing in these draws can be tested: include the free variables.")
    level = false_alarm_rate / count  # Bonferroni's bound holds however the tests are related.
    tests["flagged"] = tests["p"] < level

    ess = tests[tests["family"] == "marginal"].groupby("statistic")["ess"].min()
    shift, scale_error = smallest_errors(level, ess["centre"], ess["spread"])
    mixing = _mixing(evidence, min(ess["centre"], ess["spread"]), draws.divergences)
    if weights_only and (divergences := draws.divergences) and not mixing.problem:
        # No test would see what the sampler then misses of the noise.
        problem = f"the sampler diverged in {divergences} of its draws"
        mixing = replace(mixing, problem=problem)
    findings, cause = (), None
    if tests["flagged"].any():
        status = "disagrees"
        findings, cause = explain(evidence, tests, mixing)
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


def _run_tests(evidence: Evidence) -> pd.DataFrame:
    marginal = batteries.marginal_scores(evidence.labels, evidence.scores)
    marginal["p"] = marginal["p"].mask(marginal["quantity"].isin(evidence.unscored).to_numpy())
    tables = [evidence.comparisons.assign(family="raw"), marginal.assign(family="marginal")]
    if size := evidence.whitened.shape[-1]:
        names = [f"direction {i + 1}" for i in range(size)]
        tables.append(batteries.marginal_scores(names, evidence.whitened).assign(family="joint"))
        if evidence.independent:
            tables.append(batteries.joint_scores(names, evidence.whitened).assign(family="joint"))
    return pd.concat(tables, ignore_index=True)


def _comparisons(tests: pd.DataFrame) -> pd.DataFrame:
    """The tests in the user's units, with each quantity's rows together."""
    raw = tests[tests["family"] == "raw"]
    order = np.argsort(pd.factorize(raw["quantity"])[0], kind="stable")
    columns = ["quantity", "statistic", "exact", "sampled", "z", "ess", "flagged"]
    return raw.iloc[order][columns].reset_index(drop=True)


def _mixing(evidence: Evidence, least_ess: float, divergences: int) -> Mixing:
    chains, length = evidence.values.shape[:2]
    values = evidence.values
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
        unmixed = (
            f"the chains have not mixed (R-hat {rhats[worst]:.3f} for {evidence.labels[worst]})"
        )
        problem = f"{unmixed} and {problem}" if problem else unmixed
    return Mixing(chains, length, float(least_ess), float(rhats[worst]), divergences, problem)
