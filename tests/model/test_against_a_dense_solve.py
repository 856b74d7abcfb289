"""Any combination of parts, by any way through the solver, has the answers of one dense solve."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import truepost
from tests.model.cases import (
    GP_T,
    GP_U,
    LARGE,
    LENGTH_SCALE,
    RBF,
    Case,
    Term,
    at_random,
    correlated_at_random,
)
from tests.model.dense import Dense, scales_of
from truepost.analytic.row_by_row import RowByRow
from truepost.posterior import Posterior

AT_DRAWS = {f"seed {seed}": at_random(seed) for seed in range(20)} | LARGE
AT_DRAWS |= {f"series {seed}": correlated_at_random(seed) for seed in range(20, 32)}
# On a lattice of one scale, the integral and the dense solves at its nodes are quick.
HELD = {f"seed {seed}": at_random(seed).holding_the_groups() for seed in range(100, 140)}
INTEGRATED = {
    name: case
    for name, case in HELD.items()
    if len(scales_of(case)) < 2 and not {"noise", "se"} <= case.options.keys()
} | {"sampled": Case(groups=(Term("a", ("1", "x")),), options={"noise": "~ z", "weights": "w"})}
INTEGRATED["series"] = Case(series="b", options={"se": "error"})
# In sds for a mean, in the product of two sds for a covariance, and as it is for a log density.
TOLERANCE = 1e-8


@cache
def fitted_at_draws(case):
    """The fit on a trace with three values of θ, which spares the time of an integral."""
    rng, traces = np.random.default_rng(case.seed), []
    for response in case.responses:
        dense = Dense(case, response, case.table)
        theta = pd.DataFrame([dense.at_random(rng) for _ in range(3)] * 10)
        if theta.empty:
            return case.fit()
        gamma = theta.filter(like="noise_weights")
        trace = {name: theta[name].to_numpy() for name in theta if name not in gamma}
        trace |= {} if gamma.empty else {"noise_weights": gamma.to_numpy()}
        traces.append(trace | {"w": rng.normal(size=(len(theta), len(dense.names)))})
    joined = {name: np.stack([each[name] for each in traces], axis=-1) for name in traces[0]}
    return case.fit(trace={k: v[None] for k, v in (joined if traces[1:] else traces[0]).items()})


@dataclass(frozen=True, eq=False)
class Reference:
    """The dense solve at each of a posterior's nodes, and the mixture that those make."""

    dense: Dense
    posterior: Posterior

    @property
    def weights(self):
        return self.posterior.scales.weights

    @cached_property
    def nodes(self):
        """The values of θ, and x's Gaussian at each."""
        scales = self.posterior.scales
        distinct, which = np.unique(scales.nodes, axis=0, return_inverse=True)
        thetas = [dict(zip(scales.names, each, strict=True)) for each in distinct]
        solved = [(theta, self.dense.solve(theta)) for theta in thetas]
        return [solved[k] for k in which.ravel()]

    def at_nodes(self, rows, left_out=None):
        """The (nodes, rows) means, their variances and the noise of `given_the_residuals`."""
        each = []
        for theta, x in self.nodes:
            matrix, shift, noise = self.dense.given_the_residuals(theta, rows, left_out)
            each.append((matrix @ x.mean + shift, np.square(matrix @ x.root).sum(axis=1), noise))
        return np.transpose(each, (1, 0, 2))

    def moments(self, matrix):
        """The mixture's mean and covariance."""
        means, roots = (np.array([matrix @ x[i] for _, x in self.nodes]) for i in (0, 1))
        steps = means - self.weights @ means
        within = np.tensordot(self.weights, roots @ roots.mT, 1)
        return self.weights @ means, within + steps.T * self.weights @ steps

    def each(self, of, rows):
        return np.array([of(theta, rows) for theta, _ in self.nodes])

    def picking(self, labels):
        return np.eye(len(self.dense.labels))[[self.dense.labels.get_loc(k) for k in labels]]


def references(case, fit, table=None):
    table = case.table if table is None else table
    return [Reference(Dense(case, name, table), own) for name, own in fit.posteriors.items()]


def assert_moments(mean, covariance, right_mean, right_covariance):
    """The covariance that was found may be only a diagonal."""
    sd = np.sqrt(np.diag(right_covariance))
    sd = np.where(sd > 0, sd, 1)  # An effect whose sd is held at 0.
    gaps = covariance - (right_covariance if covariance.ndim > 1 else np.diag(right_covariance))
    assert_allclose((mean - right_mean) / sd, 0, atol=TOLERANCE)
    assert_allclose(gaps / sd / (sd[:, None] if covariance.ndim > 1 else sd), 0, atol=TOLERANCE)


def compare_at_random_scales(reference):
    dense, weights, rng = reference.dense, reference.posterior, np.random.default_rng(0)
    thetas = [dense.at_random(rng) for _ in range(2)]
    assert set(weights.scales.names) == thetas[0].keys()
    theta = np.array([[each[name] for name in weights.scales.names] for each in thetas])
    solved = [dense.solve(each) for each in thetas]
    for posterior in filter(None, (weights, weights.whole)):
        batch, picking = posterior.given(theta), reference.picking(posterior.labels)
        matrix = rng.normal(size=(5, len(picking)))
        projected, white = batch.project(matrix), rng.normal(size=(2, batch.normals))
        drawn = batch.colour(white)
        if batch.project_few:  # It is used only where the crossed effects outnumber the rows.
            in_u = rng.normal(size=(3, batch.size))
            assert_allclose(
                batch.project_few(in_u),
                replace(batch, coordinates=(), project_few=None).project(in_u),
                1e-7,
            )
        whitened = batch.whiten(drawn)
        for k, x in enumerate(solved):
            one, root = batch.take(np.array([k])).held(), picking @ x.root
            mean, covariance = picking @ x.mean, root @ root.T
            assert_moments(batch.means[k], batch.variances[k], mean, covariance)
            found = (each[k] for each in projected)
            assert_moments(*found, matrix @ mean, matrix @ covariance @ matrix.T)
            found = batch.root(*[np.eye(2)[k]] * 2)
            assert_moments(one.means[0], found @ found.T, mean, covariance)
            # Both are affine: one must make the covariance from I, and the other I from it.
            found = (one.colour(np.eye(one.normals)) - mean).T
            assert_moments(drawn[k] - found @ white[k], found @ found.T, mean, covariance)
            found = one.whiten(mean + root.T)
            assert found.shape[1] >= len(dense.names)
            assert_allclose(found.T @ found, np.eye(found.shape[1]), atol=TOLERANCE)
            assert_allclose(one.whiten(drawn[[k]])[0], whitened[k], atol=TOLERANCE)


def compare_the_density_of_the_scales(reference, set_aside):
    dense, conditional = reference.dense, reference.posterior.conditional
    chart, names = conditional.chart, reference.posterior.scales.names
    for theta in map(dense.at_random, np.random.default_rng(1).spawn(2)):
        free = chart.free(np.array([[theta[name] for name in names]]))
        assert_allclose(chart.values(free)[0], [theta[name] for name in names], atol=1e-12)
        steps = {1: 8, -1: -8, 2: -1, -2: 1}.items()
        slopes = sum(n * chart.values(free + 2e-4 * i * np.eye(len(names))) for i, n in steps)
        found = conditional.log_density(free)[0] - np.linalg.slogdet(slopes / 24e-4)[1]
        assert_allclose(found + set_aside, dense.log_density(theta), rtol=0, atol=TOLERANCE)


def compare_predictions(reference, fit):
    dense, new, weights = reference.dense, reference.dense.case.new, reference.weights
    found, design = fit.predict(new), dense.design(new)
    found = found[dense.response] if dense.case.responses[1:] else found
    if not dense.case.series:  # Only a plan takes the root, and it refuses correlated noise.
        root = found.epistemic_root()
        assert_moments(found.mean, root @ root.T, *reference.moments(design))
    means, variances, noise = reference.at_nodes(new)
    mean, unexpressed = weights @ means, reference.each(dense.unexpressed, design)
    epistemic = weights @ (variances + np.square(means - mean) + unexpressed)
    assert_moments(found.mean, found.epistemic_variance, mean, np.diag(epistemic))
    assert_allclose(found.unexpressed_variance, weights @ unexpressed, TOLERANCE, 1e-12)
    assert_allclose(found.aleatoric_variance, weights @ noise, TOLERANCE)
    is_new = ~dense.fitted.any(axis=0)
    is_unseen = design[:, is_new].any(axis=1)
    if by := dense.case.series:
        is_unseen |= ~new[by].isin(dense.case.table[by]).to_numpy()
    assert found.new_group.tolist() == is_unseen.tolist()

    given, y = stats.norm(means, np.sqrt(variances + unexpressed + noise)), mean + 1
    assert_allclose(found.log_density(y), np.log(weights @ given.pdf(y)), 0, TOLERANCE)
    assert_allclose(weights @ given.cdf(found.interval(0.8)[1]), 0.9, atol=1e-6)


def compare_effects(reference, fit):
    dense, case = reference.dense, reference.dense.case

    def own(table):
        return table[table["response"] == dense.response] if "response" in table else table

    for name in {term.grouping for term in case.groups}:
        found = own(fit.group_effects(name))
        pairs = zip(found["level"], found["term"], strict=True)
        right = reference.moments(reference.picking(f"b({name})[{k}, {e}]" for k, e in pairs))
        assert_moments(found["mean"].to_numpy(), found["sd"].to_numpy() ** 2, *right)

    name, values = ("t", [2.0, 7.0]) if GP_T in case.terms else ("x", [1.0, 4.0])
    found = own(fit.contrasts(name, at={name: values}))
    first, second = case.features.design(case.table.iloc[[0, 0]].assign(**{name: values}))
    step = np.pad(first - second, (0, len(dense.labels) - len(first)))
    mean, covariance = reference.moments(step[None])
    if name == "t":  # The curve's own difference, less what its columns express.
        whole = 2 - 2 * np.exp(-((np.ptp(values) / LENGTH_SCALE) ** 2) / 2)
        sizes = [dense.curves(theta)[0][1] for theta, _ in reference.nodes]
        covariance += reference.weights @ sizes * (whole - step @ step)
    assert_moments(found["mean"].to_numpy(), found["sd"].to_numpy() ** 2, mean, covariance)


def compare_leave_one_out(reference, fit):
    """At one row, for which the nodes' weights are neither smoothed nor found by a refit."""
    dense, found = reference.dense, fit.leave_one_out[reference.dense.response]
    i = np.abs(found.pit - 0.3 if found.pareto_k is None else found.pareto_k).argmin()
    means, variances, noise = reference.at_nodes(dense.table, left_out=i)[..., 0]
    # Divide the row's likelihood out of its mean's Gaussian.
    variance = 1 / (1 / variances - 1 / noise)
    mean = variance * (means / variances - dense.y[i] / noise)
    tilted = stats.norm.logpdf(dense.y[i], mean, np.sqrt(variance + noise))
    tilted = special.softmax(np.log(reference.weights) - tilted)
    variance += noise + reference.each(dense.unexpressed, dense.fitted[[i]])[:, 0]
    given = stats.norm(mean, np.sqrt(variance))
    assert_allclose(found.leverages[i], reference.weights @ (variances / noise), 1e-6)
    assert_allclose(found.log_densities[i], np.log(tilted @ given.pdf(dense.y[i])), 0, 1e-6)
    assert_allclose(found.pit[i], tilted @ given.cdf(dense.y[i]), 0, 1e-6)


def compare_the_evidence(reference):
    """p(y) = p(y, θ) / p(θ | y) at any θ."""
    dense, posterior, nodes = reference.dense, reference.posterior, reference.posterior.scales
    options, theta = dense.case.options, dict(zip(nodes.names, nodes.mode, strict=True))
    if "prior_precision" in options or "flat" in (options.get("priors") or {}).values():
        assert posterior.log_evidence is None
        return
    right = dense.log_density(theta) - sum(np.log(nodes.density(*each)) for each in theta.items())
    assert_allclose(posterior.log_evidence, right, rtol=0, atol=1e-5)


def compare(case, fit, folder):
    fit.save(folder)
    loaded = truepost.load(folder)
    for reference, solution in zip(references(case, fit), fit.solutions, strict=True):
        compare_at_random_scales(reference)
        compare_the_density_of_the_scales(reference, solution.conditional.set_aside)
        compare_leave_one_out(reference, fit)
        for each in (fit, loaded):
            compare_predictions(reference, each)
            compare_effects(reference, each)
    assert (loaded.log_evidence, loaded.warnings) == (fit.log_evidence, fit.warnings)
    return loaded


@pytest.mark.parametrize("name", AT_DRAWS)
def test_a_fit_at_given_draws_is_the_dense_one(name, tmp_path):
    compare(AT_DRAWS[name], fitted_at_draws(AT_DRAWS[name]), tmp_path)


@pytest.mark.parametrize("name", INTEGRATED)
def test_an_integrated_fit_and_its_update_are_the_dense_ones(name, tmp_path):
    case = INTEGRATED[name]
    loaded = compare(case, case.fit(), tmp_path)
    if name in ("sampled", "series"):  # Their noise has no summary to update.
        return
    more = case.new.assign(t=case.table["t"])
    updated = loaded.update(more)
    both = references(case, updated, pd.concat([case.table, more], ignore_index=True))
    for reference, solution in zip(both, updated.solutions, strict=True):
        compare_at_random_scales(reference)
        compare_the_density_of_the_scales(reference, solution.conditional.set_aside)
        compare_the_evidence(reference)


def test_the_cases_take_every_way_through_the_solver():
    def way(case):
        products = fitted_at_draws(case).solutions[0].conditional.products
        layout = products.layout
        sums = products.by_kind if isinstance(products, RowByRow) else products.between
        has_table = sums._table is not None
        return type(products).__name__, len(layout.chain), bool(layout.crossed), has_table

    # What leads, the stages after it, whether the tail has groups, and whether sums are pooled.
    assert {way(case) for case in AT_DRAWS.values()} >= {
        ("WeightsFirst", 0, False, True),
        ("WeightsFirst", 0, True, True),
        ("WeightsFirst", 0, True, False),
        ("LevelsFirst", 0, False, True),
        ("LevelsFirst", 0, True, True),
        ("LevelsFirst", 1, False, True),
        ("LevelsFirst", 2, False, True),
        ("LevelsFirst", 2, True, True),
        ("LevelsFirst", 0, False, False),
        ("LevelsFirst", 1, False, False),
        ("RowByRow", 0, False, True),
        ("RowByRow", 0, True, True),
        ("RowByRow", 1, False, True),
        ("RowByRow", 3, True, True),
        ("RowByRow", 0, False, False),
    }


def test_the_random_cases_have_every_part():
    cases = [case for name, case in AT_DRAWS.items() if name not in LARGE]
    options = {name for case in cases for name, value in case.options.items() if value is not None}
    assert options >= {"shrink", "prior_sd", "prior_precision", "prior_covariance", "priors"}
    assert options >= {"weights", "se", "noise", "noise_sd", "noise_corr"}
    correlated = [case for case in cases if case.series]
    assert {name for case in correlated for name in case.options} >= {"se", "noise", "weights"}
    assert {term for case in cases for term in case.terms} >= {"0", "k", GP_T, GP_U, RBF}
    assert {len(term.effects) for case in cases for term in case.groups} == {1, 2, 3}
    assert any(case.responses[1:] for case in cases)
    assert any({"se", "noise"} <= case.options.keys() for case in cases)


RIGHT = Case(
    ("1", "x", "z", GP_T),
    (Term("a", ("1", "x")),),
    {"priors": {"x": (0.4, 0.3)}, "weights": "w", "group_sds": {"corr(1,x|a)": 0.3}},
)


@pytest.mark.parametrize(
    "slip",
    [
        {"priors": {"x": (0.4, 0.301)}},
        {"weights": None},
        {"group_sds": {"corr(1,x|a)": 0.301}},
        {"noise_corr": 0.501},
    ],
)
def test_each_comparison_rejects_a_model_that_is_slightly_wrong(slip):
    case = replace(RIGHT, series="b").having(noise_corr=0.5) if "noise_corr" in slip else RIGHT
    fit = fitted_at_draws(case)
    (right,), (wrong,) = (references(each, fit) for each in (case, case.having(**slip)))
    for comparison in (
        compare_at_random_scales,
        partial(compare_the_density_of_the_scales, set_aside=0),
        partial(compare_predictions, fit=fit),
        partial(compare_effects, fit=fit),
        partial(compare_leave_one_out, fit=fit),
    ):
        comparison(right)
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            comparison(wrong)
