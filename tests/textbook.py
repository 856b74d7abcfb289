"""The slow, obvious formulas, with explicit inverses and N-by-N matrices, to test against."""

import numpy as np
import pandas as pd
from scipy import special, stats


def random_table(seed, rows, columns, noise=0.5):
    """A table with the response y and predictors x0, x1, ..., and the formula that uses them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) * rng.uniform(0.5, 2, columns) + rng.normal(size=columns)
    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(columns)])
    formula = "y ~ " + " + ".join(frame.columns)
    frame["y"] = 1 + x @ rng.normal(size=columns) + noise * rng.normal(size=rows)
    return frame, formula


def design_of(frame):
    return np.column_stack([np.ones(len(frame)), frame.filter(regex="^x")])


def posterior(design, y, prior_mean, prior_covariance, noise_covariance):
    """Bishop 3.50 and 3.51."""
    prior_precision = np.linalg.inv(prior_covariance)
    noise_precision = np.linalg.inv(noise_covariance)
    covariance = np.linalg.inv(prior_precision + design.T @ noise_precision @ design)
    return covariance @ (prior_precision @ prior_mean + design.T @ noise_precision @ y), covariance


def log_evidence(design, y, prior_mean, prior_covariance, noise_covariance):
    covariance = noise_covariance + design @ prior_covariance @ design.T
    return stats.multivariate_normal(design @ prior_mean, covariance).logpdf(y)


class DefaultModel:
    """The default priors with an intercept, by Gauss-Legendre over a wide box of log σ and log τ.

    `units` is the table whose means and sds scale the priors, if not the table itself.
    """

    def __init__(self, frame, units=None, nodes=220):
        units = frame if units is None else units
        x, y, unit = design_of(frame), frame["y"].to_numpy(), units["y"].std(ddof=0)
        points, weights = np.polynomial.legendre.leggauss(nodes)
        sigma, tau = np.meshgrid(unit * np.exp(4.5 * points - 0.5), unit * np.exp(14 * points - 6))
        self.sigma, self.tau = sigma.ravel(), tau.ravel()
        log_weight = np.log(np.outer(14 * weights, 4.5 * weights).ravel() * self.sigma * self.tau)

        penalty = design_of(units).var(axis=0) / self.tau[:, None] ** 2
        precision = x.T @ x / self.sigma[:, None, None] ** 2
        precision += penalty[:, :, None] * np.eye(x.shape[1])
        self.covariances = np.linalg.inv(precision)
        self.means = self.covariances @ (x.T @ y) / self.sigma[:, None] ** 2
        # p(y) = p(y | w) p(w) / p(w | y), at the mean.
        log_weight += (
            stats.norm.logpdf(y, self.means @ x.T, self.sigma[:, None]).sum(axis=1)
            + stats.norm.logpdf(self.means[:, 1:], 0, penalty[:, 1:] ** -0.5).sum(axis=1)
            - np.log(unit)
            - 0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1]
            + stats.expon.logpdf(self.sigma, scale=unit)
            + stats.halfcauchy.logpdf(self.tau, scale=unit)
        )
        self.log_evidence = special.logsumexp(log_weight)
        self.weights = np.exp(log_weight - self.log_evidence)
        self.mean = self.weights @ self.means
        self.covariance = np.tensordot(self.weights, self.covariances, 1) + np.cov(
            self.means.T, aweights=self.weights, ddof=0
        )

    def predictive(self, row):
        """Frozen normals, one for each of `weights`."""
        return stats.norm(self.means @ row, np.sqrt(self.sigma**2 + self.covariances @ row @ row))


def joint_log_density(fit, draws):
    """log p(y, θ) + log p(w | θ, y) at draws of a fit without groups, by its own algebra."""
    total = 0
    for k, solution in enumerate(fit.solutions):
        own = {name: v[..., k] if fit.solutions[1:] else v for name, v in draws.items()}
        theta, scales = solution.theta_of(own), solution.scales
        free = scales.free(theta)
        total += solution.conditional.log_density(free) - scales.log_jacobian(free)
        for i, w in enumerate(own["w"]):
            given = solution.posterior.given(theta[[i]])
            root = given.root(np.ones(1), np.ones(1))
            white = given.whiten(w[None])[0]
            total[i] += stats.norm.logpdf(white).sum() - np.linalg.slogdet(root)[1]
    return total
