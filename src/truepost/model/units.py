"""What the default priors read from the data, as the algebra works it out from their summary.

Means and sds are weighted, and divide by the sum of the weights. An array of a response's sizes
has one value for each output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from truepost.arrays import EPSILON, Array
from truepost.features.contrasts import recoding
from truepost.spec import LINK_REACH, Factor, Rows
from truepost.summaries.factorise import Reduced, reduce_to_rank
from truepost.summaries.summary import Summary

if TYPE_CHECKING:
    from truepost.features import Features

# A study whose standard error is this many times the median's says nothing of what is typical.
VAGUE_STUDY = 10.0
# A study this many of its standard errors from the mean shows that the studies really differ.
DISTANT_STUDY = 3.0


type Columns = Features | BareColumns


@dataclass(frozen=True)
class BareColumns:
    """What a model needs of `Features`, for a matrix that came with no formula.

    With an intercept, column 0 holds ones. `kernels` holds each gp term's columns, which are not
    scaled. Columns with the same id in `scale_groups` share one scale. `contrasts` gives the
    factors that the default priors recode, and the scale groups of the result.
    """

    names: tuple[str, ...]
    responses: tuple[str, ...]
    has_intercept: bool
    kernels: tuple[range, ...] = ()

    @property
    def scale_groups(self) -> tuple[int, ...]:
        return tuple(range(len(self.names)))

    @property
    def contrasts(self) -> tuple[tuple[Factor, ...], tuple[int, ...]]:
        return (), self.scale_groups


@dataclass(frozen=True, eq=False)
class Units:
    """The sizes in the data by which the default priors are measured.

    `known_noise` is the sd of a row of weight 1, or 0 if that is learned. `se` says whether the
    rows' weights came from standard errors. The `rows` are read only where no summary stands for
    them: under a noise formula, ar, or a family other than the Gaussian.
    """

    summary: Summary
    features: Columns
    known_noise: float = 0.0
    se: bool = False
    noise_features: Columns | None = None
    rows: Rows | None = None
    _solved: dict[tuple[tuple[int, ...], bool], Reduced] = field(default_factory=dict, init=False)

    @cached_property
    def response_sd(self) -> Array:
        """The sd of each response, which is exactly 0 if it varies only by rounding."""
        return self._sizes(self.summary.centred)[self._size :] / self._root_weight

    @cached_property
    def noise_unit(self) -> Array:
        """The unit of σ's prior: sd(y), scaled to a row of weight 1, to which σ belongs."""
        return self.response_sd * self._root_weight / np.sqrt(max(self.summary.rows, 1))

    @cached_property
    def spread(self) -> Array:
        """The larger of sd(y) and a known noise's usual sd."""
        usual = self.known_noise * np.sqrt(self.summary.rows) / self._root_weight
        return np.maximum(self.response_sd, usual)

    @cached_property
    def reach(self) -> Array:
        """The unit of the weak prior, which is how much the terms may have to explain.

        With no intercept, that includes the level of y.
        """
        table = self.summary.centred if self.features.has_intercept else self.summary.raw
        level = self._sizes(table)[self._size :] / self._root_weight
        return np.max([self.spread, level, *self.heterogeneity], axis=0)

    @cached_property
    def heterogeneity(self) -> list[Array]:
        """Under known standard errors, the unit of each grouping's sds and then of added noise."""
        sums, each = self.summary.levels, []
        if self.se and sums is not None:
            each = [sums.level_means(f, len(self.response_sd)) for f in range(len(sums.ids))]
        if self.se and self.rows is not None and self.noise_features:
            each.append((self.rows.weights, self.rows.response))
        return [_between_studies(*studies, self.response_sd) for studies in each]

    def unexplained(self, columns: Sequence[int]) -> Array:
        """The root mean square of y less its least squares on these columns and any intercept.

        Where they leave no degrees of freedom, or only rounding, it is the `reach`.
        """
        fit = self.least_squares(columns)
        left, floor = np.sqrt(fit.residuals), self.rounding(self.features.has_intercept)
        free = self.summary.rows - len(fit.matrix) - self.features.has_intercept
        usual = self.known_noise * np.sqrt(self.summary.rows)
        is_left = (left > floor[self._size :]) & (free > 0)
        return np.where(is_left, np.maximum(left, usual) / self._root_weight, self.reach)

    def least_squares(self, columns: Sequence[int], centred: bool | None = None) -> Reduced:
        """Reduce the regression of y on these columns. An intercept centres them by default."""
        centred = self.features.has_intercept if centred is None else centred
        if (key := (tuple(columns), centred)) not in self._solved:
            table, at = self.summary.centred if centred else self.summary.raw, list(columns)
            rounding = self.rounding(centred)[at]
            self._solved[key] = reduce_to_rank(table[:, at], table[:, self._size :], rounding)
        return self._solved[key]

    def rounding(self, centred: bool) -> Array:
        """The error of each column of [Φ | y]: from storing its values and factorising them."""
        raw = np.linalg.norm(self.summary.raw, axis=0)
        factorised = np.linalg.norm(self.summary.centred, axis=0) if centred else raw
        return EPSILON * (2 * raw + 4 * (np.sqrt(self.summary.rows) + len(raw)) * factorised)

    def scaled(self, contrasts: bool) -> Array:
        """The (M, M) matrix whose column j holds the weights of one unit of scaled column j.

        A column is scaled by its sd or, if it is constant or there is no intercept, by its root
        mean square. With `contrasts` it is first recoded as a contrast or a centred product.
        """
        features, size = self.features, self._size
        factors, groups = features.contrasts if contrasts else ((), features.scale_groups)
        matrix, group = recoding(factors, self.summary.means[:size]), np.unique_inverse(groups)[1]

        def pooled(table: Array) -> Array:
            norms = self._sizes(table[:, :size], matrix if factors else None)
            return np.sqrt(np.bincount(group, norms**2) / np.bincount(group))[group]

        magnitudes = pooled(self.summary.raw)
        scales = pooled(self.summary.centred) if features.has_intercept else magnitudes
        scales = np.where(scales > 0, scales, magnitudes) / self._root_weight
        scales[[j for term in features.kernels for j in term]] = 1
        return matrix / np.where(scales > 0, scales, 1.0)

    def _sizes(self, table: Array, recoded: Array | None = None) -> Array:
        """The lengths of a table's columns, or 0 where that is only rounding."""
        rounding = self.rounding(centred=True)[: table.shape[1]]
        if recoded is not None:
            table, rounding = table @ recoded, rounding @ np.abs(recoded)
        norms = np.linalg.norm(table, axis=0)
        return np.where(norms > rounding, norms, 0.0)

    @property
    def _size(self) -> int:
        return len(self.features.names)

    @property
    def _root_weight(self) -> float:
        return float(np.sqrt(self.summary.total_weight)) or 1.0


class LinkUnits(Units):
    """The units on the scale of a log or a logit, where 1 is a large change whatever the data."""

    @cached_property
    def response_sd(self) -> Array:
        return np.ones(1)

    @cached_property
    def reach(self) -> Array:
        return np.array([LINK_REACH if self.features.has_intercept else 1.0])

    def unexplained(self, columns: Sequence[int]) -> Array:
        return np.ones(1)


def _between_studies(weights: Array, means: Array, response_sd: Array) -> Array:
    """Give the root of a typical study's squared error, plus the variances between and within them.

    `means` has a row for each study and a column for each output. A very precise study counts as a
    typical one, and a very vague one as nothing.
    """
    errors, offsets = 1 / weights[:, None], means - np.average(means, 0, weights)
    usual = np.sort(errors[errors <= VAGUE_STUDY**2 * np.sort(errors, 0)[len(errors) // 2]])
    typical = usual[len(usual) // 2]
    floor = np.maximum(typical, (offsets**2 - DISTANT_STUDY**2 * errors).max(axis=0))
    shares = np.square(floor / np.maximum(errors, floor))
    shares /= shares.sum(axis=0)
    between = np.average(np.square(offsets - np.average(offsets, 0, shares)), 0, shares)
    unbiased = 1 - np.square(shares).sum(axis=0)
    within = np.maximum(response_sd**2 - np.average(offsets**2, 0, weights), 0)
    return np.sqrt(typical + between / np.where(unbiased, unbiased, 1) + within)
