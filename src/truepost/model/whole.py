"""A model: its parts, and the columns that they are about."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from truepost.arrays import Array
from truepost.model.correlation import Autoregression
from truepost.model.default import Intercept, Ordinary
from truepost.model.family import Bernoulli, Binomial, NegativeBinomial, Normal, Poisson, StudentT
from truepost.model.given import AnyGaussian, ByName, Flat, Isotropic
from truepost.model.group_effects import GroupEffects
from truepost.model.noise import ConstantNoise, NoNoise
from truepost.model.noise_formula import NoiseFormula
from truepost.model.parts import ModelPart, WeightPrior
from truepost.model.smooth import Smooth
from truepost.model.units import Columns, LinkUnits, Units
from truepost.spec import Rows
from truepost.summaries.summary import Summary

# Every kind of part. A new kind is listed here, so that a saved fit can hold it.
type GivenPrior = Flat | Isotropic | AnyGaussian | ByName
type AnyPrior = GivenPrior | Intercept | Ordinary | Smooth | GroupEffects
type AnyNoise = ConstantNoise | NoiseFormula | NoNoise
type AnyFamily = Normal | Bernoulli | Binomial | Poisson | NegativeBinomial | StudentT

GAUSSIAN = Normal()


@dataclass(frozen=True, eq=False)
class Model:
    """The regression y = Φw + Zb + ε. Each column of Φ, and each grouping, has one of the `priors`.

    ε has the size that the `noise` gives it, and is independent unless there is a `correlation`.
    Under another `family`, Φw + Zb sets the mean of y through a link. θ holds the noise's share,
    each prior's in order, the correlation's and then the family's. Several responses each have
    their own x and θ, and are independent.
    """

    features: Columns
    priors: tuple[AnyPrior, ...]
    noise: AnyNoise
    noise_features: Columns | None = None
    correlation: Autoregression | None = None
    family: AnyFamily = GAUSSIAN

    def __post_init__(self) -> None:
        columns = sorted(j for prior in self.weight_priors for j in prior.columns)
        if columns != list(range(len(self.features.names))):
            raise ValueError("its priors do not cover its columns, once each.")

    @property
    def parts(self) -> tuple[ModelPart, ...]:
        """The parts in the order in which the report's equation has them, which is not θ's."""
        correlation = [self.correlation] if self.correlation else []
        return self.family, self.noise, *correlation, *self.priors

    @cached_property
    def weight_priors(self) -> tuple[WeightPrior, ...]:
        return tuple(prior for prior in self.priors if isinstance(prior, WeightPrior))

    @cached_property
    def groupings(self) -> tuple[GroupEffects, ...]:
        return tuple(prior for prior in self.priors if isinstance(prior, GroupEffects))

    @cached_property
    def owners(self) -> np.ndarray:
        """For each column, the position of its prior among the `weight_priors`."""
        found = {j: k for k, prior in enumerate(self.weight_priors) for j in prior.columns}
        return np.array([found[j] for j in range(len(found))], dtype=np.intp)

    @cached_property
    def is_flat(self) -> np.ndarray:
        """Whether each column's weight has a flat prior."""
        return np.array([prior.is_flat for prior in self.weight_priors], dtype=bool)[self.owners]

    @cached_property
    def is_latent(self) -> np.ndarray:
        """Whether each column belongs to a gp term."""
        return np.isin(np.arange(len(self.owners)), [j for k in self.features.kernels for j in k])

    @property
    def has_flat_intercept(self) -> bool:
        return self.features.has_intercept and bool(self.is_flat[0])

    @property
    def has_evidence(self) -> bool:
        """Whether the prior is proper, but for a default intercept."""
        return all(prior.has_evidence for prior in self.weight_priors)

    def units(self, summary: Summary, rows: Rows | None = None) -> Units:
        """Gather what the default priors read from these data."""
        kind, noise = Units if self.family.has_scale else LinkUnits, self.noise
        return kind(summary, self.features, noise.least_sd, noise.se, self.noise_features, rows)

    def settled(self, units: Units) -> Self:
        """The model, once the data have made the choices that its parts leave to them."""
        return replace(self, priors=tuple(prior.settled(units) for prior in self.priors))

    def unexpressed(self, design: Array) -> Array:
        """The (rows, gp terms) shares of the prior variance that the terms' columns leave out.

        The whole is 1 for each term, of which its columns account for |φ|².
        """
        each = [np.square(design[:, k.start : k.stop]).sum(axis=1) for k in self.features.kernels]
        return np.maximum(1 - np.array(each).reshape(len(each), len(design)).T, 0)
