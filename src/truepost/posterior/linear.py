"""The predictive distribution of a linear model with Gaussian noise: a mixture of Gaussians.

    Var[y] = Var[φᵀw] + E[σ²] / row weight
             epistemic  aleatoric

The first part includes any prior variance of the curve that the features cannot express.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from truepost.arrays import Array
from truepost.labels import Labels, align
from truepost.notebook import predictions_html
from truepost.posterior.cubature import Rule, integrate_rows
from truepost.posterior.mixture import Mixture
from truepost.posterior.parts import Nodes
from truepost.posterior.posterior import NEGLIGIBLE, Posterior
from truepost.posterior.prediction import Prediction

# An observation is a gross outlier if one node this light gives it such a share of its density.
_FAINT, _MOST_FAINT_SHARE = 1e-10, 1e-5


class RowVariances(Protocol):
    """A variance at each new row that depends on θ, and that no weight carries."""

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        """(nodes, rows), for these positions."""
        ...

    def mean(self, over: Nodes) -> Array:
        """(rows,)"""
        ...


@dataclass(frozen=True, eq=False)
class Product:
    """The `RowVariances` that are a factor for each node times a factor for each row."""

    by_node: Array
    by_row: Array

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        return self.by_node[nodes, None] * self.by_row[rows]

    def mean(self, over: Nodes) -> Array:
        return np.where(self.by_row > 0, over.expect(self.by_node), 0) * self.by_row


@dataclass(frozen=True, eq=False, repr=False)
class LinearPrediction(Prediction):
    """Predictions at the rows of `design`.

    A gross outlier is explained by scales beyond the last node. `outlier_log_density` gives its
    density from its position and its value. `Fit.predict` sets `flag_rows`, and the `row_labels`
    by which labelled observations are paired with the rows.
    """

    posterior: Posterior
    design: Array
    noise: RowVariances
    unexpressed: RowVariances
    outlier_log_density: Callable[[int, float], float] | None = None
    flag_rows: Callable[[], NDArray[np.bool_]] | None = None
    row_labels: Labels = None
    has_groups: bool = field(default=False, kw_only=True)

    @cached_property
    def extrapolating(self) -> NDArray[np.bool_]:
        """Whether each row is beyond the fitted rows, by a predictor's range or by leverage."""
        if self.flag_rows is None:
            raise ValueError("Only a prediction from Fit.predict knows the fitted rows.")
        return self.flag_rows()

    @cached_property
    def new_group(self) -> NDArray[np.bool_]:
        """Whether each row is in a group that the fit has not seen."""
        return np.zeros(len(self.design), dtype=bool)

    @property
    def mean(self) -> Array:
        return self.design @ self.posterior.mean

    @property
    def epistemic_variance(self) -> Array:
        return self.posterior.variance_of(self.design) + self.unexpressed_variance

    @property
    def unexpressed_variance(self) -> Array:
        """The part of the epistemic variance that the features cannot express."""
        return self.unexpressed.mean(self.posterior.scales)

    @property
    def aleatoric_variance(self) -> Array:
        return self.noise.mean(self.posterior.scales)

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """With the input's index, and the rows' flags."""
        return self.labelled(Prediction.to_frame(self, interval))

    def labelled(self, results: pd.DataFrame) -> pd.DataFrame:
        """Results for these rows, with their index and flags. An unpredicted row's flags are NA."""
        flags = {"extrapolating": self.extrapolating} if self.flag_rows else {}
        flags |= {"new_group": self.new_group} if self.has_groups else {}
        unknown = np.isnan(self.mean)
        results = results.assign(
            **{k: pd.arrays.BooleanArray(v, unknown, copy=True) for k, v in flags.items()}
        )
        index: Any = self.row_labels
        return results if index is None else results.set_axis(index)

    def epistemic_root(self) -> Array:
        """Z, with ZZᵀ the covariance among the rows' means, less what is unexpressed."""
        weights = self.posterior.scales.weights
        return self.design @ self.posterior.at_nodes.root(weights, weights)

    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        bounds = partial(self._quantiles, tail, noise)

        def tails(rule: Rule, rows: np.ndarray) -> Array:
            return np.hstack([*self._mixture(rule, rows, noise).cdf_terms(bounds(rule, rows))])

        lower, upper = integrate_rows(
            self._rule,
            len(self.design),
            bounds,
            integrands=tails,
            unit=lambda found: found[1] - found[0],
        )
        return lower, upper

    def _quantiles(self, tail: float, noise: bool, rule: Rule, rows: np.ndarray) -> Array:
        mixture = self._mixture(rule, rows, noise)
        return np.array([mixture.quantile(tail), mixture.quantile(1 - tail)])

    def draws(
        self, size: int, seed: int | np.random.Generator | None = None, *, noise: bool = True
    ) -> Array:
        """New observations or, with `noise=False`, their means: (draw, row), and joint."""
        if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
            raise ValueError(f"The number of draws must be a whole number from 1 up, not {size!r}.")
        rng, weights = np.random.default_rng(seed), self.posterior.scales.weights
        nodes, rows = rng.choice(len(weights), size, p=weights), np.arange(len(self.design))
        draws, variances = self._draw_means(nodes, rng), self.unexpressed.at(nodes, rows)
        if noise:
            variances += self.noise.at(nodes, rows)
        return draws + np.sqrt(variances) * rng.standard_normal(draws.shape)

    def _draw_means(self, nodes: np.ndarray, rng: np.random.Generator) -> Array:
        gaussians = self.posterior.given(self.posterior.scales.nodes[nodes])
        white = rng.standard_normal((len(nodes), self.design.shape[1]))
        return gaussians.colour(white) @ self.design.T

    def at_nodes(self, nodes: np.ndarray, rows: np.ndarray) -> tuple[Array, Array]:
        """The means and variances of these rows' means, each (nodes, rows), given θ."""
        gaussians = self.posterior.given(self.posterior.scales.nodes[nodes])
        return gaussians.project(self.design[rows])

    def log_density(self, y: ArrayLike) -> Array:
        """The log predictive density of one observation at each row."""
        values = self._one_per_row(y)

        def with_faint_part(mixture: Mixture, rows: np.ndarray) -> Array:
            terms = mixture.log_terms(values[rows])
            faint = terms[mixture.weights < _FAINT].max(axis=0, initial=-np.inf)
            # Faint nodes also matter at the very centre, where a tiny σ makes a spike.
            typical = np.argmax(mixture.weights)
            central = (values[rows] - mixture.means[typical]) ** 2 < mixture.variances[typical]
            return np.array([special.logsumexp(terms, axis=0), np.where(central, -np.inf, faint)])

        total, faint = self.from_mixtures(with_faint_part)
        if self.outlier_log_density is None:
            return total
        for i in np.flatnonzero(faint > total + np.log(_MOST_FAINT_SHARE)):
            total[i] = self.outlier_log_density(int(i), values[i])
        return total

    def cdf(self, y: ArrayLike) -> Array:
        """The probability that a new observation at each row falls below `y`."""
        values = self._one_per_row(y)
        return self.from_mixtures(lambda mixture, rows: mixture.cdf(values[rows]))

    def from_mixtures(self, compute: Callable[[Mixture, np.ndarray], Array]) -> Array:
        """`compute(the predictive mixtures, their rows)` by blocks, joined on the last axis."""
        return self._rule.apply(
            lambda rule, rows: compute(self._mixture(rule, rows), rows), np.arange(len(self.design))
        )

    @cached_property
    def _rule(self) -> Rule:
        weights = self.posterior.scales.weights
        nodes = np.flatnonzero(weights > NEGLIGIBLE)
        return Rule(nodes, weights[nodes])

    def _mixture(self, rule: Rule, rows: np.ndarray, noise: bool = True) -> Mixture:
        means, variances = self.at_nodes(rule.nodes, rows)
        variances += self.unexpressed.at(rule.nodes, rows)
        if noise:
            variances += self.noise.at(rule.nodes, rows)
        return Mixture(rule.weights, means, variances)

    def _one_per_row(self, y: ArrayLike) -> Array:
        y = align(y, [self.row_labels], "y", "the predicted rows")
        values, rows = np.asarray(y, dtype=float), len(self.design)
        if values.shape not in {(), (rows,), (rows, 1)}:
            raise ValueError(f"There are {rows} predictions, but y has shape {values.shape}.")
        return np.broadcast_to(values.ravel(), (rows,))


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions of several outputs. Every array of numbers is (rows, outputs).

    Labelled observations have the outputs' names on their columns, or else `column_labels`.
    """

    outputs: Mapping[str, LinearPrediction]
    column_labels: Labels = None

    def _repr_html_(self) -> str:
        return predictions_html(self.outputs)

    def __getitem__(self, output: str) -> LinearPrediction:
        return self.outputs[output]

    @property
    def extrapolating(self) -> NDArray[np.bool_]:
        """One flag for each row, since the outputs share their features."""
        return next(iter(self.outputs.values())).extrapolating

    @property
    def new_group(self) -> NDArray[np.bool_]:
        return next(iter(self.outputs.values())).new_group

    @property
    def mean(self) -> Array:
        return self._stack(lambda part, _: part.mean)

    @property
    def epistemic_variance(self) -> Array:
        return self._stack(lambda part, _: part.epistemic_variance)

    @property
    def aleatoric_variance(self) -> Array:
        return self._stack(lambda part, _: part.aleatoric_variance)

    @property
    def variance(self) -> Array:
        return self._stack(lambda part, _: part.variance)

    def interval(self, probability: float = 0.9, *, noise: bool = True) -> tuple[Array, Array]:
        lower, upper = self._stack(lambda part, _: part.interval(probability, noise=noise))
        return lower, upper

    def draws(
        self, size: int, seed: int | np.random.Generator | None = None, *, noise: bool = True
    ) -> Array:
        rng = np.random.default_rng(seed)
        return self._stack(lambda part, _: part.draws(size, rng, noise=noise))

    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Each output's columns, as in "y1_mean", and then the rows' flags."""
        parts = self.outputs.items()
        each = [Prediction.to_frame(part, interval).add_prefix(f"{name}_") for name, part in parts]
        return next(iter(self.outputs.values())).labelled(pd.concat(each, axis=1))

    def log_density(self, y: ArrayLike) -> Array:
        values = self._one_per_output(y)
        return self._stack(lambda part, k: part.log_density(values[:, k]))

    def cdf(self, y: ArrayLike) -> Array:
        values = self._one_per_output(y)
        return self._stack(lambda part, k: part.cdf(values[:, k]))

    def _stack(self, compute: Callable[[LinearPrediction, int], ArrayLike]) -> Array:
        parts = [compute(part, k) for k, part in enumerate(self.outputs.values())]
        return np.stack(parts, axis=-1)

    def _one_per_output(self, y: ArrayLike) -> Array:
        rows = next(iter(self.outputs.values())).row_labels
        columns = list(self.outputs) if self.column_labels is None else self.column_labels
        values = np.asarray(align(y, [rows, columns], "y", "the predictions"), dtype=float)
        if values.ndim != 2 or values.shape[1] != len(self.outputs):
            raise ValueError(f"y needs one column for each of {', '.join(self.outputs)}.")
        return values
