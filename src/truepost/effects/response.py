"""Results on the scale of y, where the response is log(y), sqrt(y) or I(1/y)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.transforms import Transform
from truepost.features import Features
from truepost.notebook import as_html
from truepost.posterior import LinearPrediction, Predictions

type ResponseScale = Literal["model", "response"]


def transforms_of(features: Features) -> dict[str, Transform]:
    """Read each response, by its name, as a transform of some quantity y."""
    found, link = {}, features.link.name
    for name, node in zip(features.responses, features.formula.responses, strict=True):
        own = Transform.of(node, features.states) if link == "identity" else Transform(node, link)
        found[name] = replace(own, name=name)
    return found


def transforms_on(features: Features, scale: str) -> dict[str, Transform]:
    """Give the transforms that must be undone for results on this `scale`."""
    if scale not in ("model", "response"):
        raise ValueError(f"The scale is 'model' or 'response', not {scale!r:.80}.")
    transforms = transforms_of(features) if scale == "response" else {}
    for name, transform in transforms.items():
        if not (features.link.undone or transform.reaches_the_data):
            raise ValueError(
                f"{name} cannot be undone, as a log, a square root or a reciprocal can: use the "
                "model's scale."
            )
    return transforms


@dataclass(frozen=True, eq=False, repr=False)
class ResponsePrediction:
    """Medians and intervals of y. With several responses they are (rows, outputs)."""

    parts: tuple[tuple[Transform, LinearPrediction], ...]

    def __getitem__(self, output: str) -> "ResponsePrediction":
        return ResponsePrediction(({each[0].name: each for each in self.parts}[output],))

    def __repr__(self) -> str:
        quantities = ", ".join(transform.source.label for transform, _ in self.parts)
        return f"<Prediction of {quantities}: see median, interval() and to_frame()>"

    def _repr_html_(self) -> str:
        return as_html(self._frame(median=self.median), repr(self)[1:-1])

    @property
    def mean(self) -> NoReturn:
        raise AttributeError("On the response scale a mean need not exist: take the median.")

    @property
    def extrapolating(self) -> NDArray[np.bool_]:
        return self.parts[0][1].extrapolating

    @cached_property
    def median(self) -> Array:
        """The median of a new observation at each row."""
        return self._undone([(x, x) for x in (part.median for _, part in self.parts)])[0]

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        """The central interval of a new observation or, with `noise=False`, of its median."""
        each = [part.interval(probability, noise=noise) for _, part in self.parts]
        lower, upper = self._undone(each)
        return lower, upper

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        lower, upper = self.interval(interval)
        return self.parts[0][1].labelled(self._frame(median=self.median, lower=lower, upper=upper))

    @cached_property
    def _index(self) -> pd.Index:
        part = self.parts[0][1]
        return pd.RangeIndex(len(part)) if part.row_labels is None else pd.Index(part.row_labels)

    def _frame(self, **columns: Array) -> pd.DataFrame:
        if len(self.parts) > 1:
            names = enumerate(transform.name for transform, _ in self.parts)
            columns = {f"{name}_{key}": columns[key][:, k] for k, name in names for key in columns}
        return pd.DataFrame(columns, index=self._index)

    def _undone(self, intervals: list[tuple[Array, Array]]) -> Array:
        def place(i: int) -> str:
            return f"{'line' if self._index.name == 'line' else 'row'} {self._index[i]}"

        pairs = zip(self.parts, intervals, strict=True)
        each = [transform.bounds(*interval, place) for (transform, _), interval in pairs]
        return each[0] if len(each) == 1 else np.stack(each, axis=-1)


def on_scale[T: LinearPrediction | Predictions](
    features: Features, prediction: T, scale: str
) -> T | ResponsePrediction:
    # Under a link, a prediction is of the response already.
    if not (transforms := transforms_on(features, scale)) or features.link.undone:
        return prediction
    return ResponsePrediction(tuple(zip(transforms.values(), outputs_of(prediction), strict=True)))


def outputs_of(prediction: LinearPrediction | Predictions) -> list[LinearPrediction]:
    return [*prediction.outputs.values()] if isinstance(prediction, Predictions) else [prediction]
