"""Put failed tests into words: what is off, by how much, and what usually causes that."""

from typing import Any

import numpy as np
import pandas as pd

from truepost.spec import NOISE_SD
from truepost.verdict.difference import correlations, few_enough_to_pair
from truepost.verdict.result import Convergence, VerdictBasis
from truepost.verdict.statistics import Evidence

_MOST_FINDINGS = 8
# What the draws do when a statistic of each aspect is too low, and when it is too high.
_FAULTS = {
    "location": ("lie too low", "lie too high"),
    "spread": ("are too bunched", "are too spread out"),
    "tails": ("have too light a tail", "have too heavy a tail"),
    "dependence": ("have the wrong dependence", "have the wrong dependence"),
}


def explain(
    parts: list[Evidence], tests: pd.DataFrame, mixing: Convergence, basis: VerdictBasis
) -> tuple[tuple[str, ...], str]:
    """Give the findings, worst first, and the likely cause."""
    failed = tests[tests["flagged"]].sort_values("z", key=abs, ascending=False)
    failed = failed.assign(aspect=failed["statistic"].map(_aspect))
    joint, named = failed[failed["family"] == "joint"], failed[failed["family"] != "joint"]
    # A shift or a wrong spread moves the tails too, and is best told in the user's own units.
    explained = named.loc[named["aspect"] != "tails", "quantity"]
    named = named[(named["aspect"] != "tails") | ~named["quantity"].isin(explained)]
    named = named.sort_values("family", key=lambda family: family != "raw", kind="stable")
    named = named.drop_duplicates(["quantity", "aspect"]).sort_values("z", key=abs, ascending=False)
    # A wrong weight moves the predictions, and the joint distribution.
    direct, predicted = named[named["role"] != "prediction"], named[named["role"] == "prediction"]
    findings, source = [], "exactly" if basis == "exact" else "in the reference"
    if direct.empty and not joint.empty:
        findings = [said for part in parts if (said := _wrong_correlation(part, source))]
    told = pd.concat([joint.drop_duplicates("quantity") if direct.empty else direct, predicted])
    sds = tests[tests["statistic"] == "sd"].set_index("quantity")["exact"].to_dict()
    for test in told.to_dict("records"):
        said = _in_units(test, sds, source) if test["family"] == "raw" else _in_scores(test, basis)
        findings.append(f"{test['quantity']}: {said} ({abs(test['z']):.1f} standard errors).")
    if (rest := len(findings) - _MOST_FINDINGS) > 0:
        findings[_MOST_FINDINGS:] = [f"And {rest} more, smaller than these."]
    cause = _sampler_fault(mixing, max(part.unvisited for part in parts), basis)
    return tuple(findings), cause or _model_fault(tests, direct)


def _aspect(statistic: str) -> str:
    if statistic in ("sd", "variance", "epistemic variance", "spread", "squared norm"):
        return "spread"
    if statistic == "cross-product":
        return "dependence"
    return "tails" if "tail" in statistic else "location"


def _in_units(test: dict[Any, Any], sds: dict[Any, float], source: str) -> str:
    """Word a failed test of a moment or a median. `source` says whose the right value is."""
    statistic, sampled, exact = test["statistic"], test["sampled"], test["exact"]
    size = f"too {'high' if test['z'] > 0 else 'low'}"
    if statistic != "mean":
        size = f"{sampled / exact:.3g} times as large"
    elif sd := sds.get(test["quantity"]):
        size = f"{abs(sampled - exact) / sd:.2g} sd {size}"
    # There are enough digits to show where the two values part.
    gap = abs(sampled - exact) / max(abs(sampled), abs(exact))
    form = f".{np.clip(2 - np.floor(np.log10(gap)), 4, 16):.0f}g"
    return f"the {statistic} is {sampled:{form}} in the draws and {exact:{form}} {source}, {size}"


def _in_scores(test: dict[Any, Any], basis: VerdictBasis) -> str:
    """Word a failed test of normal scores, or of the score identities."""
    whose = "the identity for their" if basis == "score" else "their normal scores'"
    return (
        f"the draws {_FAULTS[test['aspect']][test['z'] > 0]}: {whose} {test['statistic']} is "
        f"{test['sampled']:.3g}, where {test['exact']:.3g} is right"
    )


@np.errstate(all="ignore")
def _wrong_correlation(part: Evidence, source: str) -> str | None:
    """Name the pair whose correlation is furthest off, if that is beyond chance."""
    drawn = [label for label, role in part.roles.items() if role != "prediction"]
    if not part.posterior or len(labels := few_enough_to_pair(drawn)) < 2:
        return None
    draws = np.array([part.values[label].ravel() for label in labels])
    sampled, exact = np.atleast_2d(np.corrcoef(draws)), correlations(part.posterior, labels)
    gaps = np.triu(np.nan_to_num(np.abs(np.arctanh(sampled) - np.arctanh(exact)), posinf=0), 1)
    i, j = divmod(int(np.argmax(gaps)), len(gaps))
    if gaps[i, j] * np.sqrt(draws.shape[1]) < 6:  # That is in standard errors of Fisher's z.
        return None
    sizes = f"{sampled[i, j]:.3f} in the draws and {exact[i, j]:.3f} {source}"
    return f"{part.prefix}{labels[i]} and {part.prefix}{labels[j]}: the correlation is {sizes}."


def _sampler_fault(mixing: Convergence, unvisited: float, basis: VerdictBasis) -> str | None:
    """Say what is wrong with the chains themselves, if that is enough to explain a failure."""
    if mixing.largest_rhat > 1.05:
        return f"the sampler has not converged: {mixing.problem}."
    if mixing.divergences > 0.002 * mixing.chains * mixing.draws:
        return (
            f"the sampler diverged {mixing.divergences} times, so it misses a narrow part of the "
            "posterior. Reparameterise the model, or raise target_accept."
        )
    if unvisited > 0.005:
        return (
            f"no draw is in a mode that holds {unvisited:.0%} of the posterior. Where the modes "
            "differ only in the order of some labels, put an order on them in the model."
        )
    if basis == "score":  # The pattern of its failures says no more than this.
        return (
            "the draws are from an approximation, or from a model with other data, another prior "
            "or no Jacobian, or the sampler misses part of the posterior."
        )
    return None


def _model_fault(tests: pd.DataFrame, direct: pd.DataFrame) -> str:
    """Guess the cause from the pattern of `direct` failures, those of the parameters and scales."""
    # Where nothing is Gaussian, the scales are all the parameters that there are.
    role = "parameter" if (tests["role"] == "parameter").any() else "scale"
    ratios = tests.loc[(tests["statistic"] == "variance") & (tests["role"] == role), "sampled"]
    spreads = direct.loc[direct["aspect"] == "spread", "z"].tolist()
    noise = tests[(tests["statistic"] == "median") & tests["quantity"].str.endswith(NOISE_SD)]
    halved = (noise["flagged"] & ((noise["sampled"] / noise["exact"]) ** 2).between(0.4, 0.6)).any()
    if halved or (spreads and 1.6 < ratios.median() < 2.3):
        return (
            "the likelihood seems to have twice the noise variance that it should, as with "
            "β = 1/(2σ²) in place of β = 1/σ²."
        )
    if set(direct["role"]) == {"scale"} and role != "scale":
        return (
            "the sampler misses part of a scale's range, as in a funnel, or that scale has another "
            "prior than the reference's, or its Jacobian is missing."
        )
    if spreads:
        narrow = "narrow, as from a variational fit, a mode never found, rows counted twice"
        how, size = (narrow, "small") if spreads[0] < 0 else ("wide, as from missing rows", "large")
        return (
            f"the draws are too {how}, or a noise or prior scale that is too {size} (an sd, "
            "variance or precision mixed up)."
        )
    if "location" in set(direct["aspect"]):
        return "the model has other data, other features or another prior than the reference."
    if not direct.empty:
        return "the tails are wrong, as from a bound on a parameter, or a sampler that sticks."
    return (
        "each parameter looks right alone but they are wrong together, as when they are drawn, "
        "thinned or reordered separately."
    )
