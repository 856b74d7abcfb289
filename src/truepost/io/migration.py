"""Formats 1 to 3 of model.json, written down as the format of today.

Their default prior is the one that shrinks, with one τ for all the columns, a smooth's included.
Before format 3 it was put on the design's own columns, and not on contrasts. Format 2 added a
noise formula, at a sampler's draws. The result is checked as any file of today is.
"""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from truepost.features import Features
from truepost.io.schema import as_plain, decoded
from truepost.model import choices
from truepost.model.default import Ordinary
from truepost.model.noise import ConstantNoise
from truepost.model.noise_formula import NoiseFormula
from truepost.model.whole import AnyPrior
from truepost.summaries.level_sums import LevelSums

type Content = dict[str, Any]


def migrated(old: Content) -> Content:
    """Give today's content for that of an older file. An error is a clause that says why not."""
    priors, sd = _priors(old), choices.choose_noise_sd(old["noise_sd"], None)
    noise = ConstantNoise(old.get("se", False), sd)
    new = {"priors": priors, "noise": noise, "summary": _summary(old["summary"])}
    learned = [sd is None, any(isinstance(each, Ordinary) for each in priors)]
    for each in old.get("refined") or ():
        each["theta"] = np.array([each["noise_sd"], each["prior_sd"]])[learned]
    if old.get("groups"):
        new["summary"]["levels"] = _levels(old["groups"])
    if inputs := old.get("noise"):
        inputs["summary"] = _summary(inputs["summary"])
        new |= {"noise": NoiseFormula(), "noise_inputs": inputs, "kept": [_kept(old)]}
    return as_plain(old | new)


def _priors(old: Content) -> tuple[AnyPrior, ...]:
    features, groups, se = Features.from_json(old["features"]), old.get("groups"), old.get("se")
    given, named = old["prior"], old.get("priors")
    choices.choose_precision(None, given.get("precision"), prior_covariance=given.get("covariance"))
    is_default = all(value is None for value in given.values())
    priors = choices.choose_priors(features, **given, shrink=is_default or None, named=named)
    contrasts = old.get("contrasts", False)
    priors = [replace(p, contrasts=contrasts) if isinstance(p, Ordinary) else p for p in priors]
    if is_default and features.has_intercept and not (features.names[1:] or groups or named or se):
        # A lone intercept had a τ that scaled nothing.
        priors.insert(0, Ordinary((), (), shrink=True))
    # Under known standard errors, the unit of a group's sd was the unweighted sd(y).
    unit = math.sqrt(groups["unweighted"][2]) if groups and se else None
    groupings = [each.grouping for each in features.groups]
    effects = choices.choose_groupings(groupings, old.get("group_sds"))
    return *priors, *(replace(each, unit=unit) for each in effects)


def _summary(old: Content) -> Content:
    """Fill in the R factor, of which each row was saved from its diagonal on."""
    return old | {"factor": [[0.0] * i + row for i, row in enumerate(old["factor"])]}


def _levels(old: Content) -> LevelSums:
    """Convert the groups' sums, and centre them, since their origin was a row of the table."""
    upper = {key: old[key] for key in ("counts", "columns", "values")}
    ordinary = np.reshape(old["ordinary"], (len(old["counts"]), -1))
    new = {"ids": old["levels"], "upper": upper, "ordinary": ordinary}
    return decoded(old | new, LevelSums).centred()


def _kept(old: Content) -> Content:
    """Convert the nodes of a noise formula, whose roots were saved as upper triangles."""
    draws, importance = old["draws"], old.get("importance")
    count, size = np.shape(draws["centres"])
    roots = np.zeros((count, size, size))
    roots[:, *np.triu_indices(size)] = draws["roots"]
    gaussians = old["basis"] | {"means": draws["centres"], "limits": draws["limits"]}
    # Only groups and new warnings would read the mean noise.
    gaussians["mean_noise"] = np.exp(np.sum(draws["limits"], axis=1))
    gaussians |= {"roots": roots, "entries": np.empty((count, 0)), "places": []}
    kept = {"theta": draws["scales"], "gaussians": gaussians}
    if importance:
        kept["importance"] = importance | {"error": importance["standard_error"]}
        kept["log_evidence"] = importance["log_evidence"]
    return kept
