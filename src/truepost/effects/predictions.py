"""A fit's predictions, on its own scale or on that of y, where it fitted log(y) or the like."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.transforms import ResponseScale, Transform, transforms_on
from truepost.notebook import as_html
from truepost.posterior import LinearPrediction, Predictions
from truepost.tables.frames import TableLike, Weights, as_frame, row_labels, trials_by_row

if TYPE_CHECKING:
    from truepost.regression import Fit


def predict(
    fit: Fit,
    data: TableLike | None = None,
    *,
    weights: Weights = None,
    se: Weights = None,
    trials: Weights = None,
    new_group: bool = False,
    scale: ResponseScale = "model",
) -> LinearPrediction | Predictions | ResponsePrediction:
    """Predict every row of a table, in order. A row with a missing predictor gets NaN.

    Args:
        data: The new rows. By default they are the fitted rows, with their own weights and
            index labels.
        weights: The rows' precisions, as a column's name or an array. By default they come from
            the fit's weights column where the data have it, and are otherwise 1.
        se: The rows' standard errors, in the same form. A row without one has no such error, so
            its true value is predicted.
        trials: The rows' numbers of trials in a binomial fit, in the same form. Without them or
            their column, one trial is predicted, whose mean is a probability.
        new_group: Whether a column of ids that the table lacks stands for one new group, which
            all its rows share. An id that the fit has not seen is always a new group.
        scale: "response" undoes a log, a square root or a reciprocal, and gives medians.

    >>> import truepost
    >>> rows = {"x": [-1, 0, 1], "y": [0, 1, 5]}
    >>> new = truepost.fit("y ~ x", rows, prior_sd=1, noise_sd=1).predict({"x": [2]})
    >>> new.mean.round(3), new.epistemic_variance.round(3), new.aleatoric_variance
    (array([4.833]), array([1.583]), array([1.]))
    """
    if trials is not None:
        if fit.model.family.name != "binomial" or weights is not None:
            raise ValueError("trials is for a binomial fit, and goes in place of weights.")
        weights = trials if data is None else trials_by_row(data, trials)
    parts = predict_each(fit, data, weights, se, new_group)
    # Under a link, a prediction is of the response already.
    if (transforms := transforms_on(fit.features, scale)) and not fit.features.link.undone:
        return ResponsePrediction(tuple(zip(transforms.values(), parts.values(), strict=True)))
    first, *others = parts.values()
    return Predictions(parts) if others else first


def predict_each(
    fit: Fit, data: TableLike | None, weights: Weights, se: Weights, new_group: bool
) -> dict[str, LinearPrediction]:
    """Predict each response, by its name and on the model's scale."""
    if not isinstance(new_group, bool):
        raise ValueError(f"new_group is True or False, not {new_group!r}.")
    if data is None:
        if weights is not None or se is not None or new_group:
            raise ValueError("weights, se and new_group describe new rows: give those as data.")
        rows, labels = fit.own_rows("predict"), cast(pd.DataFrame, fit.table).index
        flag_rows = partial(np.zeros, len(rows), dtype=bool)
    else:
        weights, labels = fit.weights_for(data, weights, se), row_labels(data)
        rows, flag_rows = fit.state.to_predict(as_frame(data), weights, new_group)
    known = {"flag_rows": flag_rows, "row_labels": labels}
    known["new_series"] = fit.state.new_series(rows)
    return {y: replace(each.predict(rows), **known) for y, each in fit.by_response.items()}


@dataclass(frozen=True, eq=False, repr=False)
class ResponsePrediction:
    """Medians and intervals of y. With several responses they are (rows, outputs)."""

    parts: tuple[tuple[Transform, LinearPrediction], ...]

    def __getitem__(self, output: str) -> ResponsePrediction:
        return ResponsePrediction(({each[0].name: each for each in self.parts}[output],))

    def __repr__(self) -> str:
        quantities = ", ".join(transform.source.label for transform, _ in self.parts)
        return f"<Prediction of {quantities}: see median, interval() and to_frame()>"

    def _repr_html_(self) -> str:
        return as_html(self._frame(median=self.median), repr(self)[1:-1])

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"On the response scale a mean need not exist, so there is no {name}: take the median."
        )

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
