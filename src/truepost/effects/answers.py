"""Means, contrasts and slopes. Each is linear in the weights, so its posterior is a mixture of
Gaussians, from which the interval and the probability of its sign are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from truepost.arrays import Array
from truepost.effects.arguments import predictor_named, predictors_named
from truepost.effects.combinations import combine, partners
from truepost.effects.factors import Nesting, is_straight
from truepost.effects.flags import unsupported
from truepost.effects.grid import Grid, spelt
from truepost.effects.results import beside, interval_note, with_notes
from truepost.effects.transforms import ResponseScale, Transform, transforms_on
from truepost.effects.weightings import Contrast, contrasted, name_of, totals_of
from truepost.posterior import LinearPrediction
from truepost.posterior.prediction import tail_of
from truepost.wording import listed

if TYPE_CHECKING:
    from truepost.regression import Fit

type By = str | Sequence[str] | None
type At = Mapping[str, Any] | None


def means(
    fit: Fit,
    term: str,
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
) -> pd.DataFrame:
    """Give the mean at each level of a predictor, by the convention of R's emmeans.

    Other factors are averaged with equal weights, and other numbers are held at their means.

    Args:
        term: The name of a predictor's column.
        by: A column, or a list of them. Each combination of their values gets its own results.
        at: The value, or the list of values, at which to hold each column that it names.
        interval: The probability between `lower` and `upper`.
        scale: "response" undoes a transformed response, and gives medians.

    >>> import truepost
    >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
    >>> result = truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1)
    >>> result.means("g")["mean"].round(3).tolist()
    [1.0, 4.0]
    """
    (term,), by = predictors_named(fit.features, [term], by)
    grid = Grid.of(fit.state, [*by, term], at, fit.features.formula.predictor_columns)
    labels = grid.labels()[[term, *grid.kept[:-1]]]
    return _Query("means", grid, grid.each_result, labels).answer(fit, interval, scale)


def contrasts(
    fit: Fit,
    term: str | Sequence[str],
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
    *,
    against: Any = None,
    weights: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Give contrasts of the `means` of a predictor: by default, every pair's difference.

    Args:
        term: The name of a predictor's column. A list gives differences of differences.
        by: A column, or a list of them. Each combination of their values gets its own results.
        at: The value, or the list of values, at which to hold each column that it names.
        interval: The probability between `lower` and `upper`.
        scale: "response" undoes the log of a response, and gives ratios.
        against: A level to take from each of the others, or a dict of such levels by term.
        weights: Contrasts by name, as in {"linear": [-1, 0, 1]}. Each has its weights in level
            order, or by level in a dict or a Series.

    >>> import truepost
    >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
    >>> result = truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1)
    >>> result.contrasts("g")[["contrast", "mean", "sd"]].round(3).to_dict("records")
    [{'contrast': 'a - b', 'mean': -3.0, 'sd': 1.0}]
    """
    features, nesting = fit.features, Nesting.of(fit.features, fit.state.census)
    terms, by = predictors_named(features, term, by)
    if not terms:
        raise ValueError("Name a predictor to contrast.")
    inner = [name for name in nesting.cells if set(terms) & set(nesting.with_outer([name]))]
    needed = {other for name in (*terms, *inner) for other in partners(features, name)}
    grid = Grid.of(fit.state, [*by, *terms], at, needed, moved=terms[0])
    weighting, parts = contrasted(grid, terms, against, weights)
    if totals_of(weighting).any():  # The other terms no longer cancel.
        if scale == "response":
            raise ValueError("On the response scale, a contrast's weights must add up to 0.")
        grid = Grid.of(fit.state, [*by, *terms], at, features.formula.predictor_columns)
    labels = grid.labels().drop(columns=terms).iloc[weighting.indices[weighting.indptr[:-1]]]
    return _Query("contrasts", grid, weighting, labels, parts).answer(fit, interval, scale)


def slopes(
    fit: Fit,
    term: str,
    by: By = None,
    at: At = None,
    interval: float = 0.9,
    scale: ResponseScale = "model",
) -> pd.DataFrame:
    """Give the derivative of the mean along a numeric predictor, in the units of the data.

    Args:
        term: The name of the predictor's column.
        by: A column, or a list of them. Each combination of their values gets its own results.
        at: The value, or the list of values, at which to hold each column that it names.
        interval: The probability between `lower` and `upper`.
        scale: "response" undoes the log of a response, and gives factors per unit.

    >>> import truepost
    >>> rows = {"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]}
    >>> result = truepost.fit("y ~ poly(x, 2)", rows, prior_precision=0, noise_sd=1)
    >>> result.slopes("x", by="x", at={"x": [1, 2]})["mean"].round(3).tolist()
    [2.0, 4.0]
    """
    features = fit.features
    term, (by,) = predictor_named(features, term), predictors_named(features, by)
    if term in features.levels:
        raise ValueError(f"{term!r} is a category, so it has no slope: ask for its contrasts.")
    needed = partners(features, term) - ({term} if is_straight(features, term) else set())
    grid = Grid.of(fit.state, by, at, needed, moved=term)
    return _Query("slopes", grid, grid.each_result, grid.labels()).answer(fit, interval, scale)


@dataclass(frozen=True, eq=False)
class _Query:
    """Some answers to work out. Each has a row in the `weighting` of the grid, and in `labels`."""

    kind: Literal["means", "contrasts", "slopes"]
    grid: Grid
    weighting: sparse.csr_array
    labels: pd.DataFrame
    contrasts: Sequence[Sequence[Contrast]] = ()

    def answer(self, fit: Fit, interval: float, scale: str) -> pd.DataFrame:
        features, tail, tables = fit.features, tail_of(interval), []
        transforms, notes = transforms_on(features, scale), [*self.grid.notes(), *self._notes()]
        along = self.grid.moved if self.kind == "slopes" else None
        matrix, unexpressed = combine(self.grid, self.weighting, along)
        flags, reasons = unsupported(self.grid, self.weighting, self._steps(matrix, along))
        for name, solution in fit.by_response.items():
            transform = transforms.get(name)
            first: dict[str, Any] = {"response": name} if len(features.responses) > 1 else {}
            if self.contrasts:
                sign = "/" if transform and transform.has_ratios else "-"
                first["contrast"] = [name_of(parts, sign) for parts in self.contrasts]
            found = solution.combinations(matrix, unexpressed)
            table = beside(self.labels, first | self._numbers(found, tail, transform, flags))
            tables.append(table[[*first, *(column for column in table if column not in first)]])
            notes += self._scale_notes(name, transform)
        notes += [interval_note(interval), *reasons]
        return with_notes(pd.concat(tables, ignore_index=True), notes)

    def _steps(self, matrix: Array, along: str | None) -> Array:
        """Give the move from the mean row that each answer stands for, at a size like the rows'."""
        state = self.grid.state
        if along is not None:
            low, high = state.ranges.get(along, (0.0, 0.0))
            return matrix * (high - low or abs(high) or 1)
        centre = np.outer(totals_of(self.weighting), state.summary.means[: matrix.shape[1]])
        return (matrix - centre) / abs(self.weighting).max(axis=1).toarray().reshape(-1, 1)

    def _numbers(
        self, found: LinearPrediction, tail: float, transform: Transform | None, flags: Any
    ) -> dict[str, Any]:
        """Give one response's columns of results, with any `transform` undone."""
        lower, median, upper = found.quantiles(tail, 0.5, 1 - tail)
        if transform is None:
            numbers = {"mean": found.mean, "sd": np.sqrt(found.epistemic_variance)}
        elif self.kind == "means":
            lower, upper = transform.bounds(lower, upper, self._place)
            numbers = {"median": transform.inverse(median)}
        else:
            lower, upper = np.sort(transform.differences(np.array([lower, upper])), axis=0)
            numbers = {"median": transform.differences(median)}
        numbers |= {"lower": lower, "upper": upper, "extrapolating": flags}
        if self.kind != "means":
            above, below = found.signs()
            numbers["p_positive"] = below if transform and transform.outer[0] < 0 else above
        return numbers

    def _place(self, i: int) -> str:
        return " and ".join(f"{name} = {spelt(self.labels[name].iloc[i])}" for name in self.labels)

    def _notes(self) -> Iterator[str]:
        features, moved = self.grid.state.features, self.grid.moved
        # The user's weights are spelt out, so that a mistake about the levels' order shows.
        given = {own.names[0]: own.weights for own, *_ in self.contrasts if len(own.names) == 1}
        for name, weights in given.items():
            levels = self.grid.spellings(self.grid.kept[-1])
            yield f"{name} weighs {listed(f'{levels[k]} by {x:g}' for k, x in weights.items())}."
        if self.kind == "slopes":
            yield f"Slopes are per {'day' if moved in features.dates else f'unit of {moved}'}."
        if self.kind == "means" and features.formula.offsets:
            yield "The offset is held at 0."
        if features.groups:
            yield "The results are for a typical group, whose effects are 0."

    def _scale_notes(self, name: str, transform: Transform | None) -> Iterator[str]:
        features = self.grid.state.features
        link, name = features.link, name if features.event is None else f"{name} = {features.event}"
        if transform is None:
            if link.undone or name not in features.formula.response_columns:
                of_link = f"the log {link.exponential} of " if link.undone else ""
                yield f"The results are on the scale of {of_link}{name}."
        elif self.kind == "means" or not transform.has_ratios:
            quantity = f"the {link.undone} of {name}" if link.undone else transform.source.label
            yield f"The {self.kind} are given as medians, on the scale of {quantity}."
        else:
            ratios = f"ratios of the median of {transform.ratios_of}"
            ratios = f"{link.exponential} ratios for {name}" if link.undone else ratios
            yield f"The {self.kind} are {ratios}. p_positive is the probability of a value above 1."
