"""The check: many tests, one false-alarm rate for them all, and one of four verdicts."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from truepost.arrays import Array
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior, Posteriors
from truepost.verdict import batteries
from truepost.verdict.draws import Draws
from truepost.verdict.explain import explain, explain_scores
from truepost.verdict.identities import score_tests
from truepost.verdict.matching import Match, match
from truepost.verdict.result import Mixing, Verdict
from truepost.verdict.scored import Reference, Scored, score
from truepost.verdict.statistics import by_rank, effective_size, smallest_errors, with_p_values

# The limits that Vehtari et al. (2021) recommend, as ArviZ does.
LEAST_ESS = 400
LARGEST_RHAT = 1.01

# A warning points at the first caller outside these.
_PACKAGE = tuple(str(Path(__file__).parents[1] / name) for name in ("verdict", "checking"))
# A mode with less of the mass than this need not be visited.
_SLIGHTEST_MODE = 1e-4

_SAMPLER_ALONE = (
    "The {} posterior was derived from the model itself, so for draws from that model this "
    "tests the sampler alone."
)
_WEIGHTS_ONLY = (
    "The verdict covers the weights only, given each draw's noise. The noise parameters and any "
    "prior sd are known only by draws: they are only required to mix and never to diverge."
)
_NOTHING = "Nothing in these draws can be tested: include the free variables."
_BLIND = (
    "The score identities cannot see a mode that no chain found, and may miss a funnel's neck, so "
    "they never give agrees. They test the sampler alone."
)


def require_rate(false_alarm_rate: float) -> None:
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"The false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")


def check(trace: Any, posterior: Reference, *, false_alarm_rate: float = 0.01) -> Verdict:
    """The check of draws against a posterior, or against known marginals."""
    require_rate(false_alarm_rate)
    matched = trace if isinstance(trace, Match) else None
    draws, notes, weights_only = Draws.of(matched.draws if matched else trace), [], False
    parts = [posterior] if isinstance(posterior, Posterior) else []
    parts += posterior.outputs.values() if isinstance(posterior, Posteriors) else []
    sampled = [each for each in parts if not each.is_exact and each.scales.effective_size]
    basis = "reference" if sampled else "exact"
    subject, target = "The draws", f"the {basis} posterior"
    if isinstance(posterior, Posterior):
        matched = matched or match(draws, posterior)
        draws, posterior, subject = matched.draws, matched.posterior, matched.subject
        if matched.may_be_misnamed:
            warnings.warn(f"Is a variable misnamed? {matched}", skip_file_prefixes=_PACKAGE)
        notes = [str(matched)] * (not matched.is_plain)
        notes += [_SAMPLER_ALONE.format(basis)] * posterior.derived
        if weights_only := not posterior.scales.effective_size:
            subject, target = "The draws of the weights", "their exact posterior given the noise"
            notes.append(_WEIGHTS_ONLY)
    worst = max(sampled, key=lambda each: each.standard_error, default=None)
    scored = score(draws, posterior)
    if isinstance(posterior, Posterior) and sampled:
        scored = _without_constants(scored, posterior)
    tests, level = _flagged(_run_tests(scored), false_alarm_rate)

    least = tests[tests["family"] == "marginal"].groupby("statistic")[["ess", "power_ess"]].min()
    shift, scale_error = smallest_errors(level, *least["power_ess"][["centre", "spread"]])
    least_ess = least["ess"][["centre", "spread"]].min()
    mixing = _mixing(scored.labels, scored.values, least_ess, draws.divergences)
    if weights_only:  # No test would see what the sampler misses of the noise.
        mixing = _without_divergences(mixing)
    if scored.unvisited > _SLIGHTEST_MODE and not mixing.problem:
        problem = f"no draw is in a mode that holds {100 * scored.unvisited:.2g}% of the posterior"
        mixing = replace(mixing, problem=problem)
    verdict = Verdict(
        status="agrees",
        message=f"{subject} agree with {target}: {tests['p'].count()} tests found no discrepancy, "
        f"and would have seen a shift of {shift:.2f} sd or an sd that is {scale_error:.0%} off.",
        findings=(),
        cause=None,
        comparisons=_comparisons(tests[tests["family"] == "raw"]),
        tests=int(tests["p"].count()),
        false_alarm_rate=false_alarm_rate,
        smallest_shift=shift,
        smallest_scale_error=scale_error,
        mixing=mixing,
        notes=(*notes, _of_reference(worst)) if worst else tuple(notes),
        basis=basis,
        reference_error=worst and worst.standard_error,
    )
    failure = f"{subject if weights_only else 'The draws'} disagree with {target}"
    return _concluded(verdict, tests, failure, partial(explain, scored, tests, mixing))


def check_scores(
    labels: Sequence[str], free: Array, slopes: Array, divergences: int, false_alarm_rate: float
) -> Verdict:
    """The check of (chain, draw, coordinate) draws by the log density's gradient at them."""
    tests, _ = _flagged(with_p_values(score_tests(labels, free, slopes)), false_alarm_rate)
    least_ess = effective_size(by_rank(free)).min()
    mixing = _without_divergences(_mixing(labels, free, least_ess, divergences))
    verdict = Verdict(
        status="consistent",
        message=f"The draws are consistent with the model's density: {tests['p'].count()} tests of "
        "the score identities found no discrepancy.",
        findings=(),
        cause=None,
        comparisons=_comparisons(tests[tests["family"] == "marginal"]),
        tests=int(tests["p"].count()),
        false_alarm_rate=false_alarm_rate,
        smallest_shift=np.nan,
        smallest_scale_error=np.nan,
        mixing=mixing,
        notes=(_BLIND,),
        basis="score",
    )
    failure = "The draws disagree with the model's density"
    return _concluded(verdict, tests, failure, partial(explain_scores, tests, mixing))


def _flagged(tests: pd.DataFrame, false_alarm_rate: float) -> tuple[pd.DataFrame, float]:
    """The tests, marked where they fail, and the level of each."""
    if not (count := int(tests["p"].count())):
        raise ValueError(_NOTHING)
    level = false_alarm_rate / count  # Bonferroni's bound holds however the tests are related.
    return tests.assign(flagged=tests["p"] < level), level


def _concluded(
    passed: Verdict,
    tests: pd.DataFrame,
    failure: str,
    explained: Callable[[], tuple[tuple[str, ...], str]],
) -> Verdict:
    """The verdict that passes, unless a test failed or the chains are too poor."""
    if tests["flagged"].any():
        findings, cause = explained()
        if tests["p"].min() > passed.false_alarm_rate / passed.tests / 100:
            cause += (
                f" The evidence is narrow, and up to {100 * passed.false_alarm_rate:g}% of right "
                "runs fail by chance: sample again with another seed."
            )
        message = f"{failure}: {tests['flagged'].sum()} of {passed.tests} tests failed."
        return replace(passed, status="disagrees", message=message, findings=findings, cause=cause)
    if problem := passed.mixing.problem:
        message = f"The check is inconclusive: it found no discrepancy, but {problem}."
        return replace(passed, status="inconclusive", message=message)
    return passed


def _of_reference(posterior: Posterior) -> str:
    note = (
        "The reference is an importance sample, whose error of "
        f"{posterior.standard_error:.2g} sd enters the tests."
    )
    modes = posterior.scales.modes if isinstance(posterior.scales, ImportanceSample) else None
    if modes and modes.starts:
        count = f"{len(modes.shares)} mode{'s' * (len(modes.shares) > 1)}"
        note += f" Its search found {count} from {modes.starts} starts, and may have missed others."
    return note


def _without_divergences(mixing: Mixing) -> Mixing:
    if mixing.problem or not mixing.divergences:
        return mixing
    return replace(mixing, problem=f"the sampler diverged in {mixing.divergences} of its draws")


def _without_constants(scored: Scored, posterior: Posterior) -> Scored:
    """Such as the zeros of an LKJCorr's factor, which θ needs but which have no CDF or R-hat."""
    scales, table = posterior.scales, scored.comparisons
    constant = np.array(scales.names)[np.ptp(scales.nodes, axis=0) == 0].tolist()
    kept = np.flatnonzero(~pd.Index(scored.labels).isin(constant))
    if not len(kept):
        raise ValueError(_NOTHING)
    return replace(
        scored,
        labels=tuple(scored.labels[i] for i in kept),
        roles=tuple(scored.roles[i] for i in kept),
        values=scored.values[..., kept],
        scores=scored.scores[..., kept],
        comparisons=table[~table["quantity"].isin(constant)],
    )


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
    given_theta = tests["quantity"].isin(scored.conditional) & (tests["family"] == "marginal")
    whitened = (tests["family"] == "joint") & ~tests["quantity"].isin(names[size:])
    return with_p_values(tests, np.where(given_theta | whitened, np.inf, scored.reference_size))


def _comparisons(raw: pd.DataFrame) -> pd.DataFrame:
    """The tests that a user reads, with each quantity's rows together."""
    order = np.argsort(pd.factorize(raw["quantity"])[0], kind="stable")
    columns = ["quantity", "statistic", "exact", "sampled", "z", "ess", "flagged"]
    return raw.iloc[order][columns].reset_index(drop=True)


def _mixing(labels: Sequence[str], values: Array, least_ess: float, divergences: int) -> Mixing:
    chains, length = values.shape[:2]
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
        unmixed = f"the chains have not mixed (R-hat {rhats[worst]:.3f} for {labels[worst]})"
        problem = f"{unmixed} and {problem}" if problem else unmixed
    return Mixing(chains, length, float(least_ess), float(rhats[worst]), divergences, problem)
