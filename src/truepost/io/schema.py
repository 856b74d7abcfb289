"""What model.json holds: a `State`, whose parts and arrays msgspec encodes as they are."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from scipy import sparse

from truepost.analytic.interpolation import StandIn
from truepost.analytic.kept import Kept
from truepost.analytic.refinement import Refined
from truepost.analytic.state import Ends, NoiseInputs, State
from truepost.features import Features
from truepost.features.census import Census
from truepost.features.interface import Finite
from truepost.model import Model
from truepost.model.correlation import Autoregression
from truepost.model.whole import GAUSSIAN, AnyFamily, AnyNoise, AnyPrior
from truepost.summaries.summary import Summary
from truepost.tables.frames import StandardErrors
from truepost.tables.kinds import Convention

VERSION = 4

type SavedRanges = dict[str, tuple[Finite, Finite]]


class SavedNoiseInputs(Struct):
    features: dict[str, Any]
    ranges: SavedRanges
    summary: Summary


class Document(Struct, omit_defaults=True):
    """The content of model.json, in today's format.

    The posterior is worked out again from the parts and the summary, unless it was `kept`.
    """

    features: dict[str, Any]
    ranges: SavedRanges
    weighted: bool
    weights_column: str | None
    dropped_rows: Annotated[int, Meta(ge=0)]
    priors: tuple[AnyPrior, ...]
    noise: AnyNoise
    summary: Summary
    census: dict[str, Any] | None = None
    conventions: dict[str, Convention] | None = None
    warnings: list[str] | None = None
    noise_inputs: SavedNoiseInputs | None = None
    refined: tuple[Refined, ...] | None = None
    kept: tuple[Kept, ...] | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    correlation: Autoregression | None = None
    ends: Ends | None = None
    family: AnyFamily = GAUSSIAN
    stand_ins: tuple[StandIn | None, ...] | None = None


def encoded(state: State, warnings: list[str] | None) -> dict[str, Any]:
    """Give the state as plain lists, numbers and text.

    Most keys of a document are fields of the state or of its model, under the same names.
    """
    fields, noise = vars(state) | vars(state.model), state.noise
    inputs = noise and SavedNoiseInputs(noise.features.to_json(), dict(noise.ranges), noise.summary)
    fields |= {
        "features": state.features.to_json(),
        "census": state.census and state.census.to_json(),
        "weights_column": state.weights_column and str(state.weights_column),
        "conventions": state.conventions or None,
        "noise_inputs": inputs,
        "warnings": warnings,
    }
    return as_plain(Document(*(fields[key] for key in Document.__struct_fields__)))


def state_of(saved: Document) -> State:
    """Check that a document's pieces belong together. An error is a clause that says why not."""
    features, noise, column = _features(saved), None, saved.weights_column
    if inputs := saved.noise_inputs:
        noise = NoiseInputs(_features(inputs), inputs.summary, inputs.ranges)
    others = noise and noise.features, saved.correlation, saved.family
    model = Model(features, saved.priors, saved.noise, *others)
    if model.family.link is not features.link or not (model.family.is_conjugate or saved.kept):
        raise ValueError("its family does not belong to its formula, or has no nodes.")
    if [each.grouping for each in model.groupings] != [each.grouping for each in features.groups]:
        raise ValueError("its groups do not belong to its formula.")
    if saved.kept is not None and len(saved.kept) != len(features.responses):
        raise ValueError("it does not have nodes for each response.")
    fields = msgspec.structs.asdict(saved) | {"model": model, "noise": noise}
    fields["weights_column"] = StandardErrors(column) if column and saved.noise.se else column
    fields["census"] = None if saved.census is None else Census.from_json(saved.census, features)
    return State(**{key: fields[key] for key in State.__dataclass_fields__})


def as_plain(value: Any) -> Any:
    """Turn parts, summaries and arrays into what JSON can hold."""
    return msgspec.to_builtins(value, enc_hook=_as_lists)


def decoded[T](content: Any, kind: type[T]) -> T:
    """Check the types of a file's content, and make its arrays."""
    # Not strict, since some JSON writers print the count 3 as 3.0.
    return msgspec.convert(content, kind, strict=False, dec_hook=_as_array)


def _features(saved: Document | SavedNoiseInputs) -> Features:
    """Read a formula's features, and check that its summary and its ranges belong to them."""
    features, summary = Features.from_json(saved.features), saved.summary
    width, sums = len(features.names) + len(features.responses), summary.levels
    if summary.origin.shape != (width,) or summary.factor.shape != (width + 1, width + 1):
        raise ValueError("its summary does not have the size of its features.")
    if summary.rows < 0 or not set(saved.ranges) <= set(features.numeric_columns):
        raise ValueError("its rows or its ranges do not belong to its formula.")
    found, wanted = [], [(width,)] if features.groups else []
    if sums:
        found, total = [sums.origin.shape, sums.upper.shape, sums.ordinary.shape], sums.starts[-1]
        wanted += [(total, total), (total, width + 1)]
        for own, ids, origin in zip(features.groups, sums.ids, sums.origins, strict=True):
            slopes = len(own.grouping.effects) - own.grouping.has_intercept
            found += [origin.shape, {*map(len, ids)}, len(set(ids))]
            wanted += [(slopes,), {len(own.by)}, len(ids)]
    if found != wanted:
        raise ValueError("its groups do not have the sizes of its formula.")
    return features


def _as_lists(value: Any) -> Any:
    if sparse.issparse(value):
        return {"counts": np.diff(value.indptr), "columns": value.indices, "values": value.data}
    return value.tolist()


def _as_array(kind: Any, content: Any) -> Any:
    """Read an array of finite numbers, or a square sparse one that is listed row by row."""
    if kind is not sparse.csr_array:
        if not np.isfinite(array := np.array(content, dtype=float)).all():
            raise ValueError("it should hold finite numbers")
        return array
    own = msgspec.convert(content, dict[str, list[Finite]])
    counts, columns = np.array(own["counts"], dtype=int), np.array(own["columns"], dtype=int)
    if counts.sum() != len(own["values"]):
        raise ValueError("its counts should add up to its values")
    rows = np.repeat(np.arange(len(counts)), counts)
    return sparse.csr_array((own["values"], (rows, columns)), shape=(len(counts), len(counts)))
