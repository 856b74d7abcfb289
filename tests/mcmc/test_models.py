"""The densities of the two PyMC models, without sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost
from tests import textbook
from truepost.mcmc import fast, plain
from truepost.mcmc.compiled import compile_fast
from truepost.regression import sampling

FRAME = textbook.random_table(0, 12, 3)[0].assign(k=2.0, precision=np.linspace(0.5, 4, 12))
GAUSSIAN = {"prior_mean": [1, -1], "prior_covariance": [[2, 0.5], [0.5, 1]]}
CASES = [
    ("y ~ x0 + rbf(x1, 4) + k", {"weights": "precision"}),
    ("y ~ 0 + x0 + x1", {"noise_sd": 0.7}),
    ("y ~ 1", {}),
    ("y ~ x1 + gp(x0, centres=4)", {}),
    ("y ~ rbf(x0, 20)", {}),
    ("y + x2 ~ x0 + x1", {"weights": "precision"}),
    ("y ~ x0 + x1", {"prior_precision": 0}),
    ("y ~ poly(x0, 4, raw=True)", {"prior_precision": 2, "noise_sd": 0.7}),
    ("y ~ x0", GAUSSIAN),
    ("y + x2 ~ x0", GAUSSIAN),
]


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_the_plain_model_is_the_evidence_times_the_exact_posterior(formula, options):
    fit = truepost.fit(formula, FRAME, **options)
    spec, draws = fit.state.spec, fit.posterior.draws(4, seed=0)
    exact = 0
    for k, solution in enumerate(fit.solutions):
        own = {name: v[..., k] if len(fit.solutions) > 1 else v for name, v in draws.items()}
        scales = np.array([own[name] for name in spec.learned_scales]).reshape(-1, 4).T
        given = solution.given(scales)
        exact += solution.log_density(scales) - np.log(given.sds).sum(axis=1)
        exact += stats.norm.logpdf(given.whiten(own["w"])).sum(axis=1)
    assert np.ptp(plain.log_densities(spec, fit.rows, draws) - exact) < 1e-8


@pytest.mark.parametrize(("formula", "options"), [CASES[k] for k in (0, 2, 3, 6, 8)])
def test_so_it_is_with_a_noise_formula(formula, options):
    posterior = (fit := truepost.fit(formula, FRAME, noise="x2", **options)).posterior
    draws = posterior.draws(4, seed=0)
    theta = np.column_stack([draws[name] for name in fit.state.spec.learned_scales])
    given = posterior.given(theta)
    _, roots = next(given.pieces(np.arange(4)))
    joint = fit.solutions[0].log_density(theta) - np.linalg.slogdet(roots)[1]
    joint += stats.norm.logpdf(given.whiten(draws["w"])).sum(axis=1)
    joint -= draws["noise_weights"] @ [1, FRAME["x2"].mean()]  # PyMC's density is that of σ̄.
    assert np.ptp(plain.log_densities(fit.state.spec, fit.rows, draws) - joint) < 1e-8


def fast_density(fit):
    """point -> (log density, the weights and scales), evaluated by NumPy."""
    learned = fit.state.spec.learned_scales
    model = fast.fast_model(learned)
    outputs = [model.logp(), *model.replace_rvs_by_values([model[n] for n in ("u", *learned)])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    data = [sampling.compress(solution) for solution in fit.solutions]

    def at(point):
        total, values = 0, []
        for k, own in enumerate(point.reshape(len(data), -1)):
            for variable in model.data_vars:
                variable.set_value(getattr(data[k], variable.name))
            density, u, *scales = evaluate({"free": own})
            total += density
            values += [*scales, *fit.solutions[k].spectrum.basis.values(u)]
        return total, np.array(values)

    return at


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_the_fast_model_is_the_plain_one_under_a_change_of_variables(formula, options):
    """The Jacobian comes from finite differences, not from the model's own term."""
    fit = truepost.fit(formula, FRAME, **options)
    spec, at, outputs = fit.state.spec, fast_density(fit), len(fit.solutions)
    size = outputs * (len(spec.learned_scales) + len(spec.features))
    densities, values = [], []
    for point in np.random.default_rng(0).normal(size=(3, size)):
        steps = [at(point + step)[1] - at(point - step)[1] for step in 1e-5 * np.eye(size)]
        density, value = at(point)
        densities.append(density - np.linalg.slogdet(steps)[1])
        values.append(value.reshape(outputs, -1).T)
    values = np.array(values) if outputs > 1 else np.array(values)[..., 0]
    draws = {name: values[:, i] for i, name in enumerate(spec.learned_scales)}
    draws["w"] = values[:, len(spec.learned_scales) :]
    assert np.ptp(plain.log_densities(spec, fit.rows, draws) - densities) < 1e-6


def test_the_plain_model_has_named_dimensions_and_the_lectures_density(three_rows):
    fit = truepost.fit("y ~ x", three_rows, prior_precision=4, noise_sd=3)
    model = fit.update(three_rows[:0]).to_pymc(three_rows)
    assert model.named_vars_to_dims["w"] == ("feature",)
    assert model.coords["feature"] == ("Intercept", "x")
    expected = stats.norm.logpdf([1, 2], 0, 0.5).sum() + stats.norm.logpdf([1, 0, 2], 0, 3).sum()
    assert_allclose(model.compile_logp(mode="FAST_COMPILE")({"w": np.array([1.0, 2])}), expected)


def test_the_compiled_function_is_the_fast_models_density_and_its_gradient():
    fit = truepost.fit("y ~ x0 + x1", FRAME, shrink=True)
    at, data = fast_density(fit), sampling.compress(fit.solutions[0])
    arrays = [np.array([getattr(data, n) for n in names]) for names in (fast.VECTORS, fast.SCALARS)]
    point = np.random.default_rng(0).normal(size=5)
    value, gradient = compile_fast(fit.state.spec.learned_scales)[0](point, *arrays)
    differences = [at(point + step)[0] - at(point - step)[0] for step in 1e-5 * np.eye(5)]
    assert_allclose(value, at(point)[0], rtol=1e-12)
    assert_allclose(gradient, np.divide(differences, 2e-5), atol=1e-7)
