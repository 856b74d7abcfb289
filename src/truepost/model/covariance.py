"""The sds and correlations of a group's effects, as a share of θ.

θ holds them in the user's coding. The coordinates are the log of each sd and the inverse tanh of
each partial correlation, with the slopes centred where the prior has them so. Under LKJ(η), the
partial correlations are independent Betas (Lewandowski, Kurowicka and Joe, 2009).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from truepost.arrays import EPSILON, Array
from truepost.model.shares import Joined, Share
from truepost.posterior.scale import Scale
from truepost.summaries.factorise import lower_root

# The correlations among a group's effects are LKJ with this shape.
LKJ_SHAPE = 2.0


@dataclass(frozen=True, eq=False)
class Covariance(Share):
    """The covariance of q correlated effects. Its value at K points is K lower-triangular roots.

    `sds` and `correlations` name those that are learned. `held_sds` is NaN where an sd is learned,
    and `held_root` is the Cholesky factor of correlations that are held. A learned sd is
    Exponential with the mean in `units`. `to_user` takes centred effects to the user's coding.
    """

    sds: tuple[str, ...]
    correlations: tuple[str, ...]
    units: Array
    held_sds: Array
    held_root: Array | None
    to_user: Array

    def __call__(self, free: Array) -> Array:
        left = self.held_sds + np.zeros((len(free), 1))
        left[:, self._learned] = np.exp(free[:, : len(self.sds)])
        if self.held_root is not None:
            return left[..., None] * self.held_root
        root = np.zeros((*left.shape, left.shape[1]))
        for j, i, partial in zip(*self._pairs, free[:, len(self.sds) :].T, strict=True):
            root[:, i, j] = left[:, i] * np.tanh(partial)
            left[:, i] /= np.cosh(partial)
        return root + left[..., None] * np.eye(left.shape[1])

    @property
    def scalars(self) -> tuple[Scale, ...]:
        sds = (Scale(name, light_tailed=True) for name in self.sds)
        return (*sds, *(Scale(name, -1.0, 1.0, light_tailed=True) for name in self.correlations))

    @property
    def is_separable(self) -> bool:
        return not self.correlations

    def values(self, free: Array) -> Array:
        root = self.to_user @ self(free)
        sds = np.linalg.norm(root, axis=2)
        root /= sds[..., None]
        correlations = np.clip((root @ root.mT)[:, *self._pairs], EPSILON - 1, 1 - EPSILON)
        return np.hstack([sds[:, self._learned], correlations])

    def free(self, theta: Array) -> Array:
        if not self.correlations:
            return np.log(theta)
        sds = np.tile(self.held_sds, (len(theta), 1))
        sds[:, self._learned] = theta[:, : len(self.sds)]
        omega = np.tile(np.eye(sds.shape[1]), (len(theta), 1, 1))
        omega[:, *self._pairs] = omega[:, *self._pairs[::-1]] = theta[:, len(self.sds) :]
        values, vectors = np.linalg.eigh(np.nan_to_num(omega))
        possible = (values[:, 0] > -100 * EPSILON) & (sds > 0).all(axis=1)
        root = sds[..., None] * vectors * np.sqrt(np.maximum(values, EPSILON**2))[:, None]
        root = lower_root(np.linalg.inv(self.to_user) @ root)
        left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=2))[..., ::-1]
        j, i = self._pairs
        partials = np.arcsinh(root[:, i, j] / left[:, i, j + 1])
        free = np.hstack([np.log(left[:, self._learned, 0]), partials])
        return np.where(possible[:, None], free, np.nan)

    def log_prior(self, free: Array) -> Array:
        log_sizes = free[:, : len(self.sds)] - np.log(self.units)
        total = (log_sizes - np.exp(log_sizes)).sum(axis=1)
        if not self.correlations:
            return total
        return total + self._log_left(free) @ self._betas - special.betaln(0.5, self._betas).sum()

    def log_jacobian(self, free: Array) -> Array:
        # Centring changes only the intercept's sd, and with it the Jacobian of a covariance.
        root = self(free)
        centred, user = (np.linalg.norm(r[:, 0], axis=1) for r in (root, self.to_user @ root))
        total = free[:, : len(self.sds)].sum(axis=1) - root.shape[1] * np.log(user / centred)
        return total + self._log_left(free) @ (self._betas - LKJ_SHAPE + 1)

    def start(self, log_sizes: Array) -> Array:
        sds = log_sizes[:, None] + np.log(self.units)
        return np.pad(sds, ((0, 0), (0, len(self.correlations))))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        sds = self.units * rng.standard_exponential((count, len(self.sds)))
        partials = 2 * rng.beta(self._betas, self._betas, (count, len(self._betas))) - 1
        return np.hstack([np.log(sds), np.arctanh(partials)])

    def _log_left(self, free: Array) -> Array:
        """Give log(1 − r²) for each partial correlation r."""
        return -2 * np.log(np.cosh(free[:, len(self.sds) :]))

    @cached_property
    def _learned(self) -> np.ndarray:
        return np.isnan(self.held_sds)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.held_sds) if self.correlations else 0, 1)

    @cached_property
    def _betas(self) -> Array:
        return LKJ_SHAPE + (len(self.held_sds) - 2 - self._pairs[0]) / 2


class Covariances(Joined):
    """Independent sets of correlated effects. Its value is their block-diagonal (K, q, q) root."""

    def __call__(self, free: Array) -> Array:
        roots = super().__call__(free)
        if len(roots) == 1:
            return roots[0]
        size, start = sum(root.shape[1] for root in roots), 0
        whole = np.zeros((len(free), size, size))
        for root in roots:
            own = slice(start, start := start + root.shape[1])
            whole[:, own, own] = root
        return whole
