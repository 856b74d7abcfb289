"""The sds and correlations of a group's effects, as a share of θ.

θ holds them in the user's coding. The coordinates are the log of each sd and the inverse tanh of
each partial correlation, with the slopes centred where the prior has them so. Under LKJ(η), the
partial correlations are independent Betas (Lewandowski, Kurowicka and Joe, 2009).
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from truepost.arrays import EPSILON, Array, lower_root
from truepost.model.shares import ArctanhBeta, Share, exponential
from truepost.posterior.scale import Scale

# The correlations among a group's effects are LKJ with this shape.
LKJ_SHAPE = 2.0


class Covariance(Share):
    """The covariance of q effects. Its value at K points is K lower-triangular roots.

    The effects fall into independent blocks of these `sizes`. Block by block, `names` lists the
    sds and then the correlations, some of which are `held`. A learned sd is Exponential with the
    mean in `units`. `to_user` takes centred effects to the user's coding.

    Each name has a cell (j, i) in a q × q table, which has the sds on its diagonal.
    """

    def __init__(
        self,
        sizes: list[int],
        names: list[str],
        held: Mapping[str, float],
        units: Array,
        to_user: Array,
    ) -> None:
        cells, ends = [], np.cumsum(sizes, dtype=int)
        for block in map(range, ends - sizes, ends):
            cells += [(j, j) for j in block] + list(combinations(block, 2))
        self._j, self._i = np.array(cells, dtype=int).reshape(-1, 2).T
        self._is_sd, self._block_sizes = self._j == self._i, np.repeat(sizes, sizes)
        self._to_user, self._learned = to_user, np.flatnonzero([name not in held for name in names])
        self._held = np.array([held.get(name, np.nan) for name in names])
        # An sd of 1 and a correlation of 0 stand in for the values that are learned.
        self._held[self._learned] = np.where(self._is_sd[self._learned], 1, 0)
        self._held_free = self._coordinates(self._held[None])[0]
        for k in self._learned:
            if self._is_sd[k]:
                self.scalars += (Scale(names[k], light_tailed=True),)
                self.laws += (exponential(float(units[self._j[k]])),)
            else:
                # The more effects of the block come later, the nearer to 0 the prior keeps it.
                later = np.repeat(ends, sizes)[self._j[k]] - self._j[k] - 2
                self.scalars += (Scale(names[k], -1.0, 1.0, light_tailed=True),)
                self.laws += (ArctanhBeta(shape=LKJ_SHAPE + later / 2),)

    def __call__(self, free: Array) -> Array:
        free = self._beside(self._held_free, free)
        # Each partial correlation takes its part of what is left of an effect's sd.
        left = np.exp(free[:, self._is_sd])
        root = np.zeros((*left.shape, left.shape[1]))
        for j, i, partial in zip(self._j, self._i, free.T, strict=True):
            if j < i:
                root[:, i, j] = left[:, i] * np.tanh(partial)
                left[:, i] /= np.cosh(partial)
        return root + left[..., None] * np.eye(left.shape[1])

    @property
    def is_separable(self) -> bool:
        return bool(self._is_sd[self._learned].all())

    def values(self, free: Array) -> Array:
        if self.is_separable:
            return np.exp(free)
        root = self._to_user @ self(free)
        sds = np.linalg.norm(root, axis=2)
        root /= sds[..., None]
        correlations = np.clip((root @ root.mT)[:, self._j, self._i], EPSILON - 1, 1 - EPSILON)
        return np.where(self._is_sd, sds[:, self._j], correlations)[:, self._learned]

    def free(self, theta: Array) -> Array:
        if self.is_separable:
            return np.log(theta)
        return self._coordinates(self._beside(self._held, theta))[:, self._learned]

    def log_jacobian(self, free: Array) -> Array:
        # Centring changes only the intercept's sd, and with it the Jacobian of a covariance.
        root = self(free)
        centred, user = (np.linalg.norm(each, axis=2) for each in (root, self._to_user @ root))
        total = np.log(centred / user) @ self._block_sizes
        for law, x in zip(self.laws, free.T, strict=True):
            total += x if law.is_sd else -2 * (law.shape - LKJ_SHAPE + 1) * np.log(np.cosh(x))
        return total

    def _beside(self, held: Array, learned: Array) -> Array:
        """Give a value for every name, from those that are held and those that are learned."""
        whole = np.repeat(held[None], len(learned), axis=0)
        whole[:, self._learned] = learned
        return whole

    def _coordinates(self, theta: Array) -> Array:
        """Give every name's coordinate from every name's value, or NaN for impossible values."""
        sds, size = theta[:, self._is_sd], len(self._to_user)
        omega = np.zeros((len(theta), size, size))
        omega[:, self._j, self._i] = np.where(self._is_sd, 1, np.nan_to_num(theta))
        values, vectors = np.linalg.eigh(omega, UPLO="U")
        is_possible = ((values > -100 * EPSILON) & (sds > 0)).all(axis=1, keepdims=True)
        root = sds[..., None] * vectors * np.sqrt(np.maximum(values, EPSILON**2))[:, None]
        root = lower_root(np.linalg.inv(self._to_user) @ root)
        # left[:, i, j] is the sd of effect i given the effects before j.
        left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=2))[..., ::-1]
        j, i = self._j[~self._is_sd], self._i[~self._is_sd]
        free = np.log(np.linalg.norm(root, axis=2))[:, self._i]
        free[:, ~self._is_sd] = np.arcsinh(root[:, i, j] / left[:, i, j + 1])
        return np.where(is_possible, free, np.nan)
