"""Every released name and member, with its parameters."""

import dataclasses
import inspect
import re
from functools import reduce
from importlib import import_module

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import truepost

PRIORS = "prior_precision=None, prior_sd=None, prior_mean=None, prior_covariance=None"
SAMPLING = "seed=None, draws=1000, tune=None, chains=4, plain=False, progress=None"

# An entry is a call with its parameters, or else names separated by spaces.
MODULES = {
    "truepost": [
        "Fit FitWarning Posterior Prediction UnsupportedModel Verdict sklearn testing",
        f"fit(formula, data, *, {PRIORS}, noise_sd=None, noise_precision=None, weights=None,"
        " noise=None, seed=None)",
        "load(path)",
        "compare(formulas, data, *, weights=None, **options)",
        "maximise_evidence(formula, data, *, weights=None)",
        "condition(prior_mean, prior_covariance, matrix, noise_covariance, observed, offset=0.0)",
        "derive(model)",
        "check(trace, posterior, *, false_alarm_rate=0.01)",
        "compare_posteriors(a, b, *, tolerance=0.001)",
    ],
    "truepost.sklearn": [
        "EXPECTED_FAILED_CHECKS",
        "BayesianRegressor(*, prior_precision=None, prior_sd=None, noise_sd=None,"
        " noise_precision=None, fit_intercept=True)",
    ],
    "truepost.testing": ["assert_agrees(trace, model, *, false_alarm_rate=0.01)"],
    "truepost.features": [
        "Formula.parse(text, columns)",
        "Features.freeze(formula, frame, *, weights=None, noise_sd=None, prior_sd=None)",
        "Features.from_json(saved)",
    ],
    "truepost.report": ["write_check_report(path, trace, reference, verdict, title)"],
    "truepost.report.style": [
        "EPISTEMIC ALEATORIC EXACT SAMPLED SAMPLED_FILL DATA WRONG GUIDE",
        "figure_style()",
        "draw_bands(axes, x, prediction, probability=0.9)",
        "draw_split(axes, x, prediction)",
        "draw_data(axes, x, y)",
        "shade_beyond(axes, low, high)",
        "literal(text, most=40)",
    ],
    # The rest is what the scripts in models/ imported, and so what a copy of one imports.
    "truepost.arrays": ["Array"],
    "truepost.studies": [
        "Out Seed RowCount NoiseSd PriorPrecision Small",
        "LINE.rows LINE.noise_sd LINE.prior_precision LINE.truth",
        "SINUSOID.rows SINUSOID.noise_sd SINUSOID.prior_precision",
        "LINE.draw(seed=0, rows=None, noise_sd=None)",
        "SINUSOID.draw(seed=0, rows=None, noise_sd=None)",
        "run(main)",
        "announce(verdict, report)",
        "show_table(columns)",
        "save_figure(figure, path)",
        "shared_legend(figure, columns=5)",
    ],
    "truepost.studies.classifiers": ["draw_entropy(axes, x, belief)"],
    "truepost.studies.classify.belief": ["Belief.of(logits)"],
    "truepost.studies.classify.mixing": ["Mixing.of(values, trace)", "judge_mixing(runs)"],
    "truepost.studies.classify.simulated": ["SPAN", "span(rows, rng)", "blobs(rows, sd, rng)"],
}

ANY_FIT = [
    "posterior posteriors features log_evidence leave_one_out warnings",
    "predict(data, *, weights=None)",
    "save(path)",
    f"sample(*, {SAMPLING})",
    "report(path, trace=None, verdict=None)",
]
ANY_POSTERIOR = ["mean sd covariance map", "summary()", "draws(size, seed=None)"]
ANY_PREDICTION = [
    "mean variance epistemic_variance aleatoric_variance extrapolating",
    "interval(probability=0.9, *, noise=True)",
    "log_density(y)",
    "cdf(y)",
]
LEAVE_ONE_OUT = ["log_densities pit total standard_error"]

# The keys are those of the fixture `objects`.
MEMBERS = {
    "fit": [
        *ANY_FIT,
        "table state.prior.precision state.noise_sd state.summary.factor",
        "update(data, *, weights=None)",
        "to_pymc(data=None, *, weights=None)",
        "maximum_likelihood()",
    ],
    "varying fit": [*ANY_FIT, "trace verdict noise_features noise_formula update", "to_pymc()"],
    "features": ["names length_scales notes", "design(frame)", "to_json()"],
    "posterior": [*ANY_POSTERIOR, "labels log_evidence scales.names scales.weights scales.error"],
    "posterior of several outputs": ANY_POSTERIOR,
    "posterior with varying noise": [*ANY_POSTERIOR, "labels"],
    "derived posterior": [
        *ANY_POSTERIOR,
        "labels log_evidence omitted scales.names scales.weights scales.error",
        "scale_moments(name)",
        "scales.cdf(name, values)",
        "scales.density(name, values)",
        "scales.quantile(name, probabilities)",
    ],
    "prediction": ANY_PREDICTION,
    "prediction of several outputs": ANY_PREDICTION,
    "prediction with varying noise": ANY_PREDICTION,
    "leave-one-out": LEAVE_ONE_OUT,
    "leave-one-out with varying noise": LEAVE_ONE_OUT,
    "maximum likelihood": ["weights noise_variance"],
    "adequacy": ["fits message"],
    "verdict": [
        "status message findings cause comparisons notes exit_status",
        "tests false_alarm_rate smallest_shift smallest_scale_error",
        "mixing.least_ess mixing.largest_rhat mixing.divergences",
        "to_json()",
    ],
    "difference": ["same"],
    "estimator": [
        "coef_ intercept_",
        "fit(X, y, sample_weight=None)",
        "partial_fit(X, y, sample_weight=None)",
        "predict(X, return_std=False)",
        "predict_distribution(X)",
    ],
}


@pytest.fixture(scope="module")
def objects(table):
    fit, two = truepost.fit("y ~ x", table, prior_sd=3), truepost.fit("y + y2 ~ x", table)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.1, -0.4, 0.8])
    # Any draws will do for the members, so these are not the posterior's.
    rng, names = np.random.default_rng(0), ["Intercept", "x"]
    draws = {
        "w": (("chain", "draw", "feature"), rng.normal([1.5, 2], 0.1, (2, 50, 2))),
        "noise_weights": (("chain", "draw", "noise_feature"), rng.normal(0, 0.1, (2, 50, 2))),
    }
    posterior = xr.Dataset(draws, {"feature": names, "noise_feature": names})
    trace = xr.DataTree.from_dict({"posterior": posterior})
    varying = truepost.fit("y ~ x", table, noise="~ x", prior_precision=2, trace=trace)
    return {
        "fit": fit,
        "varying fit": varying,
        "features": fit.features,
        "posterior": fit.posterior,
        "posterior of several outputs": two.posterior,
        "posterior with varying noise": varying.posterior,
        "derived posterior": truepost.derive(model),
        "prediction": fit.predict(table),
        "prediction of several outputs": two.predict(table),
        "prediction with varying noise": varying.predict(table),
        "leave-one-out": fit.leave_one_out["y"],
        "leave-one-out with varying noise": varying.leave_one_out["y"],
        "maximum likelihood": fit.maximum_likelihood(),
        "adequacy": fit.adequacy["y"],
        "verdict": truepost.check({"a": rng.normal(size=(4, 100))}, {"a": stats.norm()}),
        "difference": truepost.compare_posteriors(fit.posterior, fit.posterior),
        "estimator": truepost.sklearn.BayesianRegressor().fit(table[["x"]], table["y"]),
    }


def breaks(function, released):
    """The parameters for which a call to the `released` signature would now fail or differ."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = inspect.signature(function).parameters
    broken = []
    for position, was in enumerate(old.values()):
        now = new.get(was.name)
        if was.kind is was.VAR_KEYWORD:
            kept = any(each.kind is was.VAR_KEYWORD for each in new.values())
        elif now is None or (was.default is not was.empty and now.default != was.default):
            kept = False
        elif was.kind is was.KEYWORD_ONLY:
            kept = now.kind in (now.KEYWORD_ONLY, now.POSITIONAL_OR_KEYWORD)
        else:
            kept = now.kind is was.kind and list(new).index(was.name) == position
        broken += [] if kept else [was.name]
    for now in new.values():
        starred = now.kind in (now.VAR_POSITIONAL, now.VAR_KEYWORD)
        if now.name not in old and now.default is now.empty and not starred:
            broken.append(now.name)
    return broken


def assert_has(owner, entries):
    def member(dotted):
        return reduce(getattr, dotted.split("."), owner)

    for entry in entries:
        if call := re.fullmatch(r"([\w.]+)\((.*)\)", entry):
            assert breaks(member(call[1]), call[2]) == [], entry
        else:
            for name in entry.split():
                member(name)  # An AttributeError names what is gone.


@pytest.mark.parametrize("module", MODULES)
def test_a_module_keeps_its_names(module):
    assert_has(import_module(module), MODULES[module])


@pytest.mark.parametrize("kind", MEMBERS)
def test_an_object_keeps_its_members(kind, objects):
    assert_has(objects[kind], MEMBERS[kind])


def test_a_star_import_gives_the_same_names():
    names = (
        "Fit FitWarning Posterior Prediction UnsupportedModel Verdict check compare"
        " compare_posteriors condition derive fit load maximise_evidence"
    )
    assert set(truepost.__all__) >= set(names.split())


def test_results_keep_their_types(objects):
    kinds = {
        truepost.Fit: ["fit", "varying fit"],
        truepost.Posterior: ["posterior", "derived posterior", "posterior with varying noise"],
        truepost.Prediction: ["prediction", "prediction with varying noise"],
        truepost.Verdict: ["verdict"],
    }
    for kind, names in kinds.items():
        for name in names:
            assert isinstance(objects[name], kind), name
    assert isinstance(objects["varying fit"].verdict, truepost.Verdict)
    assert issubclass(truepost.UnsupportedModel, ValueError)
    assert issubclass(truepost.FitWarning, UserWarning)


def test_the_spectrum_has_the_fields_in_the_table_of_symbols():
    from truepost.analytic.spectrum import Spectrum

    fields = {field.name for field in dataclasses.fields(Spectrum)}
    assert fields >= {"singular_values", "projections", "residual"}


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (lambda a, b=1, *, c=2: None, []),
        (lambda a=0, b=1, c=2, *more, d=3, **others: None, []),
        (lambda z, b=1, *, c=2: None, ["a", "z"]),
        (lambda a, z=0, b=1, *, c=2: None, ["b"]),
        (lambda a, *, b=1, c=2: None, ["b"]),
        (lambda a, /, b=1, *, c=2: None, ["a"]),
        (lambda a, b=1, *, c=3: None, ["c"]),
        (lambda a, b=1, *, c: None, ["c"]),
        (lambda a, b=1, **others: None, ["c"]),
        (lambda a, b=1, *, c=2, d: None, ["d"]),
    ],
)
def test_only_an_addition_leaves_a_signature_unbroken(now, broken):
    assert breaks(now, "a, b=1, *, c=2") == broken
