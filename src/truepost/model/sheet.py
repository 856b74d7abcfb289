"""What a part has at hand when it writes its piece of the plain PyMC model.

The default priors' units are worked out here from the rows themselves, with none of the algebra's
code. Variables have any outputs first, and `report` puts them last, as a trace has them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from truepost.arrays import EPSILON, Array, blocks
from truepost.model.units import DISTANT_STUDY, VAGUE_STUDY, Columns
from truepost.spec import LINK_REACH, WEIGHTS, Factor, Rows

if TYPE_CHECKING:
    import pymc as pm

CENTRED_INTERCEPT, LOG_JACOBIAN = "centred_intercept", "log_jacobian"


@dataclass(frozen=True, eq=False)
class Sheet:
    """The PyMC `model` that is being written, and the data that its parts are written from.

    `has_names` says whether some priors are by name. A part whose own variables are not those of a
    trace adds to `inverses` a function that works them out from a trace's draws, with any
    `LOG_JACOBIAN` that takes their density to the trace's.
    """

    model: pm.Model
    rows: Rows
    features: Columns
    noise_features: Columns | None
    known_noise: float
    se: bool
    has_names: bool
    inverses: list[Callable[[Mapping[str, Array]], dict[str, Array]]] = field(default_factory=list)

    @property
    def outputs(self) -> tuple[str] | None:
        """The dimensions of a scalar: none, unless there are several responses."""
        return ("output",) if self.features.responses[1:] else None

    def each(self, values: Array) -> Array:
        """Shape a value for each output as a scalar variable is: with no axis if there is one."""
        return values if self.outputs else np.asarray(values[0])

    def dims(self, name: str, columns: Sequence[int]) -> tuple[str, ...]:
        """The dimensions of a variable that has an element for each of these columns."""
        dim = {"slopes": "slope"}.get(name, f"{name.replace(',', ';')}_feature")
        self.model.add_coord(dim, [self.features.names[j] for j in columns])
        return (*(self.outputs or ()), dim)

    def weights(
        self, distribution: Any, name: str, columns: Sequence[int], **parameters: Any
    ) -> tuple[Any, Array]:
        """Declare the weights of some columns, and give the variable and its directions in w.

        If they are all the columns, of one response, the variable is w itself.
        """
        directions = np.eye(len(self.features.names))[:, columns]
        if len(columns) == len(directions) and not self.outputs:
            return distribution(WEIGHTS, **parameters, dims="feature"), directions
        if self.has_names and name in ("slopes", "w_by_output"):
            name = "other_weights"
        return distribution(name, **parameters, dims=self.dims(name, columns)), directions

    def gaussian(
        self, name: str, columns: Sequence[int], sd: Any, root: Array
    ) -> tuple[Any, Array]:
        """Declare, as `weights` does, weights whose prior is N(0, sd² root·rootᵀ)."""
        import pymc as pm
        import pytensor.tensor as pt

        chol, sd = triangular(root), pt.as_tensor(sd)
        if not len(columns):
            return pt.zeros((*sd.shape, 0)), np.empty((len(self.features.names), 0))
        if not np.tril(chol, -1).any():
            return self.weights(pm.Normal, name, columns, sigma=sd[..., None] * np.diag(chol))
        given = {"mu": np.zeros(len(chol)), "chol": sd[..., None, None] * chol}
        return self.weights(pm.MvNormal, name, columns, **given)

    def centred_intercept(self) -> tuple[Any, Array]:
        """Declare the fit's height above ȳ at the mean row, which no other weight affects."""
        import pymc as pm

        height: Any = pm.Flat(CENTRED_INTERCEPT, dims=self.outputs)
        return height[..., None], np.eye(len(self.features.names), 1)

    def report(self, name: str, value: Any, *dims: str) -> Any:
        """Record a value under a trace's name, and give it back."""
        import pymc as pm
        import pytensor.tensor as pt

        if not self.outputs:
            return pm.Deterministic(name, value, dims=dims or None)
        pm.Deterministic(name, pt.moveaxis(value, 0, -1), dims=(*dims, *self.outputs))
        return value

    def mean(self, values: Array) -> Array:
        total = sum(w @ part for w, part in self._offsets(values, values[0]))
        return values[0] + total / self.rows.weights.sum()

    def sd(self, values: Array) -> Array:
        return self._root_mean_square(values, self.mean(values))

    @cached_property
    def response_sd(self) -> Array:
        return self.sd(self.rows.response)

    @property
    def noise_unit(self) -> Array:
        """The unit of σ's prior. σ belongs to a row of weight 1, so it grows with the weights."""
        return self.response_sd * np.sqrt(self.rows.weights.mean())

    @property
    def reach(self) -> Array:
        """The unit of the weak prior."""
        y, has_intercept = self.rows.response, self.features.has_intercept
        spread = self.response_sd if has_intercept else self._root_mean_square(y)
        return np.max([np.maximum(spread, self._usual_noise), *self.heterogeneity], axis=0)

    @cached_property
    def heterogeneity(self) -> list[Array]:
        """Under known standard errors, the unit of each grouping's sds and then of added noise."""
        studies = [own.codes for own in self.rows.groups]
        studies += [np.arange(len(self.rows))] * (self.noise_features is not None)
        each = ([self._of_studies(codes, y) for y in self.rows.response.T] for codes in studies)
        return [np.array(units) for units in each] if self.se else []

    def unexplained(self, columns: Sequence[int]) -> Array:
        """The root mean square of the residuals from least squares on the ordinary terms."""
        x, y = (self._centred(each) for each in (self.rows.design[:, columns], self.rows.response))
        x = x / np.where((norms := np.linalg.norm(x, axis=0)) > 0, norms, 1)
        weights, _, rank, _ = np.linalg.lstsq(x, y)
        left = np.linalg.norm(y - x @ weights, axis=0)
        size = (
            8
            * EPSILON
            * (np.sqrt(len(y)) + x.shape[1])
            * self._root_mean_square(self.rows.response)
        )
        is_left = (left > size) & (len(y) > rank + self.features.has_intercept)
        return np.where(is_left, np.maximum(left, self._usual_noise), self.reach)

    def scaled(self, contrasts: bool) -> Array:
        """Give the matrix whose column j holds the weights of one unit of scaled column j."""
        features, design = self.features, self.rows.design
        factors, groups = features.contrasts if contrasts else ((), features.scale_groups)
        effects, groups = effects_of(factors, self.mean(design)), np.array(groups)
        rounding = 8 * EPSILON * self._root_mean_square(design) @ np.abs(effects) * bool(factors)
        design = design @ effects if factors else design
        squares = self._root_mean_square(design) ** 2
        variances = self.sd(design) ** 2 * features.has_intercept
        variances[variances <= (2 * EPSILON) ** 2 * squares + rounding**2] = 0
        squares[squares <= rounding**2] = 0
        pooled = [variances[groups == g].mean() or squares[groups == g].mean() or 1 for g in groups]
        is_kernel = [any(j in term for term in features.kernels) for j in range(len(groups))]
        return effects / np.where(is_kernel, 1.0, np.sqrt(pooled))

    def orthogonalised(self, root: Array, columns: Sequence[int]) -> Array:
        """Turn and scale a root, so that what it makes of these columns is orthonormal or 0."""
        design = self.rows.design[:, columns]
        triangle = np.linalg.qr(self._centred(design), mode="r") @ root
        _, spreads, turn = np.linalg.svd(np.pad(triangle, ((0, len(root) - len(triangle)), (0, 0))))
        root = root @ turn.T
        stored = 2 * self._root_mean_square(design) @ np.abs(root)
        rounding = EPSILON * (stored + 8 * (np.sqrt(len(design)) + len(root)) * np.sqrt(len(root)))
        return root / np.where(spreads > rounding, spreads, 1)

    def _centred(self, values: Array) -> Array:
        """Centre columns if there is an intercept, and scale them so squares add up to means."""
        shares = self.rows.weights / self.rows.weights.sum()
        return np.sqrt(shares)[:, None] * (values - self.features.has_intercept * self.mean(values))

    def _of_studies(self, codes: np.ndarray, y: Array) -> float:
        """Work out the unit of heterogeneity, where `codes` says which study each row is from."""
        weights, study = self.rows.weights, np.unique(codes, return_inverse=True)[1]
        y = y - np.average(y, weights=weights)
        variances = 1 / np.bincount(study, weights)
        means = np.bincount(study, weights * y) * variances
        median = partial(np.quantile, q=0.5, method="higher")
        typical = median(variances[variances <= VAGUE_STUDY**2 * median(variances)])
        least = max(typical, *(means**2 - DISTANT_STUDY**2 * variances))
        between = np.cov(means, aweights=(least / np.maximum(variances, least)) ** 2)
        within = np.average((y - means[study]) ** 2, weights=weights)
        return float(np.sqrt(typical + between + within))

    @property
    def _usual_noise(self) -> float:
        return self.known_noise / np.sqrt(self.rows.weights.mean())

    def _root_mean_square(self, values: Array, about: Array | float = 0.0) -> Array:
        total = sum(w @ part**2 for w, part in self._offsets(values, about))
        return np.sqrt(total / self.rows.weights.sum())

    def _offsets(self, values: Array, origin: Array | float) -> Iterator[tuple[Array, Array]]:
        """Yield the row weights and values − origin, in blocks that fit the processor's cache."""
        parts = blocks(len(values), 20 * values[:1].size)
        return ((self.rows.weights[part], values[part] - origin) for part in parts)


class LinkSheet(Sheet):
    """The sheet of a family with a log or a logit, on whose scale the units are fixed."""

    @cached_property
    def response_sd(self) -> Array:
        return np.ones(1)

    @property
    def reach(self) -> Array:
        return np.array([LINK_REACH if self.features.has_intercept else 1.0])

    def unexplained(self, columns: Sequence[int]) -> Array:
        return np.ones(1)


def effects_of(factors: Sequence[Factor], means: Array) -> Array:
    """Give the matrix whose column j holds the weights of one unit of the j-th recoded column.

    A recoded column is a sum-to-zero contrast or a centred product.
    """
    w, means = np.eye(len(means)), means.copy()
    for factor in factors:
        means[factor.margins[factor.in_full]] += means[factor.columns[factor.in_full]].sum(axis=1)
    for factor in factors:
        own = w[factor.columns]
        if factor.is_category:  # An effect for each level, of which the first is the reference.
            levels = linalg.helmert(own.shape[1] + 1).T @ own
            own = w[factor.columns] = levels[:, 1:] - levels[:, :1]
        if factor.centred_by:
            w[factor.margins] -= means[[*factor.centred_by]] @ own
        elif factor.is_category:
            w[factor.margins] -= own.sum(axis=1) / (own.shape[1] + 1)
    for factor in factors:  # With a column for every level, each takes the reference's weight too.
        w[factor.columns[factor.in_full]] += w[factor.margins[factor.in_full], None]
    return w


def triangular(root: Array) -> Array:
    """The Cholesky factor of root·rootᵀ, without the digits that forming it would lose."""
    lower = np.linalg.qr(root.T, mode="r").T
    return lower * np.sign(np.diag(lower))
