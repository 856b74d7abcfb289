"""The check: many tests, one false-alarm rate for them all, and one of four verdicts."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from truepost.arrays import Array
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior
from truepost.verdict import statistics
from truepost.verdict.explain import explain
from truepost.verdict.identities import identity_tests
from truepost.verdict.matching import NOTHING_TO_TEST, Matched
from truepost.verdict.result import Convergence, Verdict, VerdictBasis
from truepost.verdict.scoring import gather
from truepost.verdict.statistics import Evidence, all_tests, with_p_values
from truepost.wording import counted, listed

# The limits that Vehtari et al. (2021) recommend, as ArviZ does.
LEAST_ESS, LARGEST_RHAT = 400, 1.01
# A warning points at the first caller outside these.
_PACKAGE = tuple(str(Path(__file__).parents[1] / name) for name in ("verdict", "checking"))
# A mode with less of the mass than this need not be visited.
_SLIGHTEST_MODE = 1e-4


def judge(matched: Matched, false_alarm_rate: float) -> Verdict:
    """Judge draws by the posterior, or the known marginals, that they were matched to."""
    if matched.may_be_misnamed:
        warnings.warn(f"Is a variable misnamed? {matched}", skip_file_prefixes=_PACKAGE)
    parts, notes = gather(matched.draws, matched.posterior), matched.notes
    posteriors = [part.posterior for part in parts if part.posterior]
    sampled = [each for each in posteriors if 0 < each.scales.effective_size < np.inf]
    sizes = [min(each.scales.effective_size, each.standard_error**-2) for each in sampled]
    tests = with_p_values(all_tests(parts), min(sizes, default=np.inf))

    basis = "reference" if sampled else "exact"
    subject = f"The draws of {listed(matched.found)} alone" if matched.absent else "The draws"
    claim = subject, f"the {basis} posterior"
    if any(each.derived for each in posteriors):
        notes.append(
            f"The {basis} posterior was derived from the model itself, so for draws from that "
            "model this tests the sampler alone."
        )
    if weights_only := not all(each.scales.effective_size for each in posteriors):
        claim = "The draws of the weights", "their exact posterior given the noise"
        notes.append(
            "The verdict covers the weights only, given each draw's noise. The noise parameters "
            "and any prior sd are known only by draws: they need only mix and never diverge."
        )
    if worst := max(sampled, key=lambda each: each.standard_error, default=None):
        notes.append(_of_reference(worst))
    # With the weights alone, no test would see what a diverging sampler misses of the noise.
    mixing = _mixing(parts, min(_least(tests, "ess")), matched.draws.divergences, weights_only)
    verdict = _verdict(parts, tests, false_alarm_rate, mixing, basis, *claim)
    return replace(verdict, notes=tuple(notes), reference_error=worst and worst.standard_error)


def judge_scores(
    labels: Sequence[str], free: Array, slopes: Array, divergences: int, false_alarm_rate: float
) -> Verdict:
    """Judge (chain, draw, coordinate) draws by the log density's gradient, `slopes`, at them."""
    parts = [identity_tests(labels, free, slopes)]
    tests, claim = with_p_values(all_tests(parts)), ("The draws", "the model's density")
    least_ess = statistics.effective_size(statistics.by_rank(free)).min()
    mixing = _mixing(parts, least_ess, divergences, strict=True)
    note = (
        "The score identities cannot see a mode that no chain found, and may miss a funnel's neck, "
        "so they never give agrees. They test the sampler alone."
    )
    return replace(_verdict(parts, tests, false_alarm_rate, mixing, "score", *claim), notes=(note,))


def _verdict(
    parts: list[Evidence],
    tests: pd.DataFrame,
    rate: float,
    mixing: Convergence,
    basis: VerdictBasis,
    subject: str,
    target: str,
) -> Verdict:
    """Pass the draws, unless a test failed or the chains are too poor.

    The message calls what was tested the `subject`, and what it was tested against the `target`.
    """
    if not (count := int(tests["p"].count())):
        raise ValueError(NOTHING_TO_TEST)
    # Bonferroni's bound holds however the tests are related.
    tests = tests.assign(flagged=tests["p"] < rate / count)
    findings, cause, shift, scale_error = (), None, np.nan, np.nan
    if basis != "score":
        shift, scale_error = statistics.smallest_errors(rate / count, *_least(tests, "power_ess"))
    if failed := tests["flagged"].sum():
        status = "disagrees"
        message = f"The draws disagree with {target}: {failed} of {count} tests failed."
        findings, cause = explain(parts, tests, mixing, basis)
        if tests["p"].min() > rate / count / 100:
            cause += (
                f" The evidence is narrow, and up to {100 * rate:g}% of right runs fail by chance: "
                "sample again with another seed."
            )
    elif mixing.problem:
        status = "inconclusive"
        message = f"The check is inconclusive: it found no discrepancy, but {mixing.problem}."
    elif basis == "score":
        status, found = "consistent", f"{count} tests of the score identities found no discrepancy"
        message = f"{subject} are consistent with {target}: {found}."
    else:
        status = "agrees"
        message = (
            f"{subject} agree with {target}: {count} tests found no discrepancy, and would have "
            f"seen a shift of {shift:.2f} sd or an sd that is {scale_error:.0%} off."
        )
    shown = tests[tests["family"] == ("marginal" if basis == "score" else "raw")]
    shown = shown.iloc[np.argsort(pd.factorize(shown["quantity"])[0], kind="stable")]
    columns = ["quantity", "statistic", "exact", "sampled", "z", "ess", "flagged"]
    table = shown[columns].reset_index(drop=True)
    return Verdict(
        status, message, findings, cause, table, count, rate, shift, scale_error, mixing, (), basis
    )


def _least(tests: pd.DataFrame, size: str) -> list[float]:
    """Give the least effective `size` behind any score's mean, and behind any one's variance."""
    marginal = tests[tests["family"] == "marginal"]
    return marginal.groupby("statistic")[size].min().loc[["mean", "variance"]].tolist()


def _of_reference(posterior: Posterior) -> str:
    error, nodes = posterior.standard_error, posterior.scales
    note = f"The reference is an importance sample, whose error of {error:.2g} sd enters the tests."
    if isinstance(nodes, ImportanceSample) and nodes.modes and nodes.modes.starts:
        found = f"{counted(len(nodes.modes.shares), 'mode')} from {nodes.modes.starts} starts"
        note += f" Its search found {found}, and may have missed others."
    return note


def _mixing(parts: list[Evidence], least_ess: float, divergences: int, strict: bool) -> Convergence:
    """Say how well the chains mixed. If `strict`, a single divergence is a problem too."""
    labels = [part.prefix + label for part in parts for label in part.values]
    values = np.dstack([each for part in parts for each in part.values.values()])
    chains, length = values.shape[:2]
    if chains == 1:  # ArviZ wants two chains, so compare the halves of the one.
        values = values[0, : length // 2 * 2].reshape(2, length // 2, -1)
    with np.errstate(all="ignore"):
        rhats = array_stats.rhat(values, chain_axis=0, draw_axis=1, method="rank")
    rhats = np.nan_to_num(np.atleast_1d(rhats), nan=np.inf, posinf=np.inf)
    worst, problems = int(np.argmax(rhats)), []
    if rhats[worst] > LARGEST_RHAT:
        problems.append(f"the chains have not mixed (R-hat {rhats[worst]:.3f} for {labels[worst]})")
    if least_ess < LEAST_ESS:
        problems.append(f"there are only {least_ess:.0f} effective draws, and it needs {LEAST_ESS}")
    if strict and divergences and not problems:
        problems.append(f"the sampler diverged in {divergences} of its draws")
    if (share := 100 * max(part.unvisited for part in parts)) > 100 * _SLIGHTEST_MODE:
        problems.append(f"no draw is in a mode that holds {share:.2g}% of the posterior")
    problem = " and ".join(problems) or None
    return Convergence(chains, length, float(least_ess), float(rhats[worst]), divergences, problem)
