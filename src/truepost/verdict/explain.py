"""Put failed tests into words: what is off, by how much, and what usually causes that."""

from typing import Any

import numpy as np
import pandas as pd

from truepost.spec import NOISE_SD
from truepost.verdict.difference import correlations
from truepost.verdict.matching import few_enough_to_pair
from truepost.verdict.quantities import Scored
from truepost.verdict.result import Convergence, VerdictBasis

_MOST_FINDINGS = 8
_ASPECTS = {
    "mean": "location",
    "median": "location",
    "centre": "location",
    "aleatoric variance": "location",
    "sd": "spread",
    "epistemic variance": "spread",
    "spread": "spread",
    "lower tail": "tails",
    "upper tail": "tails",
    "tails": "tails",
}


def explain(
    scored: Scored, basis: VerdictBasis, tests: pd.DataFrame, mixing: Convergence
) -> tuple[tuple[str, ...], str]:
    """Give the findings, worst first, and the likely cause."""
    failed = tests[tests["flagged"]].assign(size=lambda table: table["z"].abs())
    failed = failed.sort_values("size", ascending=False)
    roles = scored.roles.to_dict()
    named = failed[failed["family"] != "joint"]
    named = named.assign(aspect=named["statistic"].map(_ASPECTS), role=named["quantity"].map(roles))
    # A shift or a wrong spread moves the tails too, and a wrong weight moves the predictions.
    explained = named.loc[named["aspect"] != "tails", "quantity"]
    named = named[(named["aspect"] != "tails") | ~named["quantity"].isin(explained)]
    named = named.sort_values("family", ascending=False, kind="stable")  # raw before marginal
    named = named.drop_duplicates(["quantity", "aspect"]).sort_values("size", ascending=False)
    named = named.sort_values("role", key=lambda role: role == "prediction", kind="stable")

    sds = tests[tests["statistic"] == "sd"].set_index("quantity")["exact"].to_dict()
    source = "exactly" if basis == "exact" else "in the reference"
    findings = [_describe(test, sds.get(test.quantity), source) for test in named.itertuples()]
    direct = named[named["role"] != "prediction"]
    if direct.empty:
        findings = _joint_findings(scored, failed[failed["family"] == "joint"], source) + findings
    return _first(findings), _cause(scored, tests, direct, mixing)


def explain_scores(tests: pd.DataFrame, mixing: Convergence) -> tuple[tuple[str, ...], str]:
    """Give the findings and the likely cause where the score identities fail, which say less."""
    failed = tests[tests["flagged"]].sort_values("z", key=abs, ascending=False)
    failed = failed.sort_values("quantity", key=lambda name: name != "all", kind="stable")
    if len(named := failed[(failed["family"] == "marginal") | (failed["quantity"] == "all")]):
        failed = named
    findings = []
    for test in failed.to_dict("records"):
        high = test["z"] > 0
        fault = {
            "centre": f"lie too {'high' if high else 'low'}",
            "spread": f"are too {'spread out' if high else 'bunched'}",
            "cross-product": "have the wrong dependence",
        }[test["statistic"]]
        subject = "All values together" if test["quantity"] == "all" else test["quantity"]
        findings.append(
            f"{subject}: the draws {fault} for the density's gradient: the identity gives "
            f"{test['sampled']:.3g}, where {test['exact']:.0f} is right "
            f"({abs(test['z']):.1f} standard errors)."
        )
    return _first(findings), _sampler_fault(mixing) or (
        "the draws are from an approximation, or from a model with other data, another prior or no "
        "Jacobian, or the sampler misses part of the posterior."
    )


def _first(findings: list[str]) -> tuple[str, ...]:
    """Keep the first few findings, and count the rest."""
    if (rest := len(findings) - _MOST_FINDINGS) <= 0:
        return tuple(findings)
    return (*findings[:_MOST_FINDINGS], f"And {rest} more, smaller than these.")


def _describe(test: Any, sd: float | None, source: str) -> str:
    """Put one failed test into a sentence. `sd` is the quantity's own, and `source` says whose."""
    errors = f"{test.size:.1f} standard errors"
    direction = "high" if test.z > 0 else "low"
    if test.aspect == "tails":
        return (
            f"{test.quantity}: {test.sampled:.2%} of the draws lie in the {test.statistic}, where "
            f"{test.exact:.0%} should ({errors})."
        )
    if test.statistic == "centre":
        return (
            f"{test.quantity}: the draws are too {direction}: their normal scores have "
            f"a mean of {test.sampled:.2g}, where 0 is right ({errors})."
        )
    if test.statistic == "spread":
        ratio = np.sqrt(test.sampled)
        return (
            f"{test.quantity}: the draws are too {'bunched' if ratio < 1 else 'spread out'}: "
            f"their normal scores have an sd of {ratio:.3g}, where 1 is right ({errors})."
        )
    if test.statistic == "mean":
        size = f"{abs(test.sampled - test.exact) / (sd or np.nan):.2g} sd too {direction}"
        size = size if sd else f"too {direction}"
    else:
        size = f"{test.sampled / test.exact:.3g} times as large"
    # Enough digits to show where the two values part.
    gap = abs(test.sampled - test.exact) / max(abs(test.sampled), abs(test.exact))
    digits = int(np.clip(2 - np.floor(np.log10(gap)), 4, 16))
    return (
        f"{test.quantity}: the {test.statistic} is {test.sampled:.{digits}g} in the draws and "
        f"{test.exact:.{digits}g} {source}, {size} ({errors})."
    )


def _joint_findings(scored: Scored, failed: pd.DataFrame, source: str) -> list[str]:
    """Say what is wrong where each parameter looks right by itself."""
    if failed.empty:
        return []
    findings = []
    for prefix, posterior in scored.posteriors.items():
        names = [*posterior.labels, *posterior.scales.names]
        drawn = [name for name in names if prefix + name in scored.roles.index]
        if len(some := [drawn[i] for i in few_enough_to_pair(drawn)]) < 2:
            continue
        exact = correlations(posterior, some)
        columns = scored.roles.index.get_indexer(pd.Index([prefix + label for label in some]))
        draws = np.concatenate(scored.values[..., columns])
        with np.errstate(all="ignore"):
            sampled: Any = np.corrcoef(draws.T)
            gap = np.abs(np.arctanh(sampled) - np.arctanh(exact))
        gap = np.triu(np.nan_to_num(gap, nan=0, posinf=0), 1)
        i, j = divmod(int(np.argmax(gap)), len(gap))
        if gap[i, j] * np.sqrt(len(draws)) > 6:  # Beyond what chance does to Fisher's z.
            findings.append(
                f"{prefix}{some[i]} and {prefix}{some[j]}: the correlation is {sampled[i, j]:.3f} "
                f"in the draws and {exact[i, j]:.3f} {source}."
            )
    worst: Any = next(failed.itertuples())
    return [
        *findings,
        f"All parameters together: after whitening, the {worst.statistic} is "
        f"{worst.sampled:.3g} where it should be {worst.exact:.3g} "
        f"({worst.size:.1f} standard errors).",
    ]


def _sampler_fault(mixing: Convergence) -> str | None:
    """Say what is wrong with the chains themselves, if that is enough to explain a failure."""
    if mixing.largest_rhat > 1.05:
        return f"the sampler has not converged: {mixing.problem}."
    if mixing.divergences > 0.002 * mixing.chains * mixing.draws:
        return (
            f"the sampler diverged {mixing.divergences} times, so it misses a narrow part of the "
            "posterior. Reparameterise the model, or raise target_accept."
        )
    return None


def _cause(scored: Scored, tests: pd.DataFrame, direct: pd.DataFrame, mixing: Convergence) -> str:
    """Guess the cause from the pattern of `direct` failures, those of the parameters and scales."""
    if fault := _sampler_fault(mixing):
        return fault
    if scored.unvisited > 0.005:
        return (
            f"no draw is in a mode that holds {scored.unvisited:.0%} of the posterior. Where the "
            "modes differ only in the order of some labels, put an order on them in the model."
        )
    # Where nothing is Gaussian, the scales are all the parameters that there are.
    role = "parameter" if (scored.roles == "parameter").any() else "scale"
    parameters = scored.roles.index[scored.roles == role]
    spreads = tests[(tests["statistic"] == "spread") & tests["quantity"].isin(parameters)]
    variance_ratio = float(spreads["sampled"].median()) if len(spreads) else 1.0
    aspects = set(direct["aspect"])
    noise = tests[(tests["statistic"] == "median") & tests["quantity"].str.endswith(NOISE_SD)]
    halved = (noise["flagged"] & ((noise["sampled"] / noise["exact"]) ** 2).between(0.4, 0.6)).any()
    if halved or ("spread" in aspects and 1.6 < variance_ratio < 2.3):
        return (
            "the likelihood seems to have twice the noise variance that it should, as with "
            "β = 1/(2σ²) in place of β = 1/σ²."
        )
    if set(direct["role"]) == {"scale"} and role != "scale":
        return (
            "the sampler misses part of a scale's range, as in a funnel, or that scale has another "
            "prior than the reference's, or its Jacobian is missing."
        )
    if "spread" in aspects:
        if variance_ratio < 1:
            return (
                "the draws are too narrow, as from a variational fit, a mode that was never found, "
                "rows counted twice, or a noise or prior scale that is too small (an sd, variance "
                "or precision mixed up)."
            )
        return (
            "the draws are too wide, as from missing rows, or a noise or prior scale that is too "
            "large (an sd, variance or precision mixed up)."
        )
    if "location" in aspects:
        return "the model has other data, other features or another prior than the reference."
    if aspects:
        return "the tails are wrong, as from a bound on a parameter, or a sampler that sticks."
    return (
        "each parameter looks right alone but they are wrong together, as when they are drawn, "
        "thinned or reordered separately."
    )
