"""The closed form: given γ and τ, the weights are exactly Gaussian.

Noise that varies acts as row weights 1/σᵢ². In the coordinates u that the constant-noise solution
found, the prior is N(0, τ²) or flat and the columns X are orthogonal, so the precision

    Λ = Xᵀ diag(σᵢ⁻²) X + diag(penalised / τ²),    with mean Λ⁻¹ Xᵀ diag(σᵢ⁻²) y,

is only as ill-conditioned as the noise is uneven, however bad Φ is.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.analytic.solution import Solution
from truepost.arrays import Array, blocks
from truepost.posterior import Posterior, Variable
from truepost.posterior.gaussians import Basis
from truepost.posterior.scales import Scale
from truepost.spec import PRIOR_SD, WEIGHTS, Spec
from truepost.varying.problem import NOISE_WEIGHTS, Problem
from truepost.varying.scales import SampledScales


@dataclass(frozen=True, eq=False)
class Components:
    """K Gaussians over w. In the basis, one has mean `centres[k]` and covariance RRᵀ.

    R is `roots[k]`, which is upper triangular.
    """

    basis: Basis
    centres: Array
    roots: Array

    def __getitem__(self, chosen: np.ndarray) -> "Components":
        return Components(self.basis, self.centres[chosen], self.roots[chosen])

    @property
    def means(self) -> Array:
        return self.basis.values(self.centres)

    def project(self, matrix: Array) -> tuple[Array, Array]:
        loadings = matrix @ self.basis.matrix
        parts = (loadings @ self.roots[some] for some in blocks(len(self.roots), loadings.size))
        variances = np.concatenate([np.einsum("kpm,kpm->kp", part, part) for part in parts])
        return matrix @ self.basis.origin + self.centres @ loadings.T, variances

    def whiten(self, values: Array) -> Array:
        offsets = self.basis.coordinates(values) - self.centres
        return np.linalg.solve(self.roots, offsets[..., None])[..., 0]

    def colour(self, white: Array) -> Array:
        return self.basis.values(self.centres + (self.roots @ white[..., None])[..., 0])

    def root(self, weights: Array, centre_weights: Array) -> Array:
        between = (self.centres - centre_weights @ self.centres)[..., None]
        columns = np.concatenate([self.roots, between], axis=2) * np.sqrt(weights)[:, None, None]
        return self.basis.matrix @ np.linalg.qr(np.concatenate(columns.mT), mode="r").T

    def spread(self, weights: Array, centre_weights: Array) -> Array:
        return np.square(self.root(weights, centre_weights)).sum(axis=1)

    def pieces(self, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        for part in blocks(len(chosen), self.basis.matrix.size):
            some = self[chosen[part]]
            yield some.means, self.basis.matrix @ some.roots


@dataclass(frozen=True, eq=False)
class Conditional:
    """`constant` is the solution for the same rows under constant noise."""

    problem: Problem
    constant: Solution

    @cached_property
    def rotated(self) -> tuple[Array, Array]:
        """X and y, with the row weights taken in."""
        rows, basis = self.problem.rows, self.constant.spectrum.basis
        root_weights = np.sqrt(rows.weights)
        x = root_weights[:, None] * (rows.design @ basis.matrix)
        # What the rows cannot see holds only rounding, which a large τ would magnify.
        x[:, self.constant.spectrum.singular_values == 0] = 0
        return x, root_weights * (rows.response[:, 0] - rows.design @ basis.origin)

    def __call__(self, scales: Array) -> Components:
        """The weights' posterior at each row of `scales`, which holds γ and then any learned τ."""
        (x, y), psi, spectrum = self.rotated, self.problem.noise_design, self.constant.spectrum
        size = x.shape[1]
        centres, roots = np.empty((len(scales), size)), np.empty((len(scales), size, size))
        for k, scale in enumerate(scales):
            sigma, tau = np.exp(psi @ scale[: psi.shape[1]]), prior_sds(scale, psi.shape[1])
            weighted = x / sigma[:, None]
            precision = weighted.T @ weighted + np.diag(spectrum.penalised / tau**2)
            roots[k] = np.linalg.inv(np.linalg.cholesky(precision).T)
            centres[k] = roots[k] @ (y / sigma @ weighted @ roots[k])
        return Components(spectrum.basis, centres, roots)


def scale_variables(spec: Spec, noise_names: tuple[str, ...]) -> list[Variable]:
    """γ, and τ if it is learned, as a trace names them."""
    tau = [Variable(PRIOR_SD)] if PRIOR_SD in spec.learned_scales else []
    return [Variable(NOISE_WEIGHTS, (noise_names,)), *tau]


def prior_sds(scales: Array, noise_size: int) -> Array:
    """τ from (..., S) scales. A given prior has none among them, and τ = 1."""
    return scales[..., noise_size:].prod(axis=-1)


def mixed_posterior(
    spec: Spec,
    noise_names: tuple[str, ...],
    scales: Array,
    components: Components,
    conditional: Callable[[Array], Components] | None,
    probes: Mapping[str, Array],
) -> Posterior:
    """The mixture of `components`, one for each draw in `scales`.

    Conditioning on any other scales takes the rows, by way of `conditional`.
    """
    position = {scale.tobytes(): k for k, scale in enumerate(scales)}

    def given(wanted: Array) -> Components:
        found = [position.get(scale.tobytes()) for scale in wanted]
        if None not in found:
            return components[np.array(found)]
        if conditional is None:
            raise ValueError(
                "A loaded fit has no rows, which the check of varying noise needs: fit again."
            )
        return conditional(wanted)

    gamma, *tau = scale_variables(spec, noise_names)
    named = [Scale(label, lower=-np.inf) for label in gamma.labels] + [Scale(PRIOR_SD)] * len(tau)
    return Posterior(
        variables=(Variable(WEIGHTS, (spec.features,)),),
        scales=SampledScales.of(tuple(named), scales),
        given=given,
        log_evidence=None,
        probes=probes,
        scalars=(gamma, *tau),
    )
