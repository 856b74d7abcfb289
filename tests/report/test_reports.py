"""Whole pages. Draws are exact ones, which need no compiling, except for one run of NUTS."""

import re
import shutil
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import truepost
from truepost.report import write_check_report

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

GIVEN = {"prior_sd": 3, "noise_sd": 1}
LONG = "long" * 60


def own_trace(draws):
    """As from a user's model: other names for the dimensions, no labels and no other groups."""
    variables = {
        name: (("chain", "draw", *(f"{name}_dim_{i}" for i in range(values.ndim - 2))), values)
        for name, values in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


@pytest.fixture
def written(tmp_path, parse):
    def write(fit, trace=None):
        fit.report(tmp_path / "report.html", trace)
        return parse(tmp_path / "report.html")

    return write


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    table = pd.read_csv(files("truepost") / "data" / "penguins.csv")
    fit = truepost.fit("body_mass_g ~ flipper_length_mm + species", table)
    path = tmp_path_factory.mktemp("penguins") / "report.html"
    trace = fit.sample(seed=1)
    # A right run may diverge once by chance, so the count that the page must give is set here.
    trace["sample_stats/diverging"][:] = False
    trace["sample_stats/diverging"][0, :3] = True
    fit.report(path, trace)
    return path


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    rng = np.random.default_rng(0)
    levels = ["<b>", "a, b", "_a/b"] * 10
    table = pd.DataFrame({"$x^$": rng.normal(size=30), LONG: levels, "<i>": rng.normal(size=30)})
    fit = truepost.fit("`<i>` ~ .", table, prior_precision=0, noise_sd=1)
    draws = {"w": 1.5 * fit.posterior.draws((1, 1000), 0)["w"], "unrelated": np.ones((1, 1000))}
    path = tmp_path_factory.mktemp("awkward") / "report.html"
    fit.report(path, own_trace(draws))
    return path


def test_a_sampled_fit_has_every_part_in_order(penguins, parse):
    text, position = parse(penguins).text, 0
    for part in (
        *("The draws agree", "No sign of misfit", "body_mass_g = w₀", "Dropped 2 of 344"),
        *("body_mass_g by flipper_length_mm", "body_mass_g by species", "more data would remove"),
        *("the fast sampler", "Exact against sampled", "Exact densities", "ArviZ’s summary"),
        *(
            "3 divergences",
            "Ranks",
            "is kept",
            "BFMI by chain",
            "90% of sampled data sets",
        ),
        *("LOO-PIT", "by importance sampling", "seed1", "pymc"),
    ):
        position = text.index(part, position)


def test_a_verdict_says_its_headline_once(penguins, parse):
    text = parse(penguins).text
    assert re.search(r"right\? The draws agree with the exact posterior \d+ tests found", text)
    assert re.search(r"data\? No sign of misfit \d+ tests", text)


def test_a_long_name_may_break_between_its_words(penguins):
    assert "w[flipper_<wbr>length_<wbr>mm]" in penguins.read_text(encoding="utf-8")


def test_a_browser_shows_it_offline_with_no_overflow(penguins, awkward):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium is on PATH")
    from playwright.sync_api import sync_playwright

    off = ("background-networking", "component-update", "sync", "quic")
    flags = [*(f"--disable-{name}" for name in off), "--no-first-run"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        for path in (penguins, awkward):
            page.goto(path.as_uri())
            assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0 && i.alt)")
            assert page.evaluate("[document.images.length > 10, document.scripts.length]") == [1, 0]
            for width in (380, 1200):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width
        assert {url.split(":")[0] for url in requests} <= {"file", "data"}


def test_names_stay_text_in_the_page_and_the_plots(awkward, parse):
    page = parse(awkward)
    assert not page.tags & {"b", "i"}
    assert {"$x^$", "<i>", "<b>", "a, b", "\N{ZERO WIDTH SPACE}_a/b"} <= page.drawn
    assert f"w[{LONG}[T.a, b]]" in page.text


def test_wrong_draws_from_the_users_own_model_are_called_wrong(awkward, parse):
    text = parse(awkward).text
    assert "The draws disagree" in text
    assert "✗\N{NO-BREAK SPACE}w[$x^$]" in text
    assert "written outside truepost" in text
    assert "90% of sampled data sets" in text


def test_a_right_sampler_is_kept_apart_from_a_wrong_model(mcycle, written):
    fit = truepost.fit("accel ~ bs(times, df=12)", mcycle)
    text = written(fit, own_trace({"w": fit.posterior.draws((1, 3000), 0)["w"]})).text
    assert "The draws of w alone agree with the exact posterior" in text
    assert "The model does not fit these data The noise changes with times" in text
    assert "The draws lack a learned scale" in text


def test_many_coefficients_and_outputs_stay_small_and_say_what_is_left_out(tmp_path, parse):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(130, 101))).add_prefix("x")
    table["x0"] += 5 * table["x77"]
    fit = truepost.fit("x0 + x1 ~ .", table, prior_precision=0, noise_sd=1)
    fit.report(tmp_path / "report.html", own_trace(fit.posterior.draws((1, 40), 0)))
    assert (tmp_path / "report.html").stat().st_size < 3e6
    text = parse(tmp_path / "report.html").text
    for words in ("x0 by x77", "Of 99 predictors", "all 200 rows"):
        assert words in text


@pytest.mark.parametrize(
    ("formula", "rows", "options", "words"),
    [
        ("y ~ 1", 3, GIVEN, "NUTS was not run"),
        ("y ~ C(x)", 3, GIVEN, "y by x"),
        ("y ~ x", 0, GIVEN, "this is the prior"),
        ("log(y + 1) ~ log(x + 1.1)", 3, GIVEN, "the transformed response"),
        ("y ~ x", 3, GIVEN | {"weights": [1, 4, 9]}, "a row of weight 4"),
        ("y ~ x + I(x^2)", 2, {}, "variance is infinite"),
        ("I(y - y + 2 * x) ~ x", 3, {"prior_sd": 3}, "fits the data perfectly"),
    ],
)
def test_an_unusual_fit_says_what_is_unusual(three_rows, written, formula, rows, options, words):
    page = written(truepost.fit(formula, three_rows[:rows], **options))
    assert words in page.text
    assert "Exact against sampled" not in page.text
    assert page.alts
    assert "nan" not in " ".join([page.text, *page.alts]).replace("%", " ").split()


def test_a_subsample_of_many_rows_is_stated(written):
    fit = truepost.fit("y ~ 1", {"y": np.random.default_rng(0).normal(size=100_000)}, **GIVEN)
    assert "a random 1,000 of the 100,000 rows" in written(fit).text


def test_an_updated_fit_leaves_out_what_needs_rows(three_rows, written):
    text = written(truepost.fit("y ~ x", three_rows, **GIVEN).update(three_rows)).text
    assert "keeps no rows" in text
    assert "y by x" in text
    assert "LOO-PIT" not in text


def test_a_check_report_takes_known_marginals_and_a_trace_with_only_some(tmp_path, parse):
    known = {"p": stats.beta([2, 3], 4)}
    draws = {"p": known["p"].rvs((2, 400, 2), random_state=0)}
    verdict = truepost.check(draws, known)
    write_check_report(tmp_path / "r.html", draws, known | {"q": stats.norm()}, verdict, "A <coin>")
    page = parse(tmp_path / "r.html")
    assert "A <coin>" in page.text
    assert any("p[1] under its exact density" in alt for alt in page.alts)
    assert "Does the model fit" not in page.text


def test_a_stuck_sampler_still_gets_its_report(tmp_path, parse):
    known, trace = {"a": stats.norm()}, own_trace({"a": np.full((2, 100), 9.0)})
    trace["sample_stats"] = xr.Dataset({"energy": (("chain", "draw"), np.ones((2, 100)))})
    write_check_report(tmp_path / "r.html", trace, known, truepost.check(trace, known), "Stuck")
    assert "The draws disagree" in parse(tmp_path / "r.html").text


def test_a_failed_write_leaves_the_earlier_report(tmp_path):
    path, known = tmp_path / "report.html", {"a": stats.norm()}
    draws = {"a": known["a"].rvs((1, 100), random_state=0)}
    path.write_text("earlier")
    with pytest.raises(UnicodeEncodeError):
        write_check_report(path, draws, known, truepost.check(draws, known), "half \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_fit_that_holds_a_sample_of_its_rows_says_so_under_each_plot_of_them(written):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    whole = truepost.fit("y ~ x", {"x": x, "y": x + noise}, **GIVEN)
    fit = replace(whole, table=whole.table[::10], rows=whole.rows[::10])
    text, position = written(fit).text, 0
    for part in (
        *("Does the model fit", "Predictions", "more data would remove", "Leave-one-out resid"),
        *("Posterior predictive check", "A row’s PIT", "Coverage is"),
    ):
        position = text.index("a random 300 of the 3,000 rows", text.index(part, position))


def test_a_gp_term_is_shown_as_a_process_and_not_weight_by_weight(mcycle, written):
    fit = truepost.fit("accel ~ gp(times, length_scale=4.5)", mcycle, prior_sd=50, noise_sd=22)
    text = written(fit, own_trace(fit.posterior.draws((1, 100), 0))).text
    for words in ("accel = w₀ + f + ε", "f ~ GP(0, τ² k)", "times4.50055.20", *fit.features.notes):
        assert words in text
    assert f"every kernel weight, but {len(fit.features.kernels[0]) - 6} with the smallest" in text
    assert not any(name in text.split("The fit")[1] for name in fit.features.names[1:])
    assert len(set(re.findall(r"kernel weight \d+(?=mean)", text))) == 6


def test_one_outlier_is_called_that_and_long_levels_are_written_out(written):
    levels = ["the untreated control", "a low dose of the drug", "a high dose of the drug"]
    y = np.append(np.random.default_rng(0).standard_normal(29), 12)
    page = written(truepost.fit("y ~ g", {"g": levels * 10, "y": y}))
    assert page.text.count("There is an outlier") == 1
    assert "not fit these data" not in page.text
    assert page.text.lower().count("row 29") == 1
    assert not any("…" in text for text in page.drawn)
