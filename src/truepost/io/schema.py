"""What each version of model.json holds. msgspec checks the types, and this module the sizes.

A fit takes the lowest version that can hold it, so that as many releases as possible can read it.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta, Struct

from truepost.analytic.noise_formula import scalars_of
from truepost.analytic.precision.refinement import Refined
from truepost.analytic.state import NoiseState, State
from truepost.analytic.summary import Summary
from truepost.analytic.varying_noise import Components
from truepost.arrays import Array
from truepost.choices import choose_held, choose_named, choose_noise_sd, choose_prior
from truepost.features import Features
from truepost.features.census import Census
from truepost.integrate.sampled import SCORES, GivenDraws, ImportanceSample
from truepost.io.groups import SavedGroups
from truepost.posterior.gaussians import Basis
from truepost.posterior.scale import Intervals
from truepost.spec import DefaultPrior, FlatPrior, GaussianPrior, GivenPrior, IsotropicPrior, Spec
from truepost.tables.frames import StandardErrors
from truepost.tables.kinds import Convention

NEWEST_VERSION = 4

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
NotNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Count = Annotated[int, Meta(ge=0)]
Vector = list[Finite]
Matrix = list[Vector]
Ranges = dict[str, tuple[Finite, Finite]]


class _Prior(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The arguments of `choose_prior`."""

    precision: NotNegative | None = None
    mean: Vector | None = None
    covariance: Matrix | None = None
    # From version 4. An earlier default prior, which has no key at all, always shrinks.
    shrink: Literal["always", "never", "if undetermined"] = "always"

    def chosen(self, size: int) -> DefaultPrior | GivenPrior:
        prior = choose_prior(size, None, self.precision, self.mean, self.covariance)
        shrink = {"always": True, "never": False}.get(self.shrink)
        return DefaultPrior(shrink) if isinstance(prior, DefaultPrior) else prior

    @classmethod
    def of(cls, prior: DefaultPrior | GivenPrior) -> Self:
        match prior:
            case DefaultPrior(None):
                return cls(shrink="if undetermined")
            case DefaultPrior(shrink):
                return cls(shrink="always" if shrink else "never")
            case FlatPrior():
                return cls(precision=0)
            case IsotropicPrior(precision):
                return cls(precision=precision)
            case GaussianPrior(mean, covariance):
                return cls(mean=mean.tolist(), covariance=covariance.tolist())


class _Summary(Struct):
    rows: Count
    log_weight_sum: Finite
    origin: Vector
    factor: Matrix  # each row from its diagonal on

    @classmethod
    def of(cls, summary: Summary) -> Self:
        factor = [row[i:].tolist() for i, row in enumerate(summary.factor)]
        return cls(
            int(summary.rows), float(summary.log_weight_sum), summary.origin.tolist(), factor
        )

    def summary(self, width: int) -> Summary:
        if len(self.origin) != width or [*map(len, self.factor)] != [*range(width + 1, 0, -1)]:
            raise ValueError("its summary does not have the size of its features.")
        factor = np.zeros((width + 1, width + 1))
        factor[np.triu_indices(width + 1)] = np.concatenate(self.factor)
        return Summary(self.rows, self.log_weight_sum, np.array(self.origin), factor)


class _Refined(Struct):
    noise_sd: Positive
    prior_sd: Positive
    mean: Vector
    squares: NotNegative


class _Noise(Struct):
    features: dict[str, Any]
    ranges: Ranges
    summary: _Summary


class _Basis(Struct):
    origin: Vector
    matrix: Matrix
    dual: Matrix


class _Draws(Struct):
    scales: Matrix
    limits: Matrix
    centres: Matrix
    roots: Matrix  # each upper triangle, row by row


class _Importance(Struct):
    weights: list[NotNegative]
    knots: Matrix
    tail_index: Positive | None
    effective_size: Positive
    standard_error: Positive
    log_evidence: Finite | None

    def sample(self, spec: Spec, nodes: Array) -> ImportanceSample:
        weights = _array(self, "weights", len(nodes))
        if not np.isclose(weights.sum(), 1):
            raise ValueError("its nodes' weights do not add up to 1.")
        scalars = scalars_of(spec, self.tail_index or np.inf)
        return ImportanceSample(
            scalars=scalars,
            chart=Intervals(scalars),
            nodes=nodes,
            weights=weights,
            knots=_array(self, "knots", nodes.shape[1], len(SCORES)),
            points=nodes,
            point_weights=weights,
            effective_size=self.effective_size,
            error=self.standard_error,
        )


class Document(Struct, kw_only=True, omit_defaults=True):
    """Under constant noise, the posterior is worked out again from the summary."""

    features: dict[str, Any]
    prior: _Prior
    noise_sd: Positive | None
    weighted: bool
    weights_column: str | None
    dropped_rows: Count
    ranges: Ranges
    summary: _Summary
    refined: list[_Refined] | None = None
    # From version 2: a noise formula, at a sampler's draws.
    noise: _Noise | None = None
    basis: _Basis | None = None
    draws: _Draws | None = None
    warnings: list[str] | None = None
    # From version 3: the weights of those draws, where they are an importance sample's nodes.
    importance: _Importance | None = None
    # From version 3: how the columns were written, if the rows came from files.
    conventions: dict[str, Convention] | None = None
    # From version 3: the default priors are on contrasts and centred products.
    contrasts: bool = False
    # In any version, since no prediction needs it and a release that does not know it drops it.
    census: dict[str, Any] | None = None
    # From version 3: group terms, and row weights that came from standard errors.
    groups: SavedGroups | None = None
    group_sds: dict[str, Finite] | None = None
    se: bool = False
    # From version 3: priors by name, each for one coefficient.
    priors: dict[str, tuple[Finite, Positive] | Literal["flat"]] | None = None

    @property
    def version(self) -> int:
        if self.prior.shrink != "always" or (self.groups and not self.groups.unweighted):
            return 4
        newest = self.conventions or self.contrasts or self.importance or self.groups or self.se
        return 3 if newest or self.priors else 2 if self.noise else 1


def state_of(saved: Document) -> State:
    features, prior = Features.from_json(saved.features), saved.prior
    size, outputs = len(features.names), len(features.responses)
    if saved.refined is not None and len(saved.refined) != outputs:
        raise ValueError("it does not have one refined mean for each response.")
    refined = tuple(
        Refined(each.noise_sd, each.prior_sd, _array(each, "mean", size), each.squares)
        for each in saved.refined or ()
    )
    if bool(features.groups) != bool(saved.groups):
        raise ValueError("its groups do not belong to its formula.")
    column = saved.weights_column
    state = State(
        features=features,
        prior=prior.chosen(size),
        noise_sd=choose_noise_sd(saved.noise_sd, None),
        summary=saved.summary.summary(size + outputs),
        ranges=_ranges(saved.ranges, features),
        weighted=saved.weighted,
        weights_column=StandardErrors(column) if column and saved.se else column,
        dropped_rows=saved.dropped_rows,
        refined=refined or None,
        conventions=saved.conventions,
        contrasts=saved.contrasts,
        census=None if saved.census is None else Census.from_json(saved.census, features),
        groups=saved.groups and saved.groups.summary(features),
        held=choose_held([each.grouping for each in features.groups], saved.group_sds),
        se=saved.se,
        named=choose_named(features.names, saved.priors or {}),
    )
    if saved.noise is None:
        return state
    if state.noise_sd is not None or outputs > 1 or state.groups:
        raise ValueError("its noise formula comes with a noise sd, groups or several responses.")
    features = Features.from_json(saved.noise.features)
    summary = saved.noise.summary.summary(len(features.names) + 1)
    state = replace(
        state, noise=NoiseState(features, summary, _ranges(saved.noise.ranges, features))
    )
    return replace(state, components=_components(saved, state.spec))


def _components(saved: Document, spec: Spec) -> Components:
    if (draws := saved.draws) is None or (basis := saved.basis) is None or not draws.scales:
        raise ValueError("its noise formula comes without its draws or its basis.")
    count, size = len(draws.scales), len(spec.features)
    upper, roots = np.triu_indices(size), np.zeros((count, size, size))
    roots[:, *upper] = _array(draws, "roots", count, len(upper[0]))
    matrix, dual = (_array(basis, key, size, size) for key in ("matrix", "dual"))
    nodes, importance = _array(draws, "scales", count, len(scalars_of(spec))), saved.importance
    return Components(
        scales=importance.sample(spec, nodes)
        if importance
        else GivenDraws.of(scalars_of(spec), nodes),
        basis=Basis(_array(basis, "origin", size), matrix, dual),
        centres=_array(draws, "centres", count, size),
        roots=roots,
        limits=_array(draws, "limits", count, 2),
        log_evidence=importance.log_evidence if importance else None,
    )


def document_of(state: State, warnings: Sequence[str]) -> Document:
    refined = [
        _Refined(each.noise_sd, each.prior_sd, each.mean.tolist(), each.squares)
        for each in state.refined or ()
    ]
    priors = {
        state.features.names[each.feature]: (each.mean, each.sd) if each.sd < np.inf else "flat"
        for each in state.named
    }
    keys: dict[str, Any] = {
        "features": state.features.to_json(),
        "prior": _Prior.of(state.prior),
        "noise_sd": state.noise_sd,
        "weighted": state.weighted,
        "weights_column": state.weights_column and str(state.weights_column),
        "dropped_rows": state.dropped_rows,
        "ranges": dict(state.ranges),
        "summary": _Summary.of(state.summary),
        "refined": refined or None,
        "conventions": dict(state.conventions or {}) or None,
        "contrasts": state.contrasts,
        "census": state.census and state.census.to_json(),
        "groups": state.groups and SavedGroups.of(state.groups),
        "group_sds": dict(state.held) or None,
        "se": state.se,
        "priors": priors or None,
    }
    if (noise := state.noise) is None or (kept := state.components) is None:
        return Document(**keys)
    basis, scales = kept.basis, kept.scales
    roots = kept.roots[:, *np.triu_indices(len(state.features.names))]
    keys |= {
        "noise": _Noise(noise.features.to_json(), dict(noise.ranges), _Summary.of(noise.summary)),
        "basis": _Basis(*(each.tolist() for each in (basis.origin, basis.matrix, basis.dual))),
        "draws": _Draws(*(x.tolist() for x in (scales.nodes, kept.limits, kept.centres, roots))),
        "warnings": list(warnings),
    }
    if isinstance(scales, GivenDraws):
        return Document(**keys)
    tail_index = scales.scalars[-1].tail_index
    importance = _Importance(
        weights=scales.weights.tolist(),
        knots=scales.knots.tolist(),
        tail_index=tail_index if np.isfinite(tail_index) else None,
        effective_size=scales.effective_size,
        standard_error=scales.error,
        log_evidence=kept.log_evidence,
    )
    return Document(**keys, importance=importance)


def _array(saved: Struct, key: str, *shape: int) -> Array:
    values = np.array(getattr(saved, key), dtype=float)
    if values.shape != shape:
        raise ValueError(f"its {key!r} should hold finite numbers in the shape {shape}.")
    return values


def _ranges(saved: Ranges, features: Features) -> Ranges:
    if not set(saved) <= set(features.numeric_columns):
        raise ValueError("its ranges do not belong to its formula.")
    return saved
