"""One noise sd for all: a summary gives the weights given σ and τ, and a lattice does those."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from truepost.analytic.prior_rows import Narrowed
from truepost.analytic.solution import Solution, weight_variable
from truepost.analytic.spectrum import Spectrum, Units, decompose, unsettled
from truepost.analytic.summary import Summary
from truepost.arrays import EPSILON, Array, blocks
from truepost.integrate import Effort, integrate
from truepost.integrate.lattice import Lattice
from truepost.posterior import Posterior
from truepost.posterior.gaussians import SharedBasisGaussians
from truepost.posterior.linear import Product
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_SD, PRIOR_SD, FlatPrior, GaussianPrior, IsotropicPrior, Rows, Spec


class UndeterminedError(ValueError):
    """These rows do not determine a posterior, though more of them might."""


# Of ten. Squares end near 1e±308, and this leaves room for many rows and for heavy tails.
_LARGEST_POWER = 135
# A standard error over a prior's sd. Cross-products lose the digits of its square.
_TIGHTEST = 1e4


@dataclass(frozen=True, eq=False)
class ConstantNoise(Solution):
    """The `Conditional` of a summary. `scales` arguments are (K, S), the learned ones only."""

    spectrum: Spectrum

    @cached_property
    def posterior(self) -> Posterior:
        scales, log_evidence = self.integral
        undefined = not self.spec.has_evidence or self.noise_is_rounding
        return Posterior(
            variables=(weight_variable(self.spec),),
            conditional=self._conditional,
            scales=scales,
            log_evidence=None if undefined else log_evidence + self._log_constant,
        )

    @property
    def noise_is_rounding(self) -> bool:
        return self.spec.noise_sd is None and self.spectrum.fits_perfectly

    def noise_and_prior_sd(self, scales: Array) -> tuple[Array, Array]:
        """σ and τ, each (K,), whether learned or given."""
        learned = dict(zip(self.spec.learned_scales, scales.T, strict=True))
        return (
            learned.get(NOISE_SD, np.full(len(scales), self.spec.noise_sd or np.nan)),
            learned.get(PRIOR_SD, np.ones(len(scales))),
        )

    def given(self, scales: Array) -> SharedBasisGaussians | Narrowed:
        return self.spectrum.given(*self.noise_and_prior_sd(scales))

    def log_density(self, scales: Array) -> Array:
        """log p(y, scales), less `_log_constant`."""
        spectrum = self._varying
        noise_sd, prior_sd = self.noise_and_prior_sd(scales)
        parts = blocks(len(scales), len(spectrum.singular_values) * (1 + len(spectrum.prior_rows)))
        each = [spectrum.log_likelihood(noise_sd[part], prior_sd[part]) for part in parts]
        return np.concatenate(each) + self.log_prior(noise_sd, prior_sd)

    def log_prior(self, noise_sd: Array, prior_sd: Array) -> Array:
        """Of those that are learned: σ is Exponential, and τ half-Cauchy."""
        spectrum, total = self.spectrum, np.zeros(len(noise_sd))
        if NOISE_SD in self.spec.learned_scales:
            total -= np.log(spectrum.noise_unit) + noise_sd / spectrum.noise_unit
        if PRIOR_SD in self.spec.learned_scales:
            unit = spectrum.response_sd
            total -= np.log(np.pi / 2 * unit) + np.log1p((prior_sd / unit) ** 2)
        if self.spec.has_default_intercept and spectrum.intercept_unit:
            # A density of 1/sd(y) on the flat intercept makes the evidence a density of y.
            total -= np.log(spectrum.intercept_unit)
        return total

    def require_mild_priors(self) -> None:
        """For a model that starts from this one, and adds the prior rows as cross-products."""
        if not self.spectrum.has_shared_rows:
            return
        at, _, sds = self.spec.normal_priors
        without = self.spectrum.diagonal(*self.noise_and_prior_sd(self.starts[:1]))
        least = np.sqrt(without.project(np.eye(len(self.spec.features))[at])[1][0]) / _TIGHTEST
        for i in np.flatnonzero(sds < least):
            raise ValueError(
                f"The prior for {self.spec.features[at[i]]} is too tight to go with groups: give "
                f"an sd of {2 * least[i]:.1g} or more, or take its known part from the response."
            )

    def noise_variances(self, rows: Rows) -> Product:
        noise_sd, _ = self.noise_and_prior_sd(self.posterior.scales.nodes)
        return Product(noise_sd**2, 1 / rows.weights)

    @cached_property
    def _varying(self) -> Spectrum:
        """With σ given the residual adds a constant, which can be so large as to drown the rest."""
        return replace(self.spectrum, residual=0.0) if self.spec.noise_sd else self.spectrum

    @property
    def _log_constant(self) -> float:
        return -self.spectrum.residual / self.spec.noise_sd**2 / 2 if self.spec.noise_sd else 0.0

    @cached_property
    def integral(self) -> tuple[Lattice, float]:
        """The scales' posterior, and the log of the integral of `log_density`."""
        lattice, log_total = integrate(self._conditional)
        assert isinstance(lattice, Lattice)
        assert log_total is not None
        return lattice, log_total

    @cached_property
    def _conditional(self) -> Assembled:
        learned = [Scale(name, light_tailed=name == NOISE_SD) for name in self.spec.learned_scales]
        return Assembled.on_intervals(learned, self.log_density, self.starts, self.given)

    def _outlier_log_density(self, rows: Rows) -> Callable[[int, float], float] | None:
        # After a perfect fit, there is only rounding to integrate over.
        return None if self.noise_is_rounding else partial(self._log_evidence_ratio, rows)

    def _log_evidence_ratio(self, rows: Rows, i: int, y: float) -> float:
        """The evidence with the new row i over that without it, on a lattice of its own."""
        features, weight = rows.design[i], rows.weights[i]

        def normal(scales: Array) -> tuple[Array, Array]:
            mean, variance = self.given(scales).project(features[None])
            added = self.latent_variance(scales) * self.spec.unexpressed(features[None])
            sd = np.sqrt(variance[:, 0] + added + self.noise_and_prior_sd(scales)[0] ** 2 / weight)
            return (y - mean[:, 0]) / sd, sd

        def with_row(scales: Array) -> Array:
            z, sd = normal(scales)
            return self.log_density(scales) - z**2 / 2 - np.log(np.sqrt(2 * np.pi) * sd)

        scales, without_row = self.integral
        # Either scale may be the one that grows to explain it.
        growth = np.abs(normal(scales.mode[None])[0]) * np.eye(len(scales.axes))
        learned, starts = scales.scalars, scales.mode * (1 + growth)
        effort = Effort(1e-6, ample_cells=500_000, most_cells=2_000_000)
        _, log_total = integrate(Assembled.on_intervals(learned, with_row, starts), effort=effort)
        assert log_total is not None
        return log_total - without_row

    @cached_property
    def starts(self) -> Array:
        """Every local maximum along a path that passes close to all the modes of the scales.

        There can be several: the same wiggle may be noise (a large σ) or signal (a large τ).
        """
        spectrum, learned = self.spectrum, self.spec.learned_scales
        steps = np.exp(np.arange(-40, 40, 0.25))
        if not learned:
            return np.empty((1, 0))
        if learned == (NOISE_SD,):
            path = spectrum.noise_unit * steps[:, None]
        elif learned == (PRIOR_SD,):
            path = spectrum.response_sd * steps[:, None]
        else:  # For each ratio τ/σ, the most likely σ.
            ratio = steps * spectrum.response_sd / spectrum.noise_unit
            inflation = 1 + np.square(ratio[:, None] * spectrum.singular_values)
            left_over = spectrum.penalised * spectrum.projections**2 / inflation
            squares = spectrum.residual + left_over.sum(axis=1)
            if spectrum.has_shared_rows:  # Or the named priors hold, and σ grows to allow it.
                at_unit_noise = spectrum.diagonal(np.ones_like(ratio), ratio)
                more, _ = spectrum.prior_rows.misfit(at_unit_noise, noise=0)
                ratio, squares = np.append(ratio, ratio), np.append(squares, squares + more)
            noise_sd = np.sqrt(squares / spectrum.rows) if squares.any() else spectrum.noise_unit
            path = np.transpose(noise_sd * np.array([np.ones_like(ratio), ratio]))
        height = self.log_density(path) + np.log(path).sum(axis=1)
        around = np.pad(height, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((height >= around[:-2]) & (height > around[2:]))
        return path[peaks[np.argsort(-height[peaks])[:5]]]


def solve(summary: Summary, spec: Spec) -> tuple[ConstantNoise, ...]:
    """One solution for each output, or an error that says why the model has none."""
    units = Units.of(summary, spec)
    if spec.learned_scales:
        advice = "give " + " and ".join(
            f"the {name.replace('_', ' ')}" for name in spec.learned_scales
        )
        if summary.rows < 2:
            raise UndeterminedError(f"Scales cannot be learned from fewer than two rows: {advice}.")
        for response, sd in zip(spec.responses, units.response_sd, strict=True):
            if sd == 0:
                raise UndeterminedError(f"{response} is constant, so it sets no scale: {advice}.")
    if spec.has_default_prior and not summary.rows:
        raise UndeterminedError("The default prior takes its units from the rows: give a prior sd.")
    _require_squarable_weights(units, spec)
    if spec.named and (names := [spec.features[j] for j in unsettled(summary, spec)]):
        raise UndeterminedError(
            f"The rows cannot determine {', '.join(names[:10])} under a flat prior, since the "
            "columns are constant, collinear or too many: drop a term or give a mean and an sd."
        )
    spectra = decompose(summary, spec, units)
    if isinstance(spec.prior, FlatPrior) and not spec.named:
        _require_full_rank(spectra[0], spec)
    return tuple(ConstantNoise(spec, spectrum) for spectrum in spectra)


def resolution(solution: ConstantNoise) -> float:
    """The spacing of floats around the weights, in posterior sds. Draws need it to be small."""
    gaussian = solution.given(solution.posterior.scales.mode[None])
    sizes = np.abs(gaussian.means[0]) + np.linalg.norm(gaussian.basis.matrix * gaussian.sds, axis=1)
    spacing = EPSILON * np.abs(gaussian.basis.dual) @ sizes
    at, _, sds = solution.spec.normal_priors
    return float(np.append(spacing / gaussian.sds[0], EPSILON * sizes[at] / sds).max())


def _require_squarable_weights(units: Units, spec: Spec) -> None:
    """A weight's sd goes as the noise over its column, and its variance must fit in a float."""
    noises = [spec.noise_sd] if spec.noise_sd else units.noise[units.noise > 0]
    powers = np.log10(noises)[:, None] - np.log10(units.columns)
    if isinstance(spec.prior, IsotropicPrior | GaussianPrior):  # It bounds the variance above.
        powers = np.minimum(powers, 0)
    for output, j in np.argwhere(np.abs(powers) > _LARGEST_POWER):
        raise ValueError(
            f"The weight of {spec.features[j]} would have an sd near 1e{powers[output, j]:.0f}, "
            "which cannot be squared: rescale that column or the response."
        )


def _require_full_rank(spectrum: Spectrum, spec: Spec) -> None:
    size = len(spec.features)
    if spectrum.rank == size:
        return
    if spectrum.rows < size:
        cause = f"{spectrum.rows} rows cannot determine {size} weights"
    else:
        cause = describe_dependence(spectrum, spec)
    raise UndeterminedError(
        f"Least squares has no single answer, because {cause}: drop a term or use a proper prior."
    )


def describe_dependence(spectrum: Spectrum, spec: Spec) -> str:
    names = [spec.features[j] for j in spectrum.dependent_columns]
    if len(names) == 1:
        return f"the column {names[0]} is constant"
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return f"the columns {', '.join(names[:10])}{more} are constant or collinear"
