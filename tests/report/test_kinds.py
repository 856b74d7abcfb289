"""The page and the printed result suit the model, and say each thing once."""

import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.cli.results import show_results
from truepost.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::truepost.FitWarning")


@pytest.fixture(scope="module")
def table():
    rng, x, g = np.random.default_rng(0), np.linspace(0, 1, 60), np.tile(["a", "b"], 30)
    y = x * (g == "a") + rng.normal(size=60) / 4
    counts = rng.negative_binomial(1, 0.05, 60)
    return pd.DataFrame(
        {"x": x, "g": g, "y": y, "won": np.where(y > 0.2, "yes", "no"), "n": counts}
    )


@pytest.fixture
def page_of(tmp_path, parse):
    def page(fit):
        write_report(tmp_path / "report.html", fit, None, None)
        return parse(tmp_path / "report.html")

    return page


@pytest.mark.parametrize(("terms", "count"), [("x * g", 1), ("g + gp(x, by=g)", 1), ("x + g", 0)])
def test_an_interaction_is_drawn_with_a_curve_for_each_level(table, page_of, terms, count):
    page = page_of(truepost.fit(f"y ~ {terms}", table))
    assert page.alts.count("y by x, for each level of g.") == count


def test_the_axes_of_an_event_name_it_and_the_scale(table, page_of):
    assert {"P(won = yes)", "the fitted log odds"} <= page_of(truepost.fit("won ~ x", table)).drawn


def test_residuals_are_not_drawn_along_a_constant(table, page_of):
    assert "by the rows’ order" in page_of(truepost.fit("y ~ 1", table)).text


def test_a_command_names_the_family_to_try_by_its_flag(table, capsys):
    show_results(truepost.fit("n ~ x", table, family="poisson"), None)
    assert "Try --family negativebinomial." in capsys.readouterr().out


def test_the_error_of_an_importance_sample_is_printed_once(table, capsys):
    fit = truepost.fit("won ~ x", table)
    for verdict in (None, truepost.check(fit.posterior.draws((4, 200), seed=0), fit.posterior)):
        show_results(fit, verdict)
        assert capsys.readouterr().out.count(f"{fit.posterior.standard_error:.2g} sd") == 1


def test_an_unreliable_leave_one_out_is_mentioned_once(table, page_of):
    wild = table.assign(y=table.y + 30 * (table.index == 59))
    assert page_of(truepost.fit("y ~ x", wild, noise="~ x")).text.count("Pareto k") == 1


def test_a_series_gets_no_sampled_pit_since_its_replicates_ignore_the_neighbours(
    table, tmp_path, parse
):
    fit = truepost.fit("y ~ 1 + ar(x)", table.assign(x=range(60)))
    fit.report(tmp_path / "report.html", fit.posterior.to_arviz(200, seed=0))
    text = parse(tmp_path / "report.html").text
    assert "90% of sampled data sets" in text
    assert "The sampled line is by" not in text


def test_only_a_family_that_can_be_fitted_is_advised(table):
    wild = table.assign(y=table.y + 9 * (table.index == 30), t=range(60))
    assert "family=" not in truepost.fit("y ~ x + ar(t)", wild).adequacy["y"].message
    message = truepost.fit("y + x ~ g", wild).adequacy["y"].message
    assert 'family="t" resists them. That takes one response' in message
