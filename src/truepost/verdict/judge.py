"""The check: many tests, one false-alarm rate for them all, and one of four verdicts."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from truepost.arrays import Array
from truepost.integrate.sampled import ImportanceSample
from truepost.posterior import Posterior
from truepost.verdict.explain import explain, explain_scores
from truepost.verdict.identities import score_tests
from truepost.verdict.matching import NOTHING_TO_TEST, Matched
from truepost.verdict.result import Convergence, Verdict, VerdictBasis
from truepost.verdict.scored import score
from truepost.verdict.statistics import by_rank, effective_size, smallest_errors, with_p_values
from truepost.wording import counted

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
_BLIND = (
    "The score identities cannot see a mode that no chain found, and may miss a funnel's neck, so "
    "they never give agrees. They test the sampler alone."
)


def judge(matched: Matched, false_alarm_rate: float) -> Verdict:
    """Judge draws by the posterior, or the known marginals, that they were matched to."""
    if matched.may_be_misnamed:
        warnings.warn(f"Is a variable misnamed? {matched}", skip_file_prefixes=_PACKAGE)
    scored = score(matched.draws, matched.posterior)
    posteriors = scored.posteriors.values()
    sampled = [each for each in posteriors if 0 < each.scales.effective_size < np.inf]
    sizes = [min(each.scales.effective_size, each.standard_error**-2) for each in sampled]
    tests = scored.all_tests()
    tests = with_p_values(tests, np.where(tests["on_nodes"], min(sizes, default=np.inf), np.inf))

    basis = "reference" if sampled else "exact"
    subject, target = matched.subject, f"the {basis} posterior"
    notes = matched.notes + [_SAMPLER_ALONE.format(basis)] * any(p.derived for p in posteriors)
    if weights_only := not all(each.scales.effective_size for each in posteriors):
        subject, target = "The draws of the weights", "their exact posterior given the noise"
        notes.append(_WEIGHTS_ONLY)
    if worst := max(sampled, key=lambda each: each.standard_error, default=None):
        notes.append(_of_reference(worst))

    least_ess = min(_least(tests, "ess"))
    # With the weights alone, no test would see what a diverging sampler misses of the noise.
    labels, divergences = list(scored.roles.index), matched.draws.divergences
    mixing = _mixing(labels, scored.values, least_ess, divergences, strict=weights_only)
    if scored.unvisited > _SLIGHTEST_MODE and not mixing.problem:
        problem = f"no draw is in a mode that holds {100 * scored.unvisited:.2g}% of the posterior"
        mixing = replace(mixing, problem=problem)

    explained = partial(explain, scored, basis)
    verdict = _verdict(tests, false_alarm_rate, mixing, basis, explained, subject, target)
    return replace(verdict, notes=tuple(notes), reference_error=worst and worst.standard_error)


def judge_scores(
    labels: Sequence[str], free: Array, slopes: Array, divergences: int, false_alarm_rate: float
) -> Verdict:
    """Judge (chain, draw, coordinate) draws by the log density's gradient, `slopes`, at them."""
    tests = with_p_values(score_tests(labels, free, slopes))
    mixing = _mixing(labels, free, effective_size(by_rank(free)).min(), divergences, strict=True)
    subject, target = "The draws", "the model's density"
    verdict = _verdict(tests, false_alarm_rate, mixing, "score", explain_scores, subject, target)
    return replace(verdict, notes=(_BLIND,))


def _verdict(
    tests: pd.DataFrame,
    rate: float,
    mixing: Convergence,
    basis: VerdictBasis,
    explained: Callable[[pd.DataFrame, Convergence], tuple[tuple[str, ...], str]],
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
        shift, scale_error = smallest_errors(rate / count, *_least(tests, "power_ess"))
    if failed := tests["flagged"].sum():
        status = "disagrees"
        message = f"The draws disagree with {target}: {failed} of {count} tests failed."
        findings, cause = explained(tests, mixing)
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
    table = _comparisons(tests[tests["family"] == ("marginal" if basis == "score" else "raw")])
    return Verdict(
        status, message, findings, cause, table, count, rate, shift, scale_error, mixing, (), basis
    )


def _least(tests: pd.DataFrame, size: str) -> list[float]:
    """Give the least effective `size` behind any quantity's centre, and behind any one's spread."""
    marginal = tests[tests["family"] == "marginal"]
    return marginal.groupby("statistic")[size].min().loc[["centre", "spread"]].tolist()


def _of_reference(posterior: Posterior) -> str:
    note = (
        "The reference is an importance sample, whose error of "
        f"{posterior.standard_error:.2g} sd enters the tests."
    )
    modes = posterior.scales.modes if isinstance(posterior.scales, ImportanceSample) else None
    if modes and modes.starts:
        count = counted(len(modes.shares), "mode")
        note += f" Its search found {count} from {modes.starts} starts, and may have missed others."
    return note


def _comparisons(raw: pd.DataFrame) -> pd.DataFrame:
    """Lay out the tests that a user reads, with each quantity's rows together."""
    order = np.argsort(pd.factorize(raw["quantity"])[0], kind="stable")
    columns = ["quantity", "statistic", "exact", "sampled", "z", "ess", "flagged"]
    return raw.iloc[order][columns].reset_index(drop=True)


def _mixing(
    labels: Sequence[str], values: Array, least_ess: float, divergences: int, strict: bool
) -> Convergence:
    """Say how well the chains mixed. If `strict`, a single divergence is a problem too."""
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
    problem = " and ".join(problems) or None
    return Convergence(chains, length, float(least_ess), float(rhats[worst]), divergences, problem)
