"""The distribution of a row's y, given the sum η of its terms and its offset.

Only Gaussian noise leaves the weights Gaussian given θ. Under any other family they join θ, and
`truepost.nonconjugate` integrates over them. A family's methods broadcast over all their arrays.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.features.links import IDENTITY, LOG, LOGIT, Link
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import ModelPart
from truepost.model.shares import Known, Learned, LogGamma, Share
from truepost.posterior.scale import Scale
from truepost.spec import FREEDOM, OBSERVED, SHAPE


class _Freedom(LogGamma):
    def start(self, log_sizes: Array) -> Array:
        """The smaller the scale, the more rows are outliers, and the heavier the tail must be."""
        return np.maximum(2 + log_sizes, -0.5)


# Student's ν is Gamma(2, rate 0.1) (Juárez and Steel, 2010). A negative binomial's shape k has
# 1/√k ~ Exponential(1). Where the rows may be Poisson's, k keeps that tail, and has no mean.
_NU, _K = _Freedom(centre=np.log(10), shape=2), LogGamma(width=-2, first=1.0)


class Given(NamedTuple):
    """What a row's distribution takes besides η.

    `square` is the square of the scale that the model's noise gives the row, `shape` is the value
    of the family's share of θ, and `trials` is the row's weight.
    """

    square: Array
    shape: Array
    trials: Array


class Family(ModelPart, frozen=True):
    """The base of every family. One that has a shape learns it, unless it is `held`."""

    held: float | None = None

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    is_conjugate: ClassVar[bool] = False
    has_shape: ClassVar[bool] = False
    # What to try if the rows vary more, or are more often 0, than the family allows.
    if_overdispersed: ClassVar[str] = ""

    @property
    def has_scale(self) -> bool:
        """Whether y is continuous, with the model's noise as its scale. Otherwise it is a count."""
        return self.link is IDENTITY

    def require_conjugate(self, what: str) -> None:
        if not self.is_conjugate:
            raise ValueError(f"{what} is only for Gaussian fits, and this one is {self.name}.")

    def meanings(self, response: str, event: object) -> list[str]:
        """Say what the coefficients mean, where they are not in the response's own units."""
        what = response if event is None else f"{response} = {event}"
        scale = f"the coefficients add to the log {self.link.exponential} of {what}"
        return [] if self.has_scale else [f"This is a {self.name} fit: {scale}."]

    def share(self) -> Share:
        return Known(self.held or np.inf)

    def log_density(self, y: Array, eta: Array, given: Given) -> Array:
        return self.log_kernel(y, eta, given) + self.log_constant(y, given)

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        """Give the part of the log density that depends on η."""
        raise NotImplementedError

    def log_constant(self, y: Array, given: Given) -> Array:
        """Give the rest of the log density."""
        raise NotImplementedError

    def slopes(self, y: Array, eta: Array, given: Given) -> tuple[Array, Array]:
        """Give the log density's slope in η, and a positive curvature for Newton's steps."""
        raise NotImplementedError

    def variance(self, eta: Array, given: Given) -> Array:
        raise NotImplementedError

    def latent_variance(self, noise: Array, shape: Array, weight: float) -> Array:
        """Give the variance of a row's noise on the scale of η, times the rows' mean `weight`.

        `noise` is the solution's `mean_noise`. For counts of mean μ that is 1/μ + 1/k, and the
        result is the log variance of a lognormal with the same coefficient of variation.
        """
        return np.log1p(noise) if self.link is LOG else noise

    def has_mean(self, shape: Array) -> np.ndarray:
        return np.ones(shape.shape, dtype=bool)

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        """Give the probability of y or less. For a count, y is a whole number from 0 up."""
        raise NotImplementedError

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        """Write the likelihood in PyMC."""
        raise NotImplementedError


class Normal(Family, frozen=True):
    """Gaussian noise about η. The algebra has its own formulas, so it asks little of this part."""

    name = "gaussian"
    is_conjugate = True

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        return -np.square(y - eta) / (2 * given.square)

    def log_constant(self, y: Array, given: Given) -> Array:
        return -np.log(2 * np.pi * given.square) / 2

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        return eta + np.sqrt(given.square) * rng.standard_normal(eta.shape)

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        pm.Normal(OBSERVED, mu=eta, sigma=scale, **observed)


class StudentT(Family, frozen=True):
    """Student's t about η, with ν degrees of freedom. The noise's σ is its scale, not its sd."""

    name = "t"
    has_shape = True

    def share(self) -> Share:
        return super().share() if self.held else Learned(Scale(FREEDOM, light_tailed=True), _NU)

    def meanings(self, response: str, event: object) -> list[str]:
        nu = f"{self.held:g}" if self.held else FREEDOM
        return [f"The noise is a t with {nu} degrees of freedom, and the noise sd is its scale."]

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        return -(given.shape + 1) / 2 * np.log1p(np.square(y - eta) / (given.shape * given.square))

    def log_constant(self, y: Array, given: Given) -> Array:
        return -special.betaln(given.shape / 2, 0.5) - np.log(given.shape * given.square) / 2

    def slopes(self, y: Array, eta: Array, given: Given) -> tuple[Array, Array]:
        # The true curvature is negative at an outlier. With this one, every step climbs.
        weight = (given.shape + 1) / (given.shape * given.square + np.square(y - eta))
        return weight * (y - eta), weight

    def variance(self, eta: Array, given: Given) -> Array:
        return given.square * given.shape / np.maximum(given.shape - 2, 0) + 0 * eta

    @np.errstate(divide="ignore")
    def latent_variance(self, noise: Array, shape: Array, weight: float) -> Array:
        return noise * shape / np.maximum(shape - 2, 0)

    def has_mean(self, shape: Array) -> np.ndarray:
        return shape > 1

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        return special.stdtr(given.shape, (y - eta) / np.sqrt(given.square))

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        return eta + np.sqrt(given.square) * rng.standard_t(given.shape, eta.shape)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        prior = f"ν = {self.held:.6g}" if self.held else "ν ~ Gamma(2, rate 0.1)"
        gloss = f"so that the noise below becomes a t, with ν ({FREEDOM}) degrees of freedom"
        return [EquationLine((f"each ε is multiplied by √(ν / χ²(ν)){AND}{prior}",), gloss)]

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        nu = self.held or pm.Gamma(FREEDOM, alpha=2, beta=0.1)
        pm.StudentT(OBSERVED, nu=nu, mu=eta, sigma=scale, **observed)


class Binomial(Family, frozen=True):
    """The successes in a row's trials, each of which has the log odds η."""

    name = "binomial"
    link = LOGIT
    if_overdispersed = "Add a term (1 | row), where the column row numbers the rows."

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        return y * eta - given.trials * _log_one_plus_exp(eta)

    def log_constant(self, y: Array, given: Given) -> Array:
        return -special.betaln(y + 1, given.trials - y + 1) - np.log(given.trials + 1)

    def slopes(self, y: Array, eta: Array, given: Given) -> tuple[Array, Array]:
        mean = given.trials * (chance := 1 / (1 + np.exp(-eta)))
        return y - mean, mean * (1 - chance)

    def variance(self, eta: Array, given: Given) -> Array:
        return given.trials * special.expit(eta) * special.expit(-eta)

    def latent_variance(self, noise: Array, shape: Array, weight: float) -> Array:
        return np.full(noise.shape, weight * np.pi**2 / 3)  # A success is η + logistic noise > 0.

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        below = special.betainc(given.trials - y, y + 1, special.expit(-eta))
        return np.where(y >= given.trials, 1, below)

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        return rng.binomial(given.trials.astype(int), special.expit(eta)).astype(float)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        return [EquationLine((f"y ~ Binomial(trials, p){AND}logit p = η",), "p is a probability")]

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        pm.Binomial(OBSERVED, n=trials.astype("int64"), logit_p=eta, **observed)


class Bernoulli(Binomial, frozen=True):
    """An event that has the log odds η: a binomial of one trial."""

    name = "bernoulli"

    def log_constant(self, y: Array, given: Given) -> Array:
        return np.zeros_like(y)

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        return np.where(y >= 1, 1, 1 / (1 + np.exp(eta)))

    def lines(self, context: EquationContext) -> list[EquationLine]:
        return [EquationLine((f"y ~ Bernoulli(p){AND}logit p = η",), "p is a probability")]

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        pm.Bernoulli(OBSERVED, logit_p=eta, **observed)


class Poisson(Family, frozen=True):
    """A count whose mean and variance are both exp(η)."""

    name = "poisson"
    link = LOG
    if_overdispersed = 'Try family="negativebinomial".'

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        return y * eta - np.exp(eta)

    def log_constant(self, y: Array, given: Given) -> Array:
        return -special.gammaln(y + 1)

    def slopes(self, y: Array, eta: Array, given: Given) -> tuple[Array, Array]:
        return y - (mean := np.exp(eta)), mean

    def variance(self, eta: Array, given: Given) -> Array:
        return np.exp(eta)

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        return special.pdtr(y, np.exp(eta))

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        return _counts(np.exp(eta), rng)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        return [EquationLine((f"y ~ Poisson(μ){AND}log μ = η",), "μ is the expected count")]

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        pm.Poisson(OBSERVED, mu=pm.math.exp(eta), **observed)


class NegativeBinomial(Family, frozen=True):
    """A count with the mean μ = exp(η) and the variance μ + μ² / shape."""

    name = "negativebinomial"
    link = LOG
    has_shape = True
    if_overdispersed = 'Look for a missing term, or fit I(y > 0) apart, by family="bernoulli".'

    def share(self) -> Share:
        return super().share() if self.held else Learned(Scale(SHAPE), _K)

    def log_kernel(self, y: Array, eta: Array, given: Given) -> Array:
        return y * eta - (y + given.shape) * np.log1p(np.exp(eta) / given.shape)

    def log_constant(self, y: Array, given: Given) -> Array:
        # Unlike a difference of log Γ, the beta function keeps its digits at a huge shape.
        ways = -special.betaln(y + 1, given.shape) - np.log(y + given.shape)
        return ways - y * np.log(given.shape)

    def slopes(self, y: Array, eta: Array, given: Given) -> tuple[Array, Array]:
        pull = (y + given.shape) * (chance := 1 / (1 + given.shape * np.exp(-eta)))
        return y - pull, pull * (1 - chance)

    def variance(self, eta: Array, given: Given) -> Array:
        return (mean := np.exp(eta)) * (1 + mean / given.shape)

    def cdf(self, y: Array, eta: Array, given: Given) -> Array:
        return 1 - special.betainc(y + 1, given.shape, 1 / (1 + given.shape * np.exp(-eta)))

    def draws(self, eta: Array, given: Given, rng: np.random.Generator) -> Array:
        return _counts(np.exp(eta) * rng.gamma(given.shape, 1 / given.shape, eta.shape), rng)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        prior = f"k = {self.held:.6g}" if self.held else "1 / √k ~ Exponential(1)"
        symbols = f"y ~ NegativeBinomial(μ, k){AND}log μ = η{AND}{prior}"
        return [EquationLine((symbols,), f"the variance is μ + μ² / k, where k is the {SHAPE}")]

    def plain(self, eta: Any, scale: Any, trials: Any, **observed: Any) -> None:
        import pymc as pm

        shape = self.held or pm.Deterministic(SHAPE, pm.Exponential("excess_sd", 1) ** -2)
        pm.NegativeBinomial(OBSERVED, mu=pm.math.exp(eta), alpha=shape, **observed)


def _log_one_plus_exp(eta: Array) -> Array:
    """This is logaddexp(0, η), which takes three times as long."""
    return np.maximum(eta, 0) + np.log(1 + np.exp(-np.abs(eta)))


def _counts(means: Array, rng: np.random.Generator) -> Array:
    """Draw Poisson counts. NumPy refuses a huge mean, beside which the noise is nothing."""
    is_huge = means > 1e18
    return np.where(is_huge, means, rng.poisson(np.where(is_huge, 0, means)))
