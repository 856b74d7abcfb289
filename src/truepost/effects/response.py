"""Results on the scale of y, where the response is log(y), sqrt(y) or I(1/y).

A monotone map carries quantiles to quantiles, so medians and bounds are exact. A mean need not
exist: with the noise learned, that of exp(t) is infinite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.transforms import Transform, canonical
from truepost.features import Features
from truepost.features.columns import ColumnReader, first_not_finite
from truepost.features.evaluator import Evaluator
from truepost.notebook import as_html
from truepost.posterior import LinearPrediction, Predictions

type ResponseScale = Literal["model", "response"]


@dataclass(frozen=True)
class Response:
    """One response, by its name in the results."""

    name: str
    transform: Transform

    @property
    def quantity(self) -> str:
        return self.transform.source.label

    def bounds(self, lower: Array, upper: Array, place: Callable[[int], str]) -> Array:
        """Turn intervals of the response into (2, any) bounds of y. `place` names one in errors."""
        if (turns := self.transform.turns_between(lower, upper)).any():
            i = int(turns.argmax())
            raise ValueError(
                f"The interval of {self.name} for {place(i)} runs from {lower[i]:.4g} to "
                f"{upper[i]:.4g}, and the way back to {self.quantity} is not monotone there: ask "
                "for a narrower interval, or use the model's scale."
            )
        return np.sort(self.transform.inverse(np.array([lower, upper])), axis=0)

    def differences(self, values: Array) -> Array:
        """Turn differences or slopes of the response into those of y, or its ratios under a log."""
        if not self.has_differences:
            raise ValueError(
                f"A difference or slope of {self.name} is neither a difference nor a ratio of "
                f"{self.quantity}: use the model's scale, or ask for means on the response scale."
            )
        with np.errstate(over="ignore"):
            return (np.exp if self.has_ratios else np.positive)(values / self.transform.outer[0])

    @property
    def has_differences(self) -> bool:
        return self.transform.curve in ("none", "log", "logit")

    @property
    def has_ratios(self) -> bool:
        return self.transform.curve in ("log", "logit")

    @property
    def ratios_of(self) -> str:
        """The quantity whose ratios are given, which is y + 1 under log(y + 1)."""
        slope, shift = self.transform.inner
        sign = "+" if shift / slope > 0 else "-"
        return f"{self.quantity} {sign} {abs(shift / slope):g}" if shift else self.quantity


def responses_on(features: Features, scale: str) -> dict[str, Response] | None:
    """Find how to undo each response, or give None if the model's own scale is asked for."""
    if scale not in ("model", "response"):
        raise ValueError(f"The scale is 'model' or 'response', not {scale!r:.80}.")
    if scale == "model":
        return None
    if (link := features.link.name) != "identity":
        (name,), (node,) = features.responses, features.formula.responses
        return {name: Response(name, Transform(node, link))}
    for each in (responses := _responses(features)):
        if not each.transform.reaches_the_data:
            raise ValueError(
                f"{each.name} cannot be undone, as a log, a square root or a reciprocal can: use "
                "the model's scale."
            )
    return {each.name: each for each in responses}


def quantities(features: Features) -> frozenset[str]:
    """Name what the responses measure. Fits that agree in this can be compared."""
    each = [canonical(response.transform.source) for response in _responses(features)]
    if len(set(each)) < len(each):  # y + log(y) has no joint density of y.
        return canonical_responses(features)
    return frozenset(each)


def log_jacobians(features: Features, table: pd.DataFrame) -> Array:
    """Find what to add to each row's log density of the responses for that of `quantities`."""
    rows, total = ColumnReader(table, features.formula.response_columns), np.zeros(len(table))
    for each in _responses(features):
        if canonical(each.transform.source) in quantities(features):
            y = Evaluator(rows, features.states).numbers(each.transform.source)
            total += each.transform.log_jacobian(y)
        if (position := first_not_finite(total)) is not None:
            raise ValueError(
                f"{each.name} gives {each.quantity} an infinite density at {rows.place(position)}, "
                "so it cannot be compared with another response: add a constant inside it."
            )
    return total


def canonical_responses(features: Features) -> frozenset[str]:
    """Spell the responses in one standard way, so that two fits' can be compared."""
    return frozenset(map(canonical, features.formula.responses))


def _responses(features: Features) -> list[Response]:
    pairs = zip(features.responses, features.formula.responses, strict=True)
    return [Response(name, Transform.of(node, features.states)) for name, node in pairs]


@dataclass(frozen=True, eq=False, repr=False)
class ResponsePrediction:
    """Medians and intervals of y. With several responses they are (rows, outputs)."""

    parts: tuple[tuple[Response, LinearPrediction], ...]

    def __getitem__(self, output: str) -> "ResponsePrediction":
        return ResponsePrediction(({each[0].name: each for each in self.parts}[output],))

    def __repr__(self) -> str:
        return f"<Prediction of {self._quantities}: see median, interval() and to_frame()>"

    def _repr_html_(self) -> str:
        notes = ["See interval() and to_frame() for the bounds."]
        return as_html(
            self._frame({"median": self.median}), f"Medians of {self._quantities}", notes
        )

    @property
    def mean(self) -> NoReturn:
        raise AttributeError("On the response scale a mean need not exist: take the median.")

    @property
    def extrapolating(self) -> NDArray[np.bool_]:
        return self.parts[0][1].extrapolating

    @cached_property
    def median(self) -> Array:
        """The median of a new observation at each row."""
        middles = [part.median for _, part in self.parts]
        return self._undone([(middle, middle) for middle in middles])[0]

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        """The central interval of a new observation or, with `noise=False`, of its median."""
        each = [part.interval(probability, noise=noise) for _, part in self.parts]
        lower, upper = self._undone(each)
        return lower, upper

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        lower, upper = self.interval(interval)
        frame = self._frame({"median": self.median, "lower": lower, "upper": upper})
        return self.parts[0][1].labelled(frame)

    @property
    def _quantities(self) -> str:
        return ", ".join(response.quantity for response, _ in self.parts)

    @cached_property
    def _index(self) -> pd.Index:
        part = self.parts[0][1]
        return pd.RangeIndex(len(part)) if part.row_labels is None else pd.Index(part.row_labels)

    def _frame(self, columns: dict[str, Array]) -> pd.DataFrame:
        if len(self.parts) > 1:
            names = enumerate(response.name for response, _ in self.parts)
            columns = {f"{name}_{key}": columns[key][:, k] for k, name in names for key in columns}
        return pd.DataFrame(columns, index=self._index)

    def _undone(self, intervals: list[tuple[Array, Array]]) -> Array:
        def place(i: int) -> str:
            return f"{'line' if self._index.name == 'line' else 'row'} {self._index[i]}"

        pairs = zip(self.parts, intervals, strict=True)
        each = [response.bounds(*interval, place) for (response, _), interval in pairs]
        return each[0] if len(each) == 1 else np.stack(each, axis=-1)


def on_scale[T: LinearPrediction | Predictions](
    features: Features, prediction: T, scale: str
) -> T | ResponsePrediction:
    # Under a link, a prediction is of the response already.
    if (responses := responses_on(features, scale)) is None or features.link.undone:
        return prediction
    return ResponsePrediction(tuple(zip(responses.values(), outputs_of(prediction), strict=True)))


def outputs_of(prediction: LinearPrediction | Predictions) -> list[LinearPrediction]:
    return (
        list(prediction.outputs.values()) if isinstance(prediction, Predictions) else [prediction]
    )
