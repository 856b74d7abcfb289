"""Averages, differences and slopes of a gp term's curve, whose prior covariance is τ²k(x, z).

With d = (x − z)/ℓ, r = |d|, k = f(r), S = −f′/r and T = −S′/r, and for directions u and v in
units of ℓ (Rasmussen and Williams, 2006, 9.4),

    ∂ᵤk = −S d·u,    ∂ᵤ∂ᵥk = S u·v − T (d·u)(d·v).
"""

import numpy as np
from scipy import linalg

from truepost.arrays import Array, blocks
from truepost.features.gp.basis import KernelBasis
from truepost.features.gp.nystrom import cholesky_factor
from truepost.features.gp.stationary import Kernel


def feature_slopes(basis: KernelBasis, x: Array, directions: Array) -> Array:
    """The derivative of φ = L⁻¹k(centres, x) at each row of x, in that row's direction."""
    kernel, centres = _kernel(basis), np.array(basis.centres)
    slopes = np.empty((len(x), len(centres)))
    for part in blocks(len(x), centres.size):
        d = ((x[part] - basis.origins)[:, None] - centres) / kernel.length_scales
        u = directions[part] / kernel.length_scales
        slopes[part] = -_curvatures(basis, d)[0] * np.einsum("ijk,ik->ij", d, u)
    factor = cholesky_factor(kernel, centres)
    return linalg.solve_triangular(factor, slopes.T, lower=True, check_finite=False).T


def prior_covariance(basis: KernelBasis, x: Array, directions: Array | None) -> Array:
    """Over τ², among the curve's values at the rows of x or, with `directions`, its slopes."""
    kernel = _kernel(basis)
    if directions is None:
        return kernel(x - basis.origins, x - basis.origins)
    d, u = (x[:, None] - x) / kernel.length_scales, directions / kernel.length_scales
    s, t = _curvatures(basis, d)
    return s * (u @ u.T) - t * np.einsum("ijk,ik->ij", d, u) * np.einsum("ijk,jk->ij", d, u)


def _kernel(basis: KernelBasis) -> Kernel:
    return Kernel(basis.kernel, np.array(basis.length_scales))


def _curvatures(basis: KernelBasis, d: Array) -> tuple[Array, Array]:
    """S and T."""
    r = np.linalg.norm(d, axis=-1)
    match basis.kernel:
        case "gaussian":
            return np.exp(-(r**2) / 2), np.exp(-(r**2) / 2)
        case "matern52":
            s = np.sqrt(5) * r
            return 5 / 3 * (1 + s) * np.exp(-s), 25 / 3 * np.exp(-s)
        case "matern32":  # T grows as 1/r, but what it multiplies shrinks as r².
            s = np.sqrt(3) * r
            return 3 * np.exp(-s), 9 * np.exp(-s) / np.maximum(s, 1e-100)
    raise ValueError(
        f"Under the {basis.kernel} kernel, a gp term's curve is too rough to have a slope: ask for "
        "the contrast of two values, given in `at`, or fit with kernel='matern32'."
    )
