"""Every part is reported beside every other, on the page, in the printed table and in the JSON."""

import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.cli.results import as_json, show_results
from truepost.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")

GP = "gp(t, length_scale=1, centres=6)"
GROUPS = ("Z\N{NO-BREAK SPACE}b(g)", "intercept by g", "Variance by source")
SHRUNK = {"priors": {"x": (1, 2)}, "shrink": True, "noise_sd": 1}
NOISE = ("log σ = ψᵀγ", "The noise sd, with")


@pytest.fixture(scope="module")
def table():
    rng, g = np.random.default_rng(0), np.arange(60) % 10
    x, t, first, second = rng.normal(size=(4, 60))
    shared = x + np.sin(2 * t) + rng.normal(size=10)[g]
    columns = {"x": x, "t": t, "g": g, "k": np.where(g < 5, "a", "b")}
    responses = {"y": shared + first, "z": 100 * (second - shared)}
    return pd.DataFrame(columns | responses | {"w": rng.uniform(0.3, 0.8, 60)})


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + (1 | g)", {"noise": "~ k", "weights": "w"}, (*GROUPS, *NOISE, "row weight")),
        ("y ~ x", {"noise": "~ k", "se": "w"}, (*NOISE, "se² + σ²", "beyond the standard errors")),
        ("y ~ (1 | g)", {"noise": "~ 1", "se": "w"}, (*GROUPS, "standard errors and noise")),
        (f"y ~ {GP} + (1 | g)", {"noise_sd": 1}, (*GROUPS, "f ~ GP", "Length scales")),
        (f"y ~ {GP} + rbf(x, 3)", {"noise_sd": 1}, ("scaled weights of rbf(x, 3)", "f ~ GP")),
        ("y ~ x + k + (1 | g)", SHRUNK, ("x: N(1, 2²)",)),
        ("y + z ~ k + (1 | g)", {}, ("y: intercept by g", "z: intercept by g", "z: of k")),
        ("y + z ~ x", {"noise": "~ k", "priors": {"x": "flat"}}, ("z: by k", "z: x: flat")),
    ],
)
def test_parts_are_reported_together(table, formula, options, words, tmp_path, parse, capsys):
    fit = truepost.fit(formula, table, **options)
    fit.save(tmp_path)
    for each in (fit, truepost.load(tmp_path)):
        write_report(tmp_path / "report.html", each, None, None)
        page = parse(tmp_path / "report.html")
        assert [word for word in words if word not in " ".join([page.text, *page.alts])] == []
        assert "nan" not in " ".join([page.text, *page.alts]).replace("%", " ").split()

    show_results(fit, None)
    printed, found = capsys.readouterr().out, as_json(fit, None)
    for response, posterior in fit.posteriors.items():
        scales = found.get("outputs", {response: found})[response]["scales"]
        medians = posterior.summary()["median"][list(posterior.scales.names)]
        assert {name: own["median"] for name, own in scales.items()} == medians.to_dict()
        for name in (name for name in scales if name.startswith("sd(")):
            assert name in printed
            assert name in page.text


def test_draws_of_several_responses_with_groups_get_their_predictive_checks(table):
    fit = truepost.fit("y + z ~ x + (1 | g)", table)
    each = [posterior.whole.draws((2, 500), 0) for posterior in fit.posteriors.values()]
    draws = {name: np.stack([own[name] for own in each], axis=-1) for name in each[0]}
    means, exact = fit.replicated(draws)["predictions/mu"], fit.predict()
    errors = (means.mean(["chain", "draw"]) - exact.mean) / np.sqrt(exact.epistemic_variance / 1000)
    assert abs(errors).max() < 5
    del draws["b(g)"]
    assert fit.replicated(draws) is None


def test_the_noise_beyond_standard_errors_is_drawn_without_them(table, tmp_path, parse):
    fit = truepost.fit("y ~ x", table, noise="~ k", se="w")
    write_report(tmp_path / "report.html", fit, None, None)
    (alt,) = (alt for alt in parse(tmp_path / "report.html").alts if alt.startswith("The noise sd"))
    drawn = [float(word.rstrip(".")) for word in alt.split()[-3::2]]
    gamma = fit.posterior.draws(4000, 0)["noise_weights"]
    assert drawn == pytest.approx(np.sort(np.exp(np.median(gamma.cumsum(axis=1), 0))), rel=0.02)
