"""Formats 1 to 3 of model.json, written down as the format of today.

Their default prior is the one that shrinks, with one τ for all the columns, a smooth's included.
Before format 3 it was put on the design's own columns, and not on contrasts.
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from truepost.analytic.kept import Kept, KeptGaussians, KeptWeights
from truepost.analytic.refinement import Refined
from truepost.arrays import Array
from truepost.features import Features
from truepost.features.interface import Finite
from truepost.io.schema import Document, Reading, SavedNoiseInputs, SavedRanges, decoded
from truepost.model.choices import (
    choose_groupings,
    choose_noise_sd,
    choose_precision,
    choose_priors,
)
from truepost.model.default import Ordinary
from truepost.model.noise import ConstantNoise
from truepost.model.noise_formula import NoiseFormula
from truepost.model.whole import AnyPrior
from truepost.summaries.level_sums import LevelSums
from truepost.summaries.summary import Summary

type _Positive = Annotated[float, Meta(gt=0)]


class _OldPrior(Struct, forbid_unknown_fields=True):
    precision: float | None = None
    mean: Array | None = None
    covariance: Array | None = None


class _OldSummary(Struct):
    rows: int
    log_weight_sum: Finite
    origin: Array
    factor: list[Array]  # each row from its diagonal on

    def today(self, levels: LevelSums | None = None) -> Summary:
        rows = [np.pad(row, (i, 0)) for i, row in enumerate(self.factor)]
        return Summary(self.rows, self.log_weight_sum, self.origin, np.array(rows), levels)


class _OldRefined(Struct):
    noise_sd: _Positive
    prior_sd: _Positive
    mean: Array
    squares: Finite


class _OldNoise(Struct):
    features: dict[str, Any]
    ranges: SavedRanges
    summary: _OldSummary


class _OldImportance(Struct):
    weights: Array
    knots: Array
    effective_size: _Positive
    standard_error: _Positive
    log_evidence: Finite | None


class _OldDocument(Reading, kw_only=True):
    prior: _OldPrior
    noise_sd: float | None
    summary: _OldSummary
    refined: list[_OldRefined] | None = None
    # Format 2 added a noise formula, at a sampler's draws.
    noise: _OldNoise | None = None
    basis: dict[str, Array] | None = None
    draws: dict[str, Array] | None = None
    # Format 3 added the rest.
    importance: _OldImportance | None = None
    contrasts: bool = False
    groups: dict[str, Any] | None = None
    group_sds: dict[str, Finite] | None = None
    se: bool = False
    priors: dict[str, tuple[Finite, Finite] | Literal["flat"]] | None = None


def migrated(content: dict[str, Any]) -> Document:
    """Today's document for the content of an older file. An error is a clause that says why not."""
    old = decoded(content, _OldDocument)
    priors, noise = _priors(old, Features.from_json(old.features)), old.noise
    learned = [old.noise_sd is None, any(isinstance(each, Ordinary) for each in priors)]
    refined = [
        Refined(np.array([each.noise_sd, each.prior_sd])[learned], each.mean, each.squares)
        for each in old.refined or ()
    ]
    return Document(
        **{key: getattr(old, key) for key in Reading.__struct_fields__},
        priors=priors,
        noise=NoiseFormula()
        if noise
        else ConstantNoise(old.se, choose_noise_sd(old.noise_sd, None)),
        summary=old.summary.today(_levels(old.groups) if old.groups else None),
        noise_inputs=noise
        and SavedNoiseInputs(noise.features, noise.ranges, noise.summary.today()),
        refined=tuple(refined) or None,
        kept=noise and (_kept(old),),
    )


def _priors(old: _OldDocument, features: Features) -> tuple[AnyPrior, ...]:
    given = {
        "precision": choose_precision(
            None, old.prior.precision, prior_covariance=old.prior.covariance
        ),
        "mean": old.prior.mean,
        "covariance": old.prior.covariance,
    }
    is_default = all(value is None for value in given.values())
    priors = choose_priors(features, **given, shrink=is_default or None, named=old.priors)
    priors = [replace(p, contrasts=old.contrasts) if isinstance(p, Ordinary) else p for p in priors]
    if (
        is_default
        and features.has_intercept
        and not (features.names[1:] or old.groups or old.priors or old.se)
    ):
        priors.insert(
            0, Ordinary((), (), shrink=True)
        )  # A lone intercept had a τ that scaled nothing.
    # Under known standard errors, the unit of a group's sd was the unweighted sd(y).
    unit = decoded(old.groups["unweighted"][2], _Positive) ** 0.5 if old.groups and old.se else None
    groupings = choose_groupings([each.grouping for each in features.groups], old.group_sds)
    return *priors, *(replace(each, unit=unit) for each in groupings)


def _levels(groups: dict[str, Any]) -> LevelSums:
    """Convert the groups' sums, and centre them, since their origin was a row of the table."""
    own = {key: groups[key] for key in ("origins", "origin")}
    own["upper"] = {key: groups[key] for key in ("counts", "columns", "values")}
    own["ordinary"] = np.reshape(groups["ordinary"], (len(groups["counts"]), -1))
    return decoded(own | {"ids": groups["levels"]}, LevelSums).centred()


def _kept(old: _OldDocument) -> Kept:
    if old.draws is None or old.basis is None:
        raise ValueError("its noise formula comes without its draws or its basis.")
    (count, size), limits, own = old.draws["centres"].shape, old.draws["limits"], old.importance
    roots = np.zeros((count, size, size))
    roots[:, *np.triu_indices(size)] = old.draws["roots"]
    gaussians = KeptGaussians(
        *(old.basis[key] for key in ("origin", "matrix", "dual")),
        means=old.draws["centres"],
        roots=roots,
        entries=np.empty((count, 0)),
        places=[],
        limits=limits,
        mean_noise=np.exp(limits.sum(axis=1)),  # Only groups and new warnings would read it.
    )
    weights = own and KeptWeights(own.weights, own.knots, own.effective_size, own.standard_error)
    return Kept(old.draws["scales"], weights, gaussians, own and own.log_evidence)
