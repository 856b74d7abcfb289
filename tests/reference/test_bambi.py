"""A Bambi model's names mean what they do in Bambi's own summary and draws."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import truepost
from truepost.checking.models import as_sampled
from truepost.graph.reading import as_graph
from truepost.verdict.draws import Draws

pytestmark = pytest.mark.usefixtures("rare_false_alarms")


@pytest.fixture(scope="module")
def line():
    """Exactly 1 + 2x, which is 21 at the mean of x."""
    import bambi

    wide = bambi.Prior("Normal", mu=0, sigma=1e6)
    frame = pd.DataFrame({"x": [9.0, 10, 11], "y": [19.0, 21, 23]})
    model = bambi.Model("y ~ x", frame, priors={"Intercept": wide, "x": wide, "sigma": 1})
    return model, truepost.reference(model)


def test_the_intercept_is_bambis_own_and_the_model_is_left_as_it_was(line):
    model, found = line
    means = found.summary()["mean"].to_dict()
    assert means == pytest.approx({"Intercept": 1, "Intercept_centered": 21, "x": 2})
    assert set(model.backend.model.named_vars) == {"Intercept", "x", "mu", "y"}


def test_derive_and_reference_take_a_model_of_counts_that_was_never_built():
    import bambi

    # Under a flat prior on its log, the rate after 12 events in 3 rows is Gamma(12, 3).
    flat = {"Intercept": bambi.Prior("Normal", mu=0, sigma=1e4)}
    for find in (truepost.derive, truepost.reference):
        model = bambi.Model("y ~ 1", pd.DataFrame({"y": [2, 3, 7]}), family="poisson", priors=flat)
        found = find(model).summary().loc["Intercept", "mean"]
        assert found == pytest.approx(special.digamma(12) - np.log(3), abs=1e-6)


@pytest.mark.parametrize(("maker", "at"), [("bambi", 0), ("pymc", 10)])
def test_draws_agree_whoever_made_them_and_whatever_predict_wrote(line, maker, at):
    rng, dims = np.random.default_rng(0), ("chain", "draw")
    centred, slope = rng.normal(21, 3**-0.5, (4, 1000)), rng.normal(2, 2**-0.5, (4, 1000))
    draws = {"Intercept": (dims, centred + (at - 10) * slope), "x": (dims, slope)}
    draws["mu"] = (*dims, "__obs__"), np.zeros((4, 1000, 5))
    trace = xr.Dataset(draws, attrs={"inference_library": maker})
    assert [truepost.check(trace, each).status for each in line] == ["agrees"] * 2
    assert truepost.check(trace.assign(x=trace["x"] + 0.2), line[1]).status == "disagrees"


def test_offsets_are_recovered_when_a_group_and_its_sd_have_aliases():
    import bambi

    model = bambi.Model("y ~ (1|g)", pd.DataFrame({"y": [1.0, 2, 4, 3], "g": list("aabb")}))
    model.set_alias({"1|g": "effect", "sigma": "tau"})
    rng = np.random.default_rng(0)
    offsets, sds = rng.normal(size=(2, 100, 2)), rng.uniform(1, 2, (2, 100))
    draws = Draws.of({"effect": offsets * sds[..., None], "effect_tau": sds})
    found = as_sampled(draws, as_graph(model))
    assert_allclose(found.variables["effect_offset"], offsets)


def test_each_category_of_a_response_has_its_own_intercept():
    import bambi

    frame = pd.DataFrame({"y": list("abcabc"), "x": [1.0, 2, 3, 4, 5, 9], "g": list("uvwwvu")})
    graph = as_graph(bambi.Model("y ~ x + g", frame, family="categorical"))
    rng = np.random.default_rng(0)
    at_zero, x, g = (rng.normal(size=(2, 10, *shape)) for shape in ([2], [2], [2, 2]))
    found = as_sampled(Draws.of({"Intercept": at_zero, "x": x, "g": g}), graph)
    assert_allclose(found.variables["Intercept_centered"], at_zero + 4 * x + g.sum(axis=2) / 3)
