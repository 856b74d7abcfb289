"""What a part has at hand when it writes its piece of the plain PyMC model.

The default priors' units are worked out here from the rows themselves, with none of the algebra's
code. Variables have any outputs first, and `report` puts them last, as a trace has them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from truepost.arrays import EPSILON, Array
from truepost.model.units import DISTANT_STUDY, VAGUE_STUDY
from truepost.spec import LINK_REACH, WEIGHTS, Factor, Rows

if TYPE_CHECKING:
    import pymc as pm

    from truepost.model import Model

# Variables by name, with all the chains' draws along their first axis.
type NamedDraws = dict[str, Array]

CENTRED_INTERCEPT = "centred_intercept"


class Sheet:
    """The PyMC `model` that is being written, and the data that its parts are written from.

    A size of the response has an axis of outputs only if there are several, as a variable does.
    `directions` says how each variable of the weights' priors moves w, and `has_names` whether
    some prior is `ByName` or `Flat`.

    A part whose own variables are not those of a trace adds a function to `inverses`. From a
    trace's draws, that gives the part's variables, and the terms of the log Jacobian that takes
    their density to the trace's.
    """

    def __init__(self, model: pm.Model, parts: Model, rows: Rows, has_names: bool) -> None:
        self.model, self.rows, self.has_names = model, rows, has_names
        self.features = parts.features
        self.noise, self.noise_features = parts.noise, parts.noise_features
        self.outputs = ("output",) if parts.features.responses[1:] else ()
        self.y = rows.response if self.outputs else rows.response[:, 0]
        self.directions: dict[str, Array] = {}
        self.inverses: list[Callable[[NamedDraws], tuple[NamedDraws, Array]]] = []

    def dims(self, dim: str, labels: Sequence[str]) -> tuple[str, ...]:
        """Add a dimension, and give all those of a variable that lies along it."""
        self.model.add_coord(dim, labels)
        return *self.outputs, dim

    def scalar(self, distribution: Any, name: str, **parameters: Any) -> Any:
        """Declare a variable that has one value for each output."""
        return distribution(name, **parameters, dims=self.outputs or None)

    def weights(
        self,
        distribution: Any,
        name: str,
        columns: Sequence[int],
        directions: Array | None = None,
        **parameters: Any,
    ) -> None:
        """Declare a variable with an element for each of some columns.

        Those are the columns' weights, unless they move w in other `directions`. If they are all
        the weights, of one response, the variable is w itself.
        """
        names = self.features.names
        if self.has_names and name in ("slopes", "w_by_output"):
            name = "other_weights"
        dim = "slope" if name == "slopes" else f"{name.replace(',', ';')}_feature"
        if directions is None and len(columns) == len(names) and not self.outputs:
            name, dim = WEIGHTS, "feature"
        distribution(name, **parameters, dims=self.dims(dim, [names[j] for j in columns]))
        self.directions[name] = np.eye(len(names))[:, columns] if directions is None else directions

    def centred_intercept(self) -> None:
        """Declare the fit's height above ȳ at the mean row, which no other weight affects."""
        import pymc as pm

        self.scalar(pm.Flat, CENTRED_INTERCEPT)
        self.directions[CENTRED_INTERCEPT] = np.eye(len(self.features.names), 1)

    def report(self, name: str, value: Any, *dims: str) -> Any:
        """Record a value under a trace's name, with any outputs last, and give it back."""
        import pymc as pm
        import pytensor.tensor as pt

        last = pt.moveaxis(value, 0, -1) if self.outputs else value
        recorded = pm.Deterministic(name, last, dims=(*dims, *self.outputs) or None)
        return value if self.outputs else recorded

    @property
    def starts(self) -> NamedDraws:
        """The values at which every chain starts some variables. Others are jittered."""
        return {}

    def mean(self, values: Array) -> Array:
        return values[0] + self._shares @ (values - values[0])

    def sd(self, values: Array) -> Array:
        return self._root_mean_square(values - self.mean(values))

    @cached_property
    def response_sd(self) -> Array:
        return self.sd(self.y)

    @property
    def noise_unit(self) -> Array:
        """The unit of σ's prior. σ belongs to a row of weight 1, so it grows with the weights."""
        return self.response_sd * np.sqrt(self.rows.weights.mean())

    @property
    def reach(self) -> Array:
        """The unit of the weak prior."""
        spread = self.response_sd if self.features.has_intercept else self._root_mean_square(self.y)
        return np.max([np.maximum(spread, self._usual_noise), *self.heterogeneity], axis=0)

    @cached_property
    def heterogeneity(self) -> list[Array]:
        """Under known standard errors, the unit of each grouping's sds and then of added noise."""
        studies = [own.codes for own in self.rows.groups]
        if self.noise_features:
            studies.append(np.arange(len(self.rows)))
        each = (np.apply_along_axis(self._of_studies, 0, self.y, codes) for codes in studies)
        return list(each) if self.noise.se else []

    def unexplained(self, columns: Sequence[int]) -> Array:
        """Give the root mean square of the residuals from least squares on these columns."""
        x, y = self._centred(self.rows.design[:, columns]), self._centred(self.y)
        x = x / np.where((norms := np.linalg.norm(x, axis=0)) > 0, norms, 1)
        weights, _, rank, _ = np.linalg.lstsq(x, y)
        left = np.linalg.norm(y - x @ weights, axis=0)
        rounding = 8 * EPSILON * (np.sqrt(len(y)) + x.shape[1]) * self._root_mean_square(self.y)
        is_left = (left > rounding) & (len(y) > rank + self.features.has_intercept)
        return np.where(is_left, np.maximum(left, self._usual_noise), self.reach)

    def scaled(self, contrasts: bool) -> Array:
        """Give the matrix whose column j holds the weights of one unit of scaled column j."""
        features, design = self.features, self.rows.design
        factors, groups = features.contrasts if contrasts else ((), features.scale_groups)
        effects, groups, rounding = np.eye(len(groups)), np.array(groups), 0.0
        if factors:
            effects = effects_of(factors, self.mean(design))
            rounding = 8 * EPSILON * self._root_mean_square(design) @ np.abs(effects)
            design = design @ effects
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
        origin = self.mean(values) if self.features.has_intercept else 0
        return (np.sqrt(self._shares) * (values - origin).T).T

    def _of_studies(self, y: Array, codes: np.ndarray) -> float:
        """Work out the unit of heterogeneity, where `codes` says which study each row is from."""
        weights, study = self.rows.weights, np.unique(codes, return_inverse=True)[1]
        y = y - self._shares @ y
        variances = 1 / np.bincount(study, weights)
        means = np.bincount(study, weights * y) * variances
        median = partial(np.quantile, q=0.5, method="higher")
        typical = median(variances[variances <= VAGUE_STUDY**2 * median(variances)])
        least = max(typical, *(means**2 - DISTANT_STUDY**2 * variances))
        between = np.cov(means, aweights=(least / np.maximum(variances, least)) ** 2)
        return float(np.sqrt(typical + between + self._shares @ (y - means[study]) ** 2))

    @property
    def _usual_noise(self) -> float:
        return self.noise.least_sd / np.sqrt(self.rows.weights.mean())

    @cached_property
    def _shares(self) -> Array:
        return self.rows.weights / self.rows.weights.sum()

    def _root_mean_square(self, values: Array) -> Array:
        return np.sqrt(np.einsum("i,i...,i...", self._shares, values, values))


class LinkSheet(Sheet):
    """The sheet of a family with a log or a logit, on whose scale the units are fixed."""

    @cached_property
    def response_sd(self) -> Array:
        return np.array(1.0)

    @property
    def reach(self) -> Array:
        return np.array(LINK_REACH if self.features.has_intercept else 1.0)

    def unexplained(self, columns: Sequence[int]) -> Array:
        return np.array(1.0)

    @property
    def starts(self) -> NamedDraws:
        """The weights start near 0, since a weight of 1 on a large column would trap a chain.

        nutpie refuses a start where a gradient is 0, so they are not exactly that.
        """
        small = 0.1 / max(np.abs(self.rows.design).max(initial=0), 1)
        names = self.directions.keys() - {CENTRED_INTERCEPT}
        return {name: np.full(self.directions[name].shape[1], small) for name in names}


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
