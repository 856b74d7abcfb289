"""Normal priors by name, as k more observed rows whose noise scales with neither σ nor τ.

The prior wⱼ ~ N(m, s²) is a flat prior times the observation m/s = wⱼ/s + N(0, 1). No basis makes
the data, τ's prior and these rows diagonal at once. So the Gaussian N(c, S²) without them, which is
diagonal, is conditioned on the rows b = Au + N(0, I) at each σ and τ. With G = AS,

    b ~ N(Ac, I + GGᵀ),   and given b, u has the covariance S(I + GᵀG)⁻¹S

That narrows only the k directions of G's rows, and costs O(Mk²).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from truepost.arrays import Array, blocks
from truepost.posterior.gaussians import Basis, SharedBasisGaussians
from truepost.spec import Spec

# A variance that is narrowed to less than this share has too few digits left as a difference.
_CANCELLED = 1e-4


@dataclass(frozen=True, eq=False)
class PriorRows:
    """The prior's factor exp(`log_constant` − ½‖targets − matrix·u‖²), as a density of u.

    Each of the first `alone` rows gives N(0, 1) to one coordinate that nothing else determines.
    The diagonal Gaussian already has those.
    """

    matrix: Array
    targets: Array
    alone: int = 0
    log_constant: float = 0.0

    @classmethod
    def of(cls, spec: Spec, basis: Basis, flat: np.ndarray, seen: np.ndarray) -> tuple[Self, Basis]:
        """The rows, and the basis that they are in. The masks are of the basis's coordinates."""
        at, means, sds = spec.normal_priors
        if not len(at):
            return cls(basis.matrix[:0], means), basis
        rows, targets = basis.matrix[at] / sds[:, None], (means - basis.origin[at]) / sds
        # The data cannot see a change in the unseen coordinates, so let them be the first rows.
        unseen, change = flat & ~seen, np.eye(len(flat))
        turn, alone = np.linalg.qr(rows[:, unseen], mode="complete")[0].T, int(unseen.sum())
        rows, targets = turn @ rows, turn @ targets
        rows[:, unseen] = np.triu(rows[:, unseen])
        change[unseen] = rows[:alone]
        matrix = np.linalg.solve(change.T, basis.matrix.T).T if alone else basis.matrix
        basis = Basis(
            basis.origin + matrix[:, unseen] @ targets[:alone], matrix, change @ basis.dual
        )
        rows[:alone], targets[:alone] = np.eye(len(flat))[unseen], 0
        jacobian = np.linalg.slogdet(matrix[~spec.is_shrunk][:, flat])[1]
        constant = jacobian - np.log(np.sqrt(2 * np.pi) * sds).sum()
        return cls(rows, targets, alone, float(constant)), basis

    def __len__(self) -> int:
        return len(self.targets)

    def misfit(self, before: SharedBasisGaussians, noise: float = 1.0) -> tuple[Array, Array]:
        """The targets' squared distance from Ac, and ½ log|GGᵀ + noise² I|, each (K,)."""
        g, miss = self._against(before)
        own = np.broadcast_to(noise * np.eye(miss.shape[1]), (*miss.shape, miss.shape[1]))
        root = np.linalg.qr(np.concatenate([g.mT, own], axis=1), mode="r")
        for i in range(miss.shape[1]):  # By substitution, so that an overflow stays at its node.
            miss[:, i] /= root[:, i, i]
            miss[:, i + 1 :] -= miss[:, i, None] * root[:, i, i + 1 :]
        return np.square(miss).sum(axis=1), np.log(np.abs(np.diagonal(root, 0, 1, 2))).sum(axis=1)

    def log_likelihood(self, before: SharedBasisGaussians) -> Array:
        """The log of the factor's mean under each Gaussian, with flat `alone` coordinates."""
        squares, log_det = self.misfit(before)
        return self.log_constant + self.alone * np.log(2 * np.pi) / 2 - squares / 2 - log_det

    def condition(self, before: SharedBasisGaussians) -> "Narrowed":
        g, miss = self._against(before)
        left, values, directions = np.linalg.svd(g, full_matrices=False)
        kept = 1 / np.hypot(1, values)
        steps = np.einsum("kij,ki->kj", left, miss) * (values * kept) * kept
        centres = before.centres + before.sds * np.einsum("kj,kjm->km", steps, directions)
        return Narrowed(before.basis, centres, before.sds, directions, kept)

    def _against(self, before: SharedBasisGaussians) -> tuple[Array, Array]:
        rows, targets = self.matrix[self.alone :], self.targets[self.alone :]
        return rows * before.sds[:, None], targets - before.centres @ rows.T


@dataclass(frozen=True, eq=False)
class Narrowed:
    """Gaussians with u = centres + sds · z, where z is standard but along a few `directions`.

    Those are (K, k, M) and orthonormal, and z's sds along them are `kept`, (K, k).
    """

    basis: Basis
    centres: Array
    sds: Array
    directions: Array
    kept: Array

    @property
    def means(self) -> Array:
        return self.basis.values(self.centres)

    @property
    def variances(self) -> Array:
        return self.project(np.eye(self.normals))[1]

    @property
    def normals(self) -> int:
        return self.sds.shape[1]

    def project(self, matrix: Array) -> tuple[Array, Array]:
        means, wide = SharedBasisGaussians(self.basis, self.centres, self.sds).project(matrix)
        loadings, variances = (matrix @ self.basis.matrix).T, wide.copy()
        for removed in np.moveaxis(self._removed, 1, 0):
            variances -= np.square(removed @ loadings)
        nodes, rows = np.nonzero(variances < _CANCELLED * wide)
        for part in blocks(len(nodes), self.directions[0].size):
            k, i = nodes[part], rows[part]
            narrowed = _stretched(self.sds[k] * loadings.T[i], self.directions[k], self.kept[k])
            variances[k, i] = np.square(narrowed).sum(axis=1)
        return means, variances

    def whiten(self, values: Array) -> Array:
        z = (self.basis.coordinates(values) - self.centres) / self.sds
        return _stretched(z, self.directions, 1 / self.kept)

    def colour(self, white: Array) -> Array:
        z = _stretched(white, self.directions, self.kept)
        return self.basis.values(self.centres + self.sds * z)

    def root(self, weights: Array, centre_weights: Array) -> Array:
        share = np.sqrt(weights)[:, None]
        between = share * (self.centres - centre_weights @ self.centres)
        removed = np.concatenate(share[..., None] * self._removed)
        total = np.diag(weights @ self.sds**2) + between.T @ between
        unit = np.sqrt(np.where(np.diag(total) > 0, np.diag(total), 1))
        values, vectors = np.linalg.eigh((total - removed.T @ removed) / unit / unit[:, None])
        return self.basis.matrix @ (unit[:, None] * vectors * np.sqrt(np.maximum(values, 0)))

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        between = (self.centres - centre_weights @ self.centres) @ self.basis.matrix.T
        return weights @ (self.variances + between**2)

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        for part in blocks(len(chosen), self.basis.matrix.size):
            k = chosen[part]
            wide = self.basis.matrix * self.sds[k, None]
            roots = _stretched(wide, self.directions[k, None], self.kept[k, None])
            yield self.basis.values(self.centres[k]), roots

    @cached_property
    def _removed(self) -> Array:
        """(K, k, M): u's covariance is diag(sds²) less the outer products of these."""
        return np.sqrt(1 - self.kept**2)[..., None] * self.directions * self.sds[:, None]


def _stretched(vectors: Array, directions: Array, factors: Array) -> Array:
    along = np.einsum("...im,...m->...i", directions, vectors)
    return vectors + np.einsum("...i,...im->...m", (factors - 1) * along, directions)
