"""The θ of one output, which is the shares of all the model's parts, side by side."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg

from truepost.analytic.spectrum import Spectrum
from truepost.arrays import Array
from truepost.model import Model
from truepost.model.shares import Known, Share
from truepost.model.units import Units
from truepost.posterior import Variable


@dataclass(frozen=True, eq=False)
class Point:
    """K values of θ, as the algebra takes them.

    `sigma` is the unit in which the algebra measures, and not always the noise's size. Where a
    summary stands for the rows, it is the noise sd of a row of weight 1. Under varying or
    correlated noise it is 1, since each row has been divided by its own sd.

    `noise` is the value of the noise's own share. `sds` holds the (K, priors) sds of the weights'
    priors, and `roots` a (K, q, q) root of the covariance of each grouping's effects. `rho` is the
    correlation of the noise at one step in time, and `shape` is the value of the family's share.
    """

    sigma: Array
    noise: Any
    sds: Array
    roots: tuple[Array, ...]
    rho: Array
    shape: Array

    def __len__(self) -> int:
        return len(self.sigma)

    def __getitem__(self, at: Any) -> "Point":
        sigma, roots = self.sigma[at], tuple(root[at] for root in self.roots)
        return Point(sigma, self.noise[at], self.sds[at], roots, self.rho[at], self.shape[at])

    def relative_root(self, grouping: int) -> Array:
        """A grouping's root in units of `sigma`."""
        return self.roots[grouping] / self.sigma[:, None, None]


class Scales(Share):
    """All of θ: the `shares` of the noise, each prior on weights, each grouping, ρ and a shape.

    They are independent in the prior. The noise `has_one_sd` if θ scales all rows alike. If those
    are independent too, the model `has_summary`: a summary stands for its rows at every θ.
    """

    def __init__(self, model: Model, shares: tuple[Share, ...], has_one_sd: bool) -> None:
        self._model, self.shares = model, shares
        self.has_one_sd, self.has_summary = has_one_sd, has_one_sd and not model.correlation
        self.scalars = tuple(scalar for share in shares for scalar in share.scalars)
        self.laws = tuple(law for share in shares for law in share.laws)
        ends = pairwise([0, *accumulate(len(share.scalars) for share in shares)])
        self._places = [(share, slice(*own)) for share, own in zip(shares, ends, strict=True)]

    @classmethod
    def of(cls, model: Model, units: Units, spectrum: Spectrum, output: int) -> Self:
        priors = model.weight_priors
        seen = np.bincount(spectrum.owners, spectrum.singular_values > 0, len(priors))
        shares = (
            model.noise.share(units, output, spectrum.noise_unit),
            *(prior.sd(units, output, int(n)) for prior, n in zip(priors, seen, strict=True)),
            *(each.share(units, f, output) for f, each in enumerate(model.groupings)),
            model.correlation.share() if model.correlation else Known(0.0),
            model.family.share(),
        )
        return cls(model, shares, model.noise.scales_all_rows_alike(units))

    def __call__(self, free: Array) -> Point:
        noise, *others, rho, shape = (share(free[:, own]) for share, own in self._places)
        sigma = self._model.noise.sigma(noise) if self.has_summary else np.ones(len(free))
        count = len(self._model.weight_priors)
        return Point(sigma, noise, np.array(others[:count]).T, tuple(others[count:]), rho, shape)

    def values(self, free: Array) -> Array:
        return np.hstack([share.values(free[:, own]) for share, own in self._places])

    def free(self, theta: Array) -> Array:
        return np.hstack([share.free(theta[:, own]) for share, own in self._places])

    def log_jacobian(self, free: Array) -> Array:
        return np.sum([share.log_jacobian(free[:, own]) for share, own in self._places], axis=0)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for share in self.shares for variable in share.variables)

    @property
    def tilts(self) -> Array:
        return np.asarray(linalg.block_diag(*(share.tilts for share in self.shares)))

    @property
    def is_separable(self) -> bool:
        """Whether a lattice may be used: all the shares allow one, and its nodes are few enough.

        Without a summary the nodes must be saved, and a lattice in three scalars has too many.
        """
        has_room = self.has_summary or len(self.scalars) <= 2
        return has_room and all(share.is_separable for share in self.shares)

    def at(self, theta: Array) -> Point:
        """Give the `Point` at (K, S) values of θ as a user sees them, and not at coordinates."""
        with np.errstate(all="ignore"):
            return self(self.free(theta))

    @property
    def learns_noise(self) -> bool:
        return bool(self.shares[0].scalars)

    def with_sd(self, prior: int, sd: float) -> "Scales":
        """The same θ, with another value for the known sd of one of the priors on weights."""
        shares = *self.shares[: 1 + prior], Known(sd), *self.shares[2 + prior :]
        return Scales(self._model, shares, self.has_one_sd)

    def variances(self, free: Array) -> Array:
        """The variances that a new row adds, whose means a sample's few nodes should keep.

        They are those of the centred effects, so that an offset changes no prediction.
        """
        point = self(free)
        sd = self._model.noise.sigma(point.noise) if self.has_one_sd else point.sigma
        each = np.column_stack([sd**2, *(np.square(r).sum(axis=2) for r in point.roots)])
        return each[:, np.ptp(each, axis=0) > 1e-9 * each.max(axis=0)]

    @property
    def usual(self) -> Point:
        """The one point at which every sd is the unit of its prior."""
        return self(self.sized(*np.zeros((2, 1))))

    def sized(self, noise: Array, others: Array) -> Array:
        """The points where the noise and all other sds have these logs, in their priors' units."""
        count = len(self.shares[0].laws)
        each = [law.start(noise if j < count else others) for j, law in enumerate(self.laws)]
        return np.column_stack(each) if each else np.empty((len(noise), 0))
