"""The model written out in full from a table and the manual's priors, and solved by `conjugate`.

    x ~ N(m, LLᵀ), but for some flat weights        y ~ N(Ax, R)

It takes the columns of Φ from `features`, and shares nothing else with the engine. The effects of
the groups in the rows to predict are a part of x, so that a new group simply keeps its prior.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from tests.model.cases import Case, Term
from truepost import conjugate


class Solved(NamedTuple):
    """x's Gaussian at one θ, and log p(y | θ) with a density of 1 for each flat weight."""

    mean: np.ndarray
    root: np.ndarray
    log_likelihood: float | None


@dataclass(frozen=True, eq=False)
class Dense:
    """One response's model. θ is a dict, by the names that a summary has."""

    case: Case
    response: str
    table: pd.DataFrame

    def solve(self, theta, with_evidence=False):
        flat, mean, root = self._is_flat, self._prior_mean, self._prior_root(theta)
        a, left, sds = self._whitened(theta, self.fitted, self.y - self.fitted @ mean)
        # Given the others, the flat weights are at their least squares. So regress them out.
        turn, triangle = np.linalg.qr(a[:, flat])
        inverse, white = np.linalg.inv(triangle), a @ root
        problem = white - turn @ (turn.T @ white), left - turn @ (turn.T @ left)
        v = conjugate.posterior(*problem, prior_precision=1, noise_precision=1)
        own = np.eye(len(mean))[:, flat] @ inverse
        root = root - own @ turn.T @ white
        mean = mean + own @ turn.T @ left + root @ v.mean
        root, evidence = np.hstack([own, root @ np.linalg.cholesky(v.covariance)]), None
        if with_evidence:
            evidence = conjugate.log_evidence(*problem, prior_precision=1, noise_precision=1)
            evidence += np.linalg.slogdet(np.sqrt(2 * np.pi) * inverse)[1] - np.log(sds).sum()
        return Solved(mean, root, evidence)

    def log_density(self, theta):
        """log p(y, θ). The default intercept has a density of one over the spread of y."""
        total = self.solve(theta, with_evidence=True).log_likelihood + self.log_prior(theta)
        if self._is_default and "Intercept" in self.names and "Intercept" not in self._named:
            total -= np.log(self._sd_y if self._options.get("shrink") else self._spread)
        return total

    # A and R.

    @property
    def names(self):
        return self.case.features.names

    @cached_property
    def labels(self):
        """The names of all of x."""
        effects = (
            f"b({term.grouping})[{level}, {effect}]"
            for term in self.case.groups
            for level in self._levels(term)
            for effect in term.effects
        )
        return pd.Index([*(f"w[{name}]" for name in self.names), *effects])

    @cached_property
    def y(self):
        return self.table[self.response].to_numpy()

    @cached_property
    def fitted(self):
        return self.design(self.table)

    def design(self, rows):
        columns = [self.case.features.design(rows)]
        for term in self.case.groups:
            ids, own = _ids(rows, term), _columns(rows, term)
            is_in = ids[:, None] == self._levels(term)
            columns.append((is_in[..., None] * own[:, None]).reshape(len(rows), -1))
        return np.hstack(columns)

    def noise(self, theta, rows):
        """The noise variances of the table's rows, or of the new ones."""
        psi, weights = self._noise_inputs[rows is self.table]
        if "noise" in self._options:
            variances = np.exp(2 * psi @ [theta[name] for name in self._gammas])
            return variances + 1 / weights if "se" in self._options else variances / weights
        return (self._known_noise or theta["noise_sd"]) ** 2 / weights

    def noise_covariance(self, theta, rows):
        """The covariance of the noise at these rows with that at the table's."""
        by, table = self.case.series, self.table
        sizes = np.sqrt(np.outer(self.noise(theta, rows), self.noise(theta, table)))
        if by is None:
            return sizes * np.eye(len(rows), len(table)) * (rows is table)
        gaps = np.abs(np.subtract.outer(rows["day"].to_numpy(), table["day"].to_numpy()))
        rho = self._options.get("noise_corr") or theta["noise_corr"]
        return sizes * rho**gaps * np.equal.outer(rows[by].to_numpy(), table[by].to_numpy())

    def given_the_residuals(self, theta, rows, left_out=None):
        """Each row is N(matrix @ x + shift, noise), given x and the table's rows.

        New rows are given those only if they are later than their series' end. With `left_out`, it
        is that row of the table, given all the others.
        """
        own = slice(None) if left_out is None else [left_out]
        design = self.design(rows) if left_out is None else self.fitted[own]
        noise = self.noise(theta, rows)[own]
        if (by := self.case.series) is None:
            return design, 0, noise
        others = np.delete(np.arange(len(self.table)), [] if left_out is None else own)
        shared = self.noise_covariance(theta, rows)[own][:, others]
        if left_out is None:
            ends = rows[by].map(self.table.groupby(by)["day"].max())
            shared[~(rows["day"] > ends)] = 0
        among = self.noise_covariance(theta, self.table)[np.ix_(others, others)]
        gain = np.linalg.solve(among, shared.T).T
        left = noise - (gain * shared).sum(axis=1)
        return design - gain @ self.fitted[others], gain @ self.y[others], left

    def _whitened(self, theta, a, y):
        """The rows with independent noise of sd 1, and the diagonal of the root that they lost."""
        if self.case.series is None:
            sds = np.sqrt(self.noise(theta, self.table))
            return a / sds[:, None], y / sds, sds
        root = np.linalg.cholesky(self.noise_covariance(theta, self.table))
        return *(linalg.solve_triangular(root, each, lower=True) for each in (a, y)), np.diag(root)

    def curves(self, theta):
        """The columns and the prior variance of each gp term."""
        return [
            (list(own), (self._options.get("prior_sd") or theta[f"sd({term})"]) ** 2)
            for term, own in self.case.features.smooths.items()
            if term.startswith("gp")
        ]

    def unexpressed(self, theta, design):
        each = (size * (1 - np.square(design[:, own]).sum(1)) for own, size in self.curves(theta))
        return sum(each, np.zeros(len(design)))

    # The prior on θ.

    def at_random(self, rng):
        theta = {name: unit * np.exp(rng.normal(-1, 1)) for name, unit in self._units.items()}
        theta |= {name: rng.uniform(-0.45, 0.45) for name in self._correlations}
        theta |= {name: rng.normal(0, 0.3) for name in self._gammas}
        if self._learns_rho:
            theta["noise_corr"] = rng.uniform(0 if self.case.uneven else -0.95, 0.95)
        return theta

    def log_prior(self, theta):
        theta, total = dict(theta), 0.0
        for term in self._active:
            if learned := set(term.correlations) & set(self._correlations):
                root, size = self._covariance_root(term, theta), len(term.effects)
                if "1" in term.effects and self._held.keys().isdisjoint(term.sds):
                    root[0] = self._mean(_columns(self.table, term)) @ root  # At the mean row.
                    sd = np.linalg.norm(root[0])
                    # That keeps volumes of covariances, and sds and correlations divide those so.
                    total += size * np.log(theta[term.sds[0]] / sd)
                    theta[term.sds[0]] = sd
                assert len(learned) == len(term.correlations)
                total += _log_lkj(root / np.linalg.norm(root, axis=1)[:, None])
        for name, unit in self._units.items():
            is_exponential = name == "noise_sd" or "|" in name
            total += (stats.expon if is_exponential else stats.halfcauchy).logpdf(
                theta[name], 0, unit
            )
        total -= np.log(2) * (self._learns_rho and not self.case.uneven)
        return total + (self._log_prior_of_gamma(theta) if self._gammas else 0)

    def _log_prior_of_gamma(self, theta):
        psi, gamma = self._psi(self.table), np.array([theta[name] for name in self._gammas])
        unit = self._heterogeneities[None] if "se" in self._options else self._noise_unit
        typical = psi.mean().to_numpy() @ gamma
        total = stats.expon.logpdf(np.exp(typical), 0, unit) + typical
        if self._options["noise"] == "~ k":  # Any two levels differ with an sd of 1.5.
            return total + stats.multivariate_normal.logpdf(
                gamma[1:], cov=1.5**2 / 2 * (1 + np.eye(2))
            )
        return total + stats.norm.logpdf(gamma[1:], 0, 1.5 / np.ptp(psi.to_numpy()[:, 1:], 0)).sum()

    @cached_property
    def _units(self):
        """The unit of each learned sd's prior."""
        units = {}
        if not (self._known_noise or self._gammas):
            units["noise_sd"] = self._noise_unit
        if self._is_shrunk:
            units["prior_sd"] = self._sd_y
        ordinary = self._phi[:, self._ordinary], self._phi[:, : "Intercept" in self.names]
        root, design = np.sqrt(self._weights), np.hstack(ordinary)
        left = self.y - design @ np.linalg.lstsq(design * root[:, None], self.y * root)[0]
        for term in self._smooths:
            units[f"sd({term})"] = max(np.sqrt(self._mean(left**2)), self._usual_noise)
        for term in self._active:
            unit = self._heterogeneities[term.grouping] if "se" in self._options else self._sd_y
            for name, effect in zip(term.sds, term.effects, strict=True):
                if name not in self._held:
                    units[name] = unit / (1 if effect == "1" else self._sd(self.table[effect]))
        return units

    @cached_property
    def _correlations(self):
        return [name for t in self._active for name in t.correlations if name not in self._held]

    @property
    def _learns_rho(self):
        return bool(self.case.series) and "noise_corr" not in self._options

    @cached_property
    def _gammas(self):
        columns = self._psi(self.table) if "noise" in self._options else ()
        return [f"noise_weights[{name}]" for name in columns]

    # The prior on x.

    def _prior_root(self, theta):
        """L. A weight that has a prior by name leaves the others their marginal."""
        size, options = len(self.names), self._options
        covariance = np.zeros((size, size))
        if "prior_covariance" in options:
            covariance += options["prior_covariance"]
        elif "prior_sd" in options:
            covariance += options["prior_sd"] ** 2 * np.eye(size)
        elif self._is_default:
            own = theta["prior_sd"] ** 2 * self._shrinking if self._is_shrunk else self._weak
            covariance[np.ix_(self._ordinary, self._ordinary)] = own
        for term, own in self._smooths.items():
            scale = 1 if term.startswith("gp") else self._squares[own].mean()
            covariance[own, own] = theta[f"sd({term})"] ** 2 / scale
        for name, prior in self._named.items():
            j = self.names.index(name)
            covariance[j] = covariance[:, j] = 0
            covariance[j, j] = 0 if prior == "flat" else prior[1] ** 2
        proper = ~self._is_flat[:size]
        root = np.zeros((size, size))
        root[np.ix_(proper, proper)] = np.linalg.cholesky(covariance[np.ix_(proper, proper)])
        effects = (
            np.kron(np.eye(len(self._levels(term))), self._covariance_root(term, theta))
            for term in self.case.groups
        )
        return linalg.block_diag(root, *effects)

    def _covariance_root(self, term, theta):
        known, omega = self._held | theta, np.eye(len(term.effects))
        omega[np.triu_indices(len(omega), 1)] = [known.get(name, 0) for name in term.correlations]
        return np.array([[known[sd]] for sd in term.sds]) * np.linalg.cholesky(omega, upper=True).T

    @cached_property
    def _prior_mean(self):
        mean = np.zeros(len(self.labels))
        mean[: len(self.names)] = self._options.get("prior_mean", 0)
        for name, prior in self._named.items():
            mean[self.names.index(name)] = 0 if prior == "flat" else prior[0]
        return mean

    @cached_property
    def _is_flat(self):
        flat = np.zeros(len(self.labels), dtype=bool)
        flat[: len(self.names)] = "prior_precision" in self._options
        flat[0] |= self._is_default and "Intercept" in self.names
        flat[[j for own in self._smooths.values() for j in own]] = False
        for name, prior in self._named.items():
            flat[self.names.index(name)] = prior == "flat"
        return flat

    @cached_property
    def _weak(self):
        """Zellner's covariance, (10u)² N (XᵀX)⁻¹."""
        level = 0 if "Intercept" in self.names else np.sqrt(self._mean(self.y**2))
        u, x = max(self._spread, level, *self._heterogeneities.values()), self._centred
        x = x[:, self._ordinary]
        return (10 * u) ** 2 * np.linalg.inv(x.T * self._weights @ x / self._weights.sum())

    @cached_property
    def _shrinking(self):
        """The covariance at τ = 1. A category's orthonormal contrasts share one scale."""
        covariance = np.diag(1 / self._squares)
        if own := [j for j, name in enumerate(self.names) if name.startswith("k[")]:
            contrasts = linalg.helmert(3).T
            columns = pd.get_dummies(self.table["k"]).to_numpy() @ contrasts
            steps = contrasts[1:] - contrasts[0]
            covariance[np.ix_(own, own)] = steps @ steps.T / np.mean(self._sd(columns) ** 2)
        return covariance[np.ix_(self._ordinary, self._ordinary)]

    @cached_property
    def _smooths(self):
        """The columns of each term that has an sd of its own."""
        is_flat, each = "prior_precision" in self._options, self.case.features.smooths.items()
        return {k: list(v) for k, v in each if self._is_default or (is_flat and k[:2] == "gp")}

    @cached_property
    def _ordinary(self):
        curved = {j for own in self._smooths.values() for j in own}
        return [j for j, name in enumerate(self.names) if name != "Intercept" and j not in curved]

    @cached_property
    def _active(self):
        """The group terms, less the effects whose sds are held at 0."""
        return [
            Term(
                t.grouping,
                tuple(e for e, sd in zip(t.effects, t.sds, strict=True) if self._held.get(sd) != 0),
            )
            for t in self.case.groups
        ]

    # What the priors read from the table.

    @cached_property
    def _heterogeneities(self):
        """Under standard errors, the unit of the sds of each grouping and, at None, the noise."""
        if "se" not in self._options:
            return {}
        ids = {term.grouping: _ids(self.table, term) for term in self.case.groups}
        ids |= {None: np.arange(len(self.y))} if self._gammas else {}
        return {name: _heterogeneity(self.y, self._weights, own) for name, own in ids.items()}

    @cached_property
    def _phi(self):
        return self.fitted[:, : len(self.names)]

    @cached_property
    def _centred(self):
        return self._phi - self._mean(self._phi) * ("Intercept" in self.names)

    @cached_property
    def _squares(self):
        return np.where(np.ptp(self._phi, axis=0) > 0, self._mean(self._centred**2), 1)

    @cached_property
    def _sd_y(self):
        return self._sd(self.y)

    @property
    def _noise_unit(self):
        return self._sd_y * np.sqrt(self._weights.mean())

    @property
    def _usual_noise(self):
        return self._known_noise / np.sqrt(self._weights.mean())

    @property
    def _spread(self):
        return max(self._sd_y, self._usual_noise)

    @property
    def _weights(self):
        return self._noise_inputs[True][1]

    @cached_property
    def _noise_inputs(self):
        """Ψ and the weights, of the new rows and then of the table's."""

        def weights(rows):
            if "se" in self._options:
                return rows[self._options["se"]].to_numpy() ** -2
            return rows.assign(one=1.0)[self._options.get("weights", "one")].to_numpy()

        return [(self._psi(rows).to_numpy(), weights(rows)) for rows in (self.case.new, self.table)]

    def _psi(self, rows):
        term, psi = self._options.get("noise", "~ 1")[2:], rows[[]].assign(Intercept=1.0)
        if term == "k":
            return psi.assign(**{f"k[T.{level}]": 1.0 * (rows["k"] == level) for level in "BC"})
        return psi if term == "1" else psi.join(rows[term])

    def _levels(self, term):
        return self._all_levels[term.grouping]

    @cached_property
    def _all_levels(self):
        both = pd.concat([self.table, self.case.new])
        return {term.grouping: np.unique(_ids(both, term)) for term in self.case.groups}

    def _mean(self, values):
        return np.average(values, axis=0, weights=self._weights)

    def _sd(self, values):
        return np.sqrt(self._mean((values - self._mean(values)) ** 2))

    # The options.

    @cached_property
    def _options(self):
        return {name: value for name, value in self.case.options.items() if value is not None}

    @property
    def _named(self):
        return self._options.get("priors", {})

    @property
    def _held(self):
        return self._options.get("group_sds", {})

    @property
    def _known_noise(self):
        return 1.0 if "se" in self._options else self._options.get("noise_sd", 0.0)

    @cached_property
    def _is_shrunk(self):
        return "shrink" in self._options and any(
            self.names[j] not in self._named for j in self._ordinary
        )

    @property
    def _is_default(self):
        return self._options.keys().isdisjoint({"prior_sd", "prior_precision", "prior_covariance"})


def scales_of(case):
    """The names in a case's θ."""
    return list(Dense(case, "y", case.table).at_random(np.random.default_rng(0)))


def _ids(rows, term):
    each = zip(*(rows[name] for name in term.grouping.split(":")), strict=True)
    return np.array([":".join(map(str, ids)) for ids in each])


def _columns(rows, term):
    return rows.assign(**{"1": 1.0})[list(term.effects)].to_numpy()


def _log_lkj(root):
    """The log density of LKJ(2), with the constant of Lewandowski, Kurowicka and Joe (2009)."""
    k = np.arange(1, len(root))
    volume = k * ((2 + k) * np.log(2) + special.betaln((k + 3) / 2, (k + 3) / 2))
    return 2 * np.linalg.slogdet(root)[1] - volume.sum()


def _heterogeneity(y, weights, ids):
    """docs/mathematics.md's unit, for studies of which none is so vague as to be left out."""
    level = np.unique(ids, return_inverse=True)[1]
    errors = 1 / np.bincount(level, weights)
    means, typical = errors * np.bincount(level, weights * y), np.sort(errors)[len(errors) // 2]
    floor = max(typical, *((means - np.average(y, weights=weights)) ** 2 - 9 * errors))
    between = np.cov(means, aweights=np.maximum(errors, floor) ** -2)
    return np.sqrt(typical + between + np.average((y - means[level]) ** 2, weights=weights))
