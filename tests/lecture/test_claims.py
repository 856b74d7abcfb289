"""The lecture's claims 1 to 12, each against a route that shares no algebra with the package."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import truepost
from models import coin_toss
from truepost.studies import GAP, LINE, SINE, SINUSOID

ALPHA, BETA = LINE.prior_precision, LINE.noise_sd**-2
RBF = "y ~ 0 + rbf(x, 9, lower_bound=0, upper_bound=1)"
POLYNOMIAL = "y ~ poly(x, 10, raw=True)"


def powers(x, degree=1):
    return np.vander(np.asarray(x, float), degree + 1, increasing=True)


def bumps(x):
    return np.exp(-((np.asarray(x)[:, None] - np.arange(9) / 8) ** 2) / (2 / 81))


def epistemic(fit, x):
    return fit.predict({"x": np.atleast_1d(x).astype(float)}).epistemic_variance


def assert_is_product(posterior, log_product):
    """Its log density is log prior + log likelihood up to a constant, near and far."""
    w = np.random.default_rng(0).normal(size=(30, len(posterior.mean)))
    gaussian = stats.multivariate_normal(posterior.mean, posterior.covariance)
    assert np.ptp(gaussian.logpdf(w) - [log_product(point) for point in w]) < 1e-8


def line_log_product(x, y):
    def at(w):
        prior = stats.norm.logpdf(w, 0, ALPHA**-0.5).sum()
        return prior + stats.norm.logpdf(y, powers(x) @ w, BETA**-0.5).sum()

    return at


def test_claim_01_maximum_likelihood_is_least_squares_with_variance_rss_over_n():
    data = LINE.draw()
    phi, y = powers(data["x"]), data["y"]
    least = LINE.fit("y ~ x", data).maximum_likelihood()
    weights, (rss,), *_ = np.linalg.lstsq(phi, y)
    climbed = optimize.minimize(
        lambda p: -stats.norm.logpdf(y, phi @ p[:2], np.exp(p[2] / 2)).sum(), np.zeros(3)
    ).x
    found = [*least.weights, least.noise_variance]
    assert_allclose(found, [*weights, rss / len(y)])
    assert_allclose(found, [*climbed[:2], np.exp(climbed[2])], rtol=1e-5)


@pytest.mark.parametrize("heads", [1, 3, 20])
def test_claim_02_only_a_prior_leaves_room_for_a_tail_after_only_heads(heads):
    def likelihood(p):
        return stats.bernoulli.pmf(1, p) ** heads

    def integral(function):
        return integrate.quad(lambda p: function(p) * likelihood(p) * p * (1 - p) ** 2, 0, 1)[0]

    grid = np.linspace(0, 1, 101)
    assert grid[likelihood(grid).argmax()] == 1
    tail = 1 - coin_toss.closed_form(heads, 0, a=2, b=3)["p"].mean()
    assert tail == pytest.approx(integral(lambda p: 1 - p) / integral(lambda p: 1))
    assert tail > 0.1


def test_claim_03_a_gaussian_prior_is_conjugate_to_a_gaussian_likelihood():
    data = LINE.draw()
    assert_is_product(LINE.fit("y ~ x", data).posterior, line_log_product(data["x"], data["y"]))


def test_claim_03_it_is_conjugate_for_each_of_several_outputs():
    data = LINE.draw().assign(z=lambda table: np.cos(3 * table["x"]))
    for name, posterior in LINE.fit("y + z ~ x", data).posteriors.items():
        assert_is_product(posterior, line_log_product(data["x"], data[name]))


def test_claim_03_the_general_rule_adds_precisions():
    rng = np.random.default_rng(0)
    m, a, b, y = (rng.normal(size=shape) for shape in (3, (4, 3), 4, 4))
    s, v = (stats.wishart(size + 3, np.eye(size)).rvs(random_state=rng) for size in (3, 4))
    posterior = truepost.condition(m, s, a, v, y, b)
    inverse, normal = np.linalg.inv, stats.multivariate_normal
    assert_allclose(inverse(posterior.covariance), inverse(s) + a.T @ inverse(v) @ a)
    assert_is_product(posterior, lambda x: normal.logpdf(x, m, s) + normal.logpdf(y, a @ x + b, v))


def test_claim_04_the_mean_tends_to_maximum_likelihood_in_step_with_alpha():
    data = LINE.draw()
    least = np.linalg.lstsq(powers(data["x"]), data["y"])[0]
    fits = [truepost.fit("y ~ x", data, prior_precision=10.0**-k, noise_sd=0.2) for k in (2, 4, 6)]
    distances = np.array([np.linalg.norm(fit.posterior.mean - least) for fit in fits])
    assert_allclose(distances[1:] / distances[:-1], 0.01, rtol=1e-3)


def test_claim_04_with_no_rows_the_posterior_is_the_prior():
    posterior = LINE.fit("y ~ x", LINE.draw(rows=0)).posterior
    assert_allclose(posterior.mean, 0)
    assert_allclose(posterior.covariance, np.eye(2) / ALPHA)


def test_claim_05_updating_row_by_row_equals_one_batch():
    data = LINE.draw(rows=20)
    updated = LINE.fit("y ~ x", data.iloc[:0])
    chained, batch = updated.posterior, LINE.fit("y ~ x", data).posterior
    for i in range(len(data)):
        updated = updated.update(data.iloc[[i]])
        # The lecture's own route: each posterior is the next prior.
        prior = {"prior_mean": chained.mean, "prior_covariance": chained.covariance}
        chained = truepost.fit("y ~ x", data.iloc[[i]], noise_precision=BETA, **prior).posterior
    for posterior in (updated.posterior, chained):
        assert_allclose(posterior.mean, batch.mean)
        assert_allclose(posterior.covariance, batch.covariance)


def test_claim_06_map_is_ridge_regression_with_lambda_alpha_over_beta():
    data = SINUSOID.draw()
    ridge = SINUSOID.prior_precision * SINUSOID.noise_sd**2
    # Ridge is least squares with a row more for each weight.
    design = np.vstack([powers(data["x"], 10), np.sqrt(ridge) * np.eye(11)])
    weights = np.linalg.lstsq(design, np.append(data["y"], np.zeros(11)))[0]
    assert_allclose(SINUSOID.fit(POLYNOMIAL, data).posterior.map, weights)


def test_claim_07_predictive_variance_is_noise_plus_the_variance_of_the_mean():
    data, x = LINE.draw(), np.array([-5.0, 1.0, 4.0])
    phi, new = powers(data["x"]), powers(x)
    covariance = np.linalg.inv(ALPHA * np.eye(2) + BETA * phi.T @ phi)
    prediction = LINE.fit("y ~ x", data).predict({"x": x})
    assert_allclose(prediction.aleatoric_variance, 1 / BETA)
    assert_allclose(prediction.epistemic_variance, np.diag(new @ covariance @ new.T))
    assert_allclose(prediction.variance, 1 / BETA + np.diag(new @ covariance @ new.T))


def test_claim_07_nuts_draws_of_new_rows_have_that_variance():
    fit, x = LINE.fit("y ~ x", LINE.draw()), np.array([-5.0, 1.0, 4.0])
    prediction = fit.predict({"x": x})
    means = fit.sample(seed=0, draws=2000)["posterior"]["w"].to_numpy() @ powers(x).T
    draws = {"y": np.random.default_rng(0).normal(means, LINE.noise_sd)}

    def against(variance):
        exact = {"y": stats.norm(prediction.mean, np.sqrt(variance))}
        return truepost.check(draws, exact, false_alarm_rate=1e-5).status

    assert against(prediction.variance) == "agrees"
    assert against(prediction.aleatoric_variance) == "disagrees"
    assert against(prediction.epistemic_variance) == "disagrees"


@pytest.mark.parametrize("formula", ["y ~ x", POLYNOMIAL, RBF])
def test_claim_08_a_new_row_never_raises_the_predictive_variance(formula):
    data, x = SINUSOID.draw(rows=20), {"x": SINUSOID.grid(31)}
    fits = [SINUSOID.fit(formula, data.iloc[:n]) for n in range(21)]
    variances = np.array([fit.predict(x).variance for fit in fits])
    assert (variances[1:] <= variances[:-1] * (1 + 1e-10)).all()
    assert variances[-1].sum() < variances[0].sum()


def test_claim_08_epistemic_variance_falls_as_one_over_n_and_aleatoric_stays():
    for rows in (1_000, 100_000):
        prediction = LINE.fit("y ~ x", LINE.draw(rows=rows)).predict({"x": [1.0]})
        # At the centre of the data it is σ²/N, times 1 + χ²/N for the error in that centre.
        assert prediction.epistemic_variance * rows * BETA == pytest.approx(1, abs=20 / rows)
        assert prediction.aleatoric_variance == pytest.approx(1 / BETA)


@pytest.mark.parametrize("problem", [LINE, GAP], ids=["line", "gap"])
def test_claim_09_a_lines_epistemic_variance_grows_away_from_the_shrunk_mean_of_x(problem):
    data = problem.draw()
    fit, least = problem.fit("y ~ x", data), data["x"].sum() / (len(data) + ALPHA / BETA)
    steps = np.array([0, 0.01, 1, 10])
    # Only the vertex of a parabola has equal heights on its two sides.
    assert_allclose(epistemic(fit, least - steps), epistemic(fit, least + steps), rtol=1e-10)
    assert (np.diff(epistemic(fit, least + steps)) > 0).all()


def test_claim_09_a_line_is_surer_in_a_gap_than_at_any_of_its_rows():
    data = GAP.draw()
    fit = GAP.fit("y ~ x", data)
    assert abs(data["x"].mean()) < 1 <= data["x"].abs().min()
    assert epistemic(fit, data["x"].mean()) < epistemic(fit, data["x"]).min()


def test_claim_10_the_predictive_covers_far_from_the_data_and_the_plug_in_does_not():
    data, x = LINE.draw(), np.array([1.0, 10.0])
    # The MAP line is Ay for some A, whose columns are the lines fitted to unit vectors.
    fits = [LINE.fit("y ~ x", data.assign(y=unit)) for unit in np.eye(len(data))]
    a = np.column_stack([powers(x) @ fit.posterior.map for fit in fits])
    # For w from the prior, it misses a new y by (φ − AΦ)w − Aε + ε′, which is Gaussian.
    from_w = np.sum((powers(x) - a @ powers(data["x"])) ** 2, axis=1) / ALPHA
    miss = stats.norm(0, np.sqrt(from_w + (np.sum(a**2, axis=1) + 1) / BETA))

    def coverage(bounds, centre):
        lower, upper = bounds
        return miss.cdf(upper - centre) - miss.cdf(lower - centre)

    fit = LINE.fit("y ~ x", data)
    line = powers(x) @ fit.posterior.map
    assert_allclose(coverage(fit.predict({"x": x}).interval(0.9), line), 0.9)
    near, far = coverage(stats.norm.interval(0.9, line, LINE.noise_sd), line)
    assert far < 0.6 < near < 0.9


@pytest.fixture(scope="module")
def by_degree():
    """For 200 data sets at degrees 1, 3 and 10: errors of the curves, and the two criteria."""
    rng, x, rows = np.random.default_rng(0), SINE.grid(101), []
    for data in [SINE.draw(rng) for _ in range(200)]:
        for degree in (1, 3, 10):
            fit = SINE.fit(f"y ~ poly(x, {degree}, raw=True)", data)
            least, phi = fit.maximum_likelihood(), powers(x, degree)
            rows.append(
                {
                    "degree": degree,
                    "training": least.noise_variance,
                    "likelihood": np.mean((phi @ least.weights - SINE.truth(x)) ** 2),
                    "bayes": np.mean((phi @ fit.posterior.mean - SINE.truth(x)) ** 2),
                    "evidence": fit.log_evidence,
                    "loo": fit.leave_one_out["y"].total,
                }
            )
    return {degree: part.reset_index() for degree, part in pd.DataFrame(rows).groupby("degree")}


def usually(wins):
    """The closest contest is won about 3 times in 4, and fails this under once in a million."""
    return stats.binomtest(wins.sum(), len(wins), alternative="greater").pvalue < 0.01


def test_claim_11_maximum_likelihood_underfits_fits_and_overfits(by_degree):
    line, cubic, tenth = by_degree.values()
    assert (line.training > cubic.training).all()
    assert (cubic.training > tenth.training).all()
    assert usually(cubic.likelihood < line.likelihood)
    assert usually(cubic.likelihood < tenth.likelihood)


def test_claim_11_the_posterior_does_not_overfit(by_degree):
    line, _, tenth = by_degree.values()
    assert usually(tenth.bayes < tenth.likelihood)
    assert usually(tenth.bayes < line.bayes)


@pytest.mark.parametrize("criterion", ["evidence", "loo"])
def test_claim_11_evidence_and_leave_one_out_prefer_the_cubic(by_degree, criterion):
    line, cubic, tenth = (part[criterion] for part in by_degree.values())
    assert usually(cubic > line)
    assert usually(cubic > tenth)


@pytest.mark.parametrize(
    ("formula", "features"), [(POLYNOMIAL, lambda x: powers(x, 10)), (RBF, bumps)]
)
def test_claim_11_the_same_closed_form_holds_in_any_feature_space(formula, features):
    data = SINUSOID.draw()
    phi, posterior = features(data["x"]), SINUSOID.fit(formula, data).posterior
    alpha, beta = SINUSOID.prior_precision, SINUSOID.noise_sd**-2
    covariance = np.linalg.inv(alpha * np.eye(phi.shape[1]) + beta * phi.T @ phi)
    assert_allclose(posterior.covariance, covariance, rtol=1e-6)
    assert_allclose(posterior.mean, beta * covariance @ phi.T @ data["y"], rtol=1e-6)


def test_claim_12_rbf_epistemic_variance_collapses_where_a_polynomials_grows():
    data, far = SINUSOID.draw(), [-1, 2]
    rbf, polynomial = SINUSOID.fit(RBF, data), SINUSOID.fit(POLYNOMIAL, data)
    assert epistemic(rbf, far).max() < 1e-20 * epistemic(rbf, data["x"]).min()
    assert epistemic(polynomial, far).min() > epistemic(polynomial, data["x"]).max()
