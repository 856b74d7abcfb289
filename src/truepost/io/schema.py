"""What model.json holds: a `State`, whose parts and arrays msgspec encodes as they are."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from scipy import sparse

from truepost.analytic.kept import Kept
from truepost.analytic.refinement import Refined
from truepost.analytic.state import NoiseInputs, State
from truepost.features import Features
from truepost.features.census import Census
from truepost.features.interface import Finite
from truepost.features.series import Ends
from truepost.model import Model
from truepost.model.correlation import Autoregression
from truepost.model.whole import GAUSSIAN, AnyFamily, AnyNoise, AnyPrior
from truepost.summaries.summary import Summary
from truepost.tables.frames import StandardErrors
from truepost.tables.kinds import Convention

VERSION = 4

type SavedRanges = dict[str, tuple[Finite, Finite]]


class Reading(Struct, kw_only=True, omit_defaults=True):
    """How the table was read. Every version of the format has these keys."""

    features: dict[str, Any]
    ranges: SavedRanges
    weighted: bool
    weights_column: str | None
    dropped_rows: Annotated[int, Meta(ge=0)]
    census: dict[str, Any] | None = None
    conventions: dict[str, Convention] | None = None
    warnings: list[str] | None = None


class SavedNoiseInputs(Struct):
    features: dict[str, Any]
    ranges: SavedRanges
    summary: Summary


class Document(Reading, kw_only=True, omit_defaults=True):
    """The content of model.json, in today's format.

    The posterior is worked out again from the parts and the summary, unless it was `kept`.
    """

    priors: tuple[AnyPrior, ...]
    noise: AnyNoise
    summary: Summary
    noise_inputs: SavedNoiseInputs | None = None
    refined: tuple[Refined, ...] | None = None
    kept: tuple[Kept, ...] | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    correlation: Autoregression | None = None
    ends: Ends | None = None
    family: AnyFamily = GAUSSIAN


def encoded(state: State, warnings: list[str] | None) -> dict[str, Any]:
    """The state as plain lists, numbers and text."""
    noise = state.noise
    document = Document(
        features=state.features.to_json(),
        ranges=dict(state.ranges),
        weighted=state.weighted,
        weights_column=state.weights_column and str(state.weights_column),
        dropped_rows=state.dropped_rows,
        census=state.census and state.census.to_json(),
        conventions=dict(state.conventions or {}) or None,
        warnings=warnings,
        priors=state.model.priors,
        noise=state.model.noise,
        summary=state.summary,
        noise_inputs=noise
        and SavedNoiseInputs(noise.features.to_json(), dict(noise.ranges), noise.summary),
        refined=state.refined,
        kept=state.kept,
        seed=int(state.seed),
        correlation=state.model.correlation,
        ends=state.ends,
        family=state.model.family,
    )
    return msgspec.to_builtins(document, enc_hook=_as_lists)


def decoded[T](content: Any, kind: type[T] | Any) -> T:
    """Check the types of a file's content, and make its arrays."""
    # Not strict, since some JSON writers print the count 3 as 3.0.
    return msgspec.convert(content, kind, strict=False, dec_hook=_as_array)


def state_of(saved: Document) -> State:
    """Check that a document's pieces belong together. An error is a clause that says why not."""
    features, noise, column = Features.from_json(saved.features), None, saved.weights_column
    _require_fit(features, saved.summary, saved.ranges)
    if inputs := saved.noise_inputs:
        noise = NoiseInputs(Features.from_json(inputs.features), inputs.summary, inputs.ranges)
        _require_fit(noise.features, inputs.summary, inputs.ranges)
    others = noise and noise.features, saved.correlation, saved.family
    model = Model(features, saved.priors, saved.noise, *others)
    if model.family.link is not features.link or not (model.family.is_conjugate or saved.kept):
        raise ValueError("its family does not belong to its formula, or has no nodes.")
    if [each.grouping for each in model.groupings] != [each.grouping for each in features.groups]:
        raise ValueError("its groups do not belong to its formula.")
    if saved.kept is not None and len(saved.kept) != len(features.responses):
        raise ValueError("it does not have nodes for each response.")
    return State(
        model=model,
        summary=saved.summary,
        ranges=saved.ranges,
        weighted=saved.weighted,
        weights_column=StandardErrors(column) if column and saved.noise.se else column,
        dropped_rows=saved.dropped_rows,
        noise=noise,
        census=None if saved.census is None else Census.from_json(saved.census, features),
        conventions=saved.conventions,
        refined=saved.refined,
        kept=saved.kept,
        seed=saved.seed,
        ends=saved.ends,
    )


def _require_fit(features: Features, summary: Summary, ranges: SavedRanges) -> None:
    width, sums = len(features.names) + len(features.responses), summary.levels
    if (summary.origin.shape, summary.factor.shape) != (
        (width,),
        (width + 1,) * 2,
    ) or summary.rows < 0:
        raise ValueError("its summary does not have the size of its features.")
    if not set(ranges) <= set(features.numeric_columns):
        raise ValueError("its ranges do not belong to its formula.")
    wanted = [
        ({len(f.by)}, (len(f.grouping.effects) - f.grouping.has_intercept,))
        for f in features.groups
    ]
    found = zip(sums.ids, sums.origins, strict=True) if sums else ()
    fits = [({*map(len, ids)}, origin.shape) for ids, origin in found] == wanted
    if fits and sums:
        shapes = sums.upper.shape, sums.ordinary.shape, sums.origin.shape
        fits = shapes == ((sums.starts[-1],) * 2, (sums.starts[-1], width + 1), (width,))
        fits &= all(len(set(ids)) == len(ids) for ids in sums.ids)
    if not fits:
        raise ValueError("its groups do not have the sizes of its formula.")


def _as_lists(value: Any) -> Any:
    if sparse.issparse(value):
        return {"counts": np.diff(value.indptr), "columns": value.indices, "values": value.data}
    return value.tolist()


def _as_array(kind: Any, content: Any) -> Any:
    """An array of finite numbers, or a square sparse one that lists its entries row by row."""
    if kind is not sparse.csr_array:
        if not np.isfinite(array := np.array(content, dtype=float)).all():
            raise ValueError("it should hold finite numbers")
        return array
    own = msgspec.convert(content, dict[str, list[Finite]])
    counts, columns, values = (
        np.array(own.get(key, [])) for key in ("counts", "columns", "values")
    )
    if counts.sum() != len(values) or (counts < 0).any():
        raise ValueError("its counts should add up to its values")
    at = np.repeat(np.arange(len(counts)), counts.astype(int)), columns.astype(int)
    return sparse.csr_array((values, at), shape=(len(counts),) * 2)
