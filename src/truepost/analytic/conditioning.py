"""The general rule behind every Gaussian posterior (Bishop 2.113 to 2.117).

From x ~ N(m, S) and y | x ~ N(Ax + b, V), x | y is Gaussian with precision S⁻¹ + AᵀV⁻¹A. Whitening
the noise makes this a regression with a Gaussian prior and unit noise, which is how it is solved.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from truepost.analytic.gaussian import solve
from truepost.labels import align, align_covariance, labels_along, labels_of, leading_labels
from truepost.model import Model
from truepost.model.choices import choose_priors
from truepost.model.noise import ConstantNoise
from truepost.model.units import BareColumns
from truepost.posterior import Posterior
from truepost.spec import Rows
from truepost.summaries.summary import Summary


def condition(
    prior_mean: ArrayLike,
    prior_covariance: ArrayLike,
    matrix: ArrayLike,
    noise_covariance: ArrayLike,
    observed: ArrayLike,
    offset: ArrayLike = 0.0,
) -> Posterior:
    """Give the posterior of x ~ N(m, S), once y ~ N(Ax + b, V) has been observed.

    Labelled input is put in the order of the matrix or, if that has no labels, of m and of y.

    Args:
        prior_mean: m, of shape (M,).
        prior_covariance: S, of shape (M, M).
        matrix: A, of shape (N, M).
        noise_covariance: V, of shape (N, N).
        observed: y, of shape (N,).
        offset: b, which is one number or N of them.

    >>> x = condition([0], [[1]], [[1]], [[1]], [2])
    >>> x.mean.round(3), x.covariance.round(3)
    (array([1.]), array([[0.5]]))
    """
    of_prior = [labels_along(prior_mean), *labels_of(prior_covariance)]
    of_data = [labels_along(observed), labels_along(offset), *labels_of(noise_covariance)]
    of_x = leading_labels([labels_along(matrix, 1), *of_prior])
    of_y = leading_labels([labels_along(matrix, 0), *of_data])
    others = "the other arguments"
    prior_mean = align(prior_mean, [of_x], "prior_mean", others)
    prior_covariance = align_covariance(prior_covariance, of_x, "prior_covariance", others)
    matrix = align(matrix, [of_y, of_x], "the matrix", others)
    noise_covariance = align_covariance(noise_covariance, of_y, "noise_covariance", others)
    observed = align(observed, [of_y], "observed", others)
    offset = align(offset, [of_y], "the offset", others)

    a, v = np.asarray(matrix, dtype=float), np.asarray(noise_covariance, dtype=float)
    y = np.asarray(observed, dtype=float) - np.asarray(offset, dtype=float)
    if a.ndim != 2 or y.shape != a.shape[:1] or v.shape != y.shape * 2:
        raise ValueError(
            "The matrix, noise_covariance and observed must have shapes (N, M), (N, N) and (N,), "
            f"not {a.shape}, {v.shape} and {y.shape}."
        )
    try:
        root = np.linalg.cholesky(v)
    except np.linalg.LinAlgError:
        raise ValueError("The noise_covariance must be positive definite.") from None
    white = linalg.solve_triangular(root, np.column_stack([a, y]), lower=True)
    summary = Summary.of(Rows(white[:, :-1], white[:, -1:], np.ones(len(y))))
    # Whitening has the Jacobian |V|^(-1/2), just as row weights do.
    summary = replace(summary, log_weight_sum=-2 * float(np.log(np.diag(root)).sum()))
    columns = BareColumns(tuple(map(str, range(a.shape[1]))), ("y",), has_intercept=False)
    priors = choose_priors(columns, mean=prior_mean, covariance=prior_covariance)
    return solve(Model(columns, priors, ConstantNoise(sd=1.0)), summary)[0].posterior
