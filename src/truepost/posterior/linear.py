"""The predictive distribution of a linear model with Gaussian noise: a mixture of Gaussians.

    Var[y] = Var[φᵀw] + E[σ²] / row weight
             epistemic  aleatoric

The first part includes the prior variance of columns that no fitted row has touched. That is for a
row predicted from the terms alone. A forecast under correlated noise also carries a part of the
last residual in its mean, and has less noise: `GivenNeighbours`, in analytic/series.py, adds that.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from truepost.arrays import Array, Matrix, blocks
from truepost.labels import Labels, align
from truepost.posterior.cubature import OnRows, Rule, integrate_rows
from truepost.posterior.mixture import Mixture
from truepost.posterior.parts import Nodes
from truepost.posterior.posterior import NEGLIGIBLE, Posterior
from truepost.posterior.prediction import Prediction, require_count
from truepost.threads import one_blas_thread

# An observation is a gross outlier if one node this light gives it such a share of its density.
_FAINT, _MOST_FAINT_SHARE = 1e-10, 1e-5
# A page of results holds this many nodes × rows.
_PAGE = 10_000_000
# A joint covariance takes time in the square of the weights and effects, at every node.
_MOST_JOINT, _MOST_JOINT_VALUES = 2500, 50_000_000


class RowVariances(ABC):
    """A variance at each new row that depends on θ, and that no weight carries."""

    @abstractmethod
    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        """Give the (nodes, rows) variances at the nodes and the rows that have these positions."""

    def mean(self, over: Nodes, count: int) -> Array:
        """Give the variance of each of `count` rows, averaged over the posterior of θ."""
        nodes, rows = np.arange(len(over.weights)), np.arange(count)
        parts = blocks(count, len(nodes))
        return np.concatenate([over.expect(self.at(nodes, rows[part])) for part in parts])

    def draws(self, nodes: np.ndarray, white: Array) -> Array:
        """Turn (nodes, rows) standard normals into draws that have these variances."""
        return np.sqrt(self.at(nodes, np.arange(white.shape[1]))) * white


@dataclass(frozen=True, eq=False)
class ScaledVariances(RowVariances):
    """The `RowVariances` that are a factor for each node times a factor for each row."""

    by_node: Array
    by_row: Array

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        return self.by_node[nodes, None] * self.by_row[rows]

    def mean(self, over: Nodes, count: int) -> Array:
        return np.where(self.by_row > 0, over.expect(self.by_node), 0) * self.by_row


@dataclass(frozen=True, eq=False)
class Unseen:
    """Columns that no fitted row has touched, so that their weights keep their prior given θ.

    A row has (q,) `loadings` on weights whose covariance has the (K, q, q) `roots`. Rows with the
    same one of the `codes` share those weights, as the rows of a new group do, and −1 stands for
    none. Without codes each row has its own, as with what a gp term's centres cannot express.
    Then `joint` gives a (rows, any) root of the covariance among those, for a prior sd of 1.
    """

    loadings: Array
    roots: Array
    codes: np.ndarray | None = None
    joint: Callable[[], Array] | None = None

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        return np.square(self.loadings[rows] @ self.roots[nodes]).sum(axis=2)

    def mean(self, over: Nodes) -> Array:
        pairs = self.loadings[:, :, None] * self.loadings[:, None]
        covariance = over.expect(self.roots @ self.roots.mT)
        return (np.where(pairs != 0, covariance, 0) * pairs).sum(axis=(1, 2))

    def draws(self, nodes: np.ndarray, rng: np.random.Generator) -> Array:
        """Draw what these columns add to each row's mean, once at each of these nodes."""
        codes = np.arange(len(self.loadings)) if self.codes is None else self.codes
        if self.joint:
            root, white = self.joint(), rng.standard_normal((len(nodes), len(codes)))
            rest = np.sqrt(np.maximum(self.loadings[:, 0] ** 2 - np.square(root).sum(axis=1), 0))
            shared = rng.standard_normal((len(nodes), root.shape[1])) @ root.T
            return self.roots[nodes, 0] * (shared + rest * white)
        distinct, which = np.unique(codes, return_inverse=True)
        white = rng.standard_normal((len(nodes), self.roots.shape[2], len(distinct)))
        return np.einsum("kqn,nq->kn", (self.roots[nodes] @ white)[..., which], self.loadings)


@dataclass(frozen=True, eq=False, repr=False)
class LinearPrediction(Prediction):
    """The posterior of `matrix` @ x + `offset` + what is `unseen`, and of that plus the `noise`.

    Predictions, effects, the effects of groups and leave-one-out are all of this form.

    A gross outlier is explained by scales beyond the last node. `outlier_log_density` gives its
    density from its position and its value. `Fit.predict` sets `flag_rows`, `new_series`, and the
    `row_labels` by which labelled observations are paired with the rows.
    """

    posterior: Posterior
    matrix: Matrix
    noise: RowVariances
    unseen: tuple[Unseen, ...] = ()
    outlier_log_density: Callable[[int, float], float | None] | None = None
    flag_rows: Callable[[], NDArray[np.bool_]] | None = None
    row_labels: Labels = None
    offset: Array | None = None
    new_series: NDArray[np.bool_] | None = None
    _pages: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @cached_property
    def extrapolating(self) -> NDArray[np.bool_]:
        """Whether each row is beyond the fitted rows, by a predictor's range or by leverage."""
        if self.flag_rows is None:
            raise ValueError("Only a prediction from Fit.predict knows the fitted rows.")
        return self.flag_rows()

    @cached_property
    def new_group(self) -> NDArray[np.bool_]:
        """Whether each row is in a group, or a series, that the fit has not seen."""
        each = [own.codes >= 0 for own in self.unseen if own.codes is not None]
        each += [] if self.new_series is None else [self.new_series]
        return np.any(each, axis=0) & self._is_known

    @property
    def mean(self) -> Array:
        mean = self._averages[0] if self._is_by_node else self.matrix @ self.posterior.mean
        return mean + self._offsets

    @property
    def median(self) -> Array:
        """The median of a new observation at each row."""
        return self.quantiles(0.5, noise=True)[0]

    @property
    def epistemic_variance(self) -> Array:
        """The posterior variance of each row's mean, which more data would reduce."""
        seen = self._averages[1] if self._is_by_node else self.posterior.variance_of(self.matrix)
        return sum((each.mean(self.posterior.scales) for each in self.unseen), seen.copy())

    @property
    def unexpressed_variance(self) -> Array:
        """The part of the epistemic variance that no update of these features can remove."""
        each = (own.mean(self.posterior.scales) for own in self.unseen if own.codes is None)
        return sum(each, np.zeros(len(self)))

    @property
    def aleatoric_variance(self) -> Array:
        """The variance of each row's noise, averaged over the posterior of θ."""
        return self.noise.mean(self.posterior.scales, len(self))

    @one_blas_thread()
    def to_frame(self, interval: float = 0.9) -> pd.DataFrame:
        """Tabulate the prediction as `Prediction.to_frame` does, with the rows' index and flags."""
        return self.labelled(Prediction.to_frame(self, interval))

    def labelled(self, results: pd.DataFrame) -> pd.DataFrame:
        """Give results the rows' index and flags. An unpredicted row's flags are NA."""
        flags = {"extrapolating": self.extrapolating} if self.flag_rows else {}
        if self._is_sparse or self.new_series is not None:
            flags["new_group"] = self.new_group
        unknown = np.isnan(self.location)
        columns = {k: pd.arrays.BooleanArray(v, unknown, copy=True) for k, v in flags.items()}
        results = results.assign(**columns)
        index: Any = self.row_labels
        return results if index is None else results.set_axis(index)

    def epistemic_root(self) -> Array:
        """Give a Z for which ZZᵀ is the covariance of the rows' means, less what is unexpressed."""
        weights, shared = self.posterior.scales.weights, []
        in_groups = [(own, set(own.codes) - {-1}) for own in self.unseen if own.codes is not None]
        new = [(own, code) for own, codes in in_groups for code in codes]
        width = self.matrix.shape[1] + sum(own.roots.shape[2] for own, _ in new)
        if self._is_sparse and (width > _MOST_JOINT or width * len(self) > _MOST_JOINT_VALUES):
            raise ValueError(
                f"With groups, a plan takes at most {_MOST_JOINT:,} weights and effects, and "
                f"{_MOST_JOINT_VALUES:,} of those × candidates; this has {width:,} and "
                f"{len(self):,} candidates: use a part of the groups."
            )
        for own, code in new:
            root = np.linalg.cholesky(np.tensordot(weights, own.roots @ own.roots.mT, 1))
            shared.append(own.loadings @ root * (own.codes == code)[:, None])
        return np.hstack([self.matrix @ self.posterior.at_nodes.root(weights, weights), *shared])

    def quantiles(self, *probabilities: float, noise: bool = False) -> Array:
        """The (probabilities, rows) quantiles of the rows' means or, with `noise`, of new rows."""

        def found(rule: Rule, rows: np.ndarray) -> Array:
            mixture = self._mixture(rule, rows, noise)
            return np.array([mixture.quantile(p) for p in probabilities])

        @np.errstate(all="ignore")
        def tails(rule: Rule, rows: np.ndarray) -> Array:
            return np.hstack([*self._mixture(rule, rows, noise).cdf_terms(found(rule, rows))])

        return self._over_rows(found, tails, lambda each: each.max(axis=0) - each.min(axis=0))

    def signs(self) -> Array:
        """The (2, rows) probabilities that each row's mean is above 0, and that it is below."""

        @np.errstate(all="ignore")
        def terms(rule: Rule, rows: np.ndarray) -> Array:
            mixture = self._mixture(rule, rows, noise=False)
            scores = mixture.means / np.sqrt(mixture.variances)
            return np.nan_to_num(special.ndtr([scores, -scores]))  # Exactly 0 is on neither side.

        def found(rule: Rule, rows: np.ndarray) -> Array:
            return np.minimum(rule.weights @ terms(rule, rows), 1)

        return self._over_rows(found, lambda *each: terms(*each)[0], lambda _: 1.0)

    def _over_rows(
        self, compute: OnRows, integrands: OnRows, unit: Callable[[Array], Array | float]
    ) -> Array:
        if not self.posterior.is_exact:  # Sampled nodes are few already, and unlike each other.
            return self._rule.apply(compute, np.arange(len(self)))
        return integrate_rows(self._rule, len(self), compute, integrands, unit)

    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        lower, upper = self.quantiles(tail, 1 - tail, noise=noise)
        return lower, upper

    def draws(
        self, size: int, seed: int | np.random.Generator | None = None, *, noise: bool = True
    ) -> Array:
        """Draw all the rows jointly, as a (draw, row) array.

        Args:
            size: How many to draw.
            seed: An integer or a NumPy generator. By default it is random.
            noise: Whether to draw new observations. If not, their means are drawn.

        >>> import truepost
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
        >>> result.predict({"x": [2, 3]}).draws(100, seed=0).shape
        (100, 2)
        """
        require_count("The number of draws", size)
        rng, weights = np.random.default_rng(seed), self.posterior.scales.weights
        nodes, gaussians = rng.choice(len(weights), size, p=weights), self.posterior.at_nodes
        draws = np.empty((size, len(self)))
        for node in np.unique(nodes):  # The draws at one node share its factorisation.
            at, own = np.flatnonzero(nodes == node), gaussians.take(np.array([node])).held()
            for some in (at[part] for part in blocks(len(at), own.normals + len(self))):
                white = rng.standard_normal((len(some), own.normals))
                draws[some] = self._means_at(node, own.colour(white))
        for each in self.unseen:
            draws += each.draws(nodes, rng)
        return self._observed(draws + self._offsets, nodes, rng, noise)

    def _observed(
        self, means: Array, nodes: np.ndarray, rng: np.random.Generator, noise: bool
    ) -> Array:
        """Add any noise to draws of the rows' means, which were made at these nodes."""
        return means + self.noise.draws(nodes, rng.standard_normal(means.shape)) if noise else means

    def at_nodes(self, nodes: np.ndarray, rows: np.ndarray) -> tuple[Array, Array]:
        """The (nodes, rows) means and variances of `matrix` @ x, given θ."""
        gaussians = self.posterior.at_nodes
        if not self._is_sparse:
            return gaussians.take(nodes).project(self.matrix[rows])
        # Going through the Gaussians of many effects is costly, so it is done for a page at once.
        length, found = max(1, _PAGE // gaussians.count), np.empty((2, len(nodes), len(rows)))
        for page in np.unique(rows // length):
            if page not in self._pages:
                self._pages.clear()
                self._pages[page] = gaussians.project(self.matrix[page * length :][:length])
            here = rows // length == page
            found[..., here] = [each[:, rows[here] % length][nodes] for each in self._pages[page]]
        return found[0], found[1]

    def log_density(self, y: ArrayLike) -> Array:
        """Give the log predictive density of one observation at each row.

        Args:
            y: A value for each row, or one for them all. A Series is paired by its labels.

        >>> import truepost
        >>> result = truepost.fit("y ~ 1", {"y": [2, 4]}, noise_sd=1)
        >>> result.predict().log_density([3, 6]).round(3)
        array([-1.122, -4.122])
        """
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
            found = self.outlier_log_density(int(i), values[i])
            total[i] = total[i] if found is None else found
        return total

    def cdf(self, y: ArrayLike) -> Array:
        """Give the probability that a new observation at each row falls below a value.

        Args:
            y: A value for each row, or one for them all. A Series is paired by its labels.

        >>> import truepost
        >>> truepost.fit("y ~ 1", {"y": [2, 4]}, noise_sd=1).predict().cdf([3, 6]).round(3)
        array([0.5  , 0.993])
        """
        values = self._one_per_row(y)
        return self.from_mixtures(lambda mixture, rows: mixture.cdf(values[rows]))

    def from_mixtures(
        self, compute: Callable[[Mixture, np.ndarray], Array], *, noise: bool = True
    ) -> Array:
        """Call `compute` with blocks of the rows' mixtures and positions, and join the results."""
        return self._rule.apply(
            lambda rule, rows: compute(self._mixture(rule, rows, noise), rows), np.arange(len(self))
        )

    @property
    def _is_known(self) -> NDArray[np.bool_]:
        """Whether each row has all its predictors."""
        return ~np.isnan(self.matrix @ np.zeros(self.matrix.shape[1]))

    @property
    def _offsets(self) -> Array:
        return np.broadcast_to(0.0 if self.offset is None else self.offset, len(self))

    @property
    def _is_sparse(self) -> bool:
        """Whether x holds the effects of groups, whose whole covariance may be far too large."""
        return sparse.issparse(self.matrix)

    @property
    def _is_by_node(self) -> bool:
        """Whether the rows' moments are taken node by node, and not from those of x."""
        return self._is_sparse

    def _means_at(self, node: int, x: Array) -> Array:
        """The rows' means at draws of x, which were made at this node."""
        return x @ self.matrix.T

    @cached_property
    def _averages(self) -> Array:
        """The means and variances of `matrix` @ x, node by node."""
        scales = self.posterior.scales

        def moments(rule: Rule, rows: np.ndarray) -> Array:
            means, variances = self.at_nodes(rule.nodes, rows)
            mean = scales.weights @ means
            return np.array([mean, scales.expect(variances + np.square(means - mean))])

        every = Rule(np.arange(len(scales.weights)), scales.weights)
        return every.apply(moments, np.arange(len(self)))

    @cached_property
    def _rule(self) -> Rule:
        weights = self.posterior.scales.weights
        nodes = np.flatnonzero(weights > NEGLIGIBLE)
        return Rule(nodes, weights[nodes])

    def _mixture(self, rule: Rule, rows: np.ndarray, noise: bool = True) -> Mixture:
        means, variances = self.at_nodes(rule.nodes, rows)
        for each in (*self.unseen, self.noise) if noise else self.unseen:
            variances += each.at(rule.nodes, rows)
        means += self._offsets[rows]
        return Mixture(rule.weights, means, variances)

    def _one_per_row(self, y: ArrayLike) -> Array:
        y = align(y, [self.row_labels], "y", "the predicted rows")
        values, rows = np.asarray(y, dtype=float), len(self)
        if values.shape not in {(), (rows,), (rows, 1)}:
            raise ValueError(f"There are {rows} predictions, but y has shape {values.shape}.")
        return np.broadcast_to(values.ravel(), (rows,))
