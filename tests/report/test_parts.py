"""The numbers behind the figures and tables."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import integrate, stats

import truepost
from truepost.report import style, write_check_report
from truepost.report.axis import XAxis
from truepost.report.criticism import _expected_counts, _sampled_pit, residuals
from truepost.report.curve import Curve
from truepost.report.panels import THIRD, Plate, new_axes, own_style
from truepost.report.sampled import quantities
from truepost.report.subject import Subject
from truepost.verdict.draws import Draws
from truepost.wording import number


@pytest.mark.parametrize(
    ("value", "resolution", "text"),
    [
        (1234.5678, np.nan, "1,235"),
        (-0.012345, 0.002, "−0.0123"),
        (1e9 + 0.125, 0.01, "1,000,000,000.125"),
        (3e-12, np.nan, "3.000e−12"),
        (np.inf, 1, "∞"),
        (np.nan, 1, "–"),
    ],
)
def test_numbers_keep_the_digits_that_their_error_allows(value, resolution, text):
    assert number(value, resolution) == text


def test_a_long_table_keeps_its_failures_in_view_and_in_order(tmp_path):
    known, draws = {"a": stats.norm(np.zeros(40))}, np.random.default_rng(0).normal(size=(200, 40))
    draws[:, [3, 35]] += [2, 9]
    trace = {"a": draws[None]}
    write_check_report(path := tmp_path / "r.html", trace, known, truepost.check(trace, known), "")
    in_view, folded = path.read_text(encoding="utf-8").split("<tbody>")[1:3]
    names = [re.findall(r'<th scope="row">(.*?)</th>', rows) for rows in (in_view, folded)]
    assert len(names[0]) == 12
    assert len(names[1]) >= 80
    for shown in names:
        failed = dict.fromkeys(name.split(";")[1] for name in shown if name.startswith("✗"))
        assert list(failed) == ["a[3]", "a[35]"]


def test_a_legend_has_a_key_for_each_label_that_was_drawn():
    plate = Plate()
    for label in ("_a", "$b$"):
        along = XAxis(axes := new_axes())
        along.band([0, 1], [0, 0], [1, 1], "red", label="band")
        along.line([0, 1], [0, 1], style.literal(label), "blue")
        along.points([0], [0], color="black")
        plate.add(axes, "", "")
    assert plate.keys == {
        "band": ("area", "#ff0000"),
        "\N{ZERO WIDTH SPACE}_a": ("line", "#0000ff"),
        "data": ("dot", "#000000"),
        "$b$": ("line", "#0000ff"),
    }


def test_the_bands_are_the_intervals_without_and_with_noise(three_rows):
    prediction = truepost.fit("y ~ x", three_rows, prior_sd=1, noise_sd=1).predict({"x": [0, 0]})
    axes = Figure().add_subplot()
    style.draw_bands(axes, [0, 1], prediction)
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in axes.collections]
    assert tops == pytest.approx(1.5 + 1.6448536 * np.sqrt([1 + 1 / 4, 1 / 4]))


def test_a_path_reaches_beyond_the_data_but_stays_where_the_formula_is_defined():
    table = pd.DataFrame({"x": [0.5, 2, 8.5], "z": [1, 5, 2], "y": [1, 2, 4]})
    model = Subject(truepost.fit("y ~ log(x) + z", table, prior_sd=9, noise_sd=1))
    curve = Curve(model, model.outputs[0], "x")
    assert 0 < curve.x.min() < 0.5
    assert curve.x.max() == 10.5
    np.testing.assert_allclose(curve.path.design[:, 1], np.log(curve.x))
    np.testing.assert_allclose(curve.moved()[1].design, [[1, np.log(x), 2] for x in table["x"]])


def test_each_quantity_is_named_as_the_check_names_it_and_has_its_own_density(mcycle):
    posterior = truepost.fit("accel + I(accel^2) ~ times", mcycle, prior_sd=1e4).posterior
    draws = posterior.draws((2, 400), 0)
    found = dict(quantities(Draws.of(draws), posterior))
    assert len(found) == 6
    assert set(found) <= set(truepost.check(draws, posterior).comparisons["quantity"])
    for quantity in found.values():
        x = np.linspace(quantity.quantile(0.25), quantity.quantile(0.75), 41)
        assert integrate.simpson(quantity.density(x), x=x) == pytest.approx(0.5, abs=1e-5)
        share = np.mean((x[0] < quantity.draws) & (quantity.draws < x[-1]))
        assert abs(share - 0.5) < 5 * np.sqrt(0.25 / quantity.draws.size)


def test_a_date_is_written_as_a_date(tmp_path):
    days = np.arange(200)
    noise = np.random.default_rng(0).normal(size=200) * np.where(days < 100, 0.1, 3)
    data = {
        "day": pd.date_range("2024-01-01", periods=200),
        "x": np.cos(days),
        "y": days / 9 + 5 * np.cos(days) + noise,  # Else the fitted value would stand for the day.
    }
    truepost.fit("y ~ day + x", data).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "day = 2024-04-09" in page
    assert "as large where it is 2024-" in page


def test_the_sampled_pit_of_a_gp_is_the_exact_one_with_its_unexpressed_variance():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    formula = "y ~ gp(x, centres=[0], length_scale=1)"
    fit = truepost.fit(formula, {"x": x, "y": noise}, prior_sd=2, noise_sd=1)
    predictive = fit.replicated(fit.posterior.to_arviz(1000, seed=0))
    sampled, exact = _sampled_pit(predictive), fit.leave_one_out["y"].pit
    error = np.sqrt(exact * (1 - exact) / 4000)
    assert np.sqrt(np.mean(((sampled - exact) / error) ** 2)) < 1 + 4 / np.sqrt(2 * 200)
    without = stats.norm.cdf(noise - fit.rows.design @ fit.posterior.mean)
    assert np.sqrt(np.mean(((sampled - without) / error) ** 2)) > 5


def test_importance_sampling_takes_each_row_out_of_its_own_prediction(three_rows):
    fit = truepost.fit("y ~ 1", three_rows, prior_sd=2, noise_sd=2)
    predictive = fit.replicated(fit.posterior.to_arviz(8000, seed=0))
    exact, weights = fit.leave_one_out["y"].pit, np.exp(-predictive["log_likelihood/y"].to_numpy())
    ess = weights.sum(axis=(0, 1)) ** 2 / (weights**2).sum(axis=(0, 1))
    error = np.sqrt(exact * (1 - exact) / ess)
    assert (abs(_sampled_pit(predictive) - exact) < 5 * error).all()
    assert (abs(fit.predict(three_rows).cdf(three_rows["y"]) - exact) > 5 * error).any()


def test_the_expected_counts_are_the_sums_of_the_rows_probabilities(mcycle):
    at, edges = truepost.fit("accel ~ times", mcycle[::4]).predict(mcycle), np.linspace(-99, 99, 5)
    expected = np.diff([at.cdf(edge).sum() for edge in edges])
    np.testing.assert_allclose(_expected_counts(at, edges), expected, atol=0.01)


@pytest.mark.parametrize("scale", [1e-7, 1, 1e5])
def test_every_label_lies_inside_its_panel(scale):
    with own_style():
        axes = new_axes(THIRD)
        axes.plot([0, 1], [-scale, scale])
        axes.set_ylabel("a label")
        XAxis.of_levels(axes, "levels", [f"long level {i}" for i in range(6)])
        (plate := Plate()).add(axes, "", "")
        image = base64.b64decode(plate.panels[0].source.split(",")[1])
        axes.figure.set_dpi(720)  # Another renderer, with pixels too fine to widen the text.
        used, frame = axes.get_tightbbox().extents / 10, axes.bbox.extents / 10
    svg = ElementTree.fromstring(image)
    width, height = map(float, svg.get("viewBox").split()[2:])
    # The clipping rectangle says where the axes are in the image, from its top.
    place = svg.find(".//{*}clipPath/{*}rect")
    x, y = float(place.get("x")), height - float(place.get("y"))
    used += np.tile([x - frame[0], y - frame[3]], 2)
    margins = (used - [0, 0, width, height]) * [1, 1, -1, -1]
    assert ((margins >= 0) & (margins < 6)).all()


@pytest.mark.parametrize(("rows", "series"), [(300, " + ar(t)"), (110_000, "")])
def test_each_residual_is_drawn_at_its_own_row(rows, series, monkeypatch):
    """A series is judged in order of time, and a long table on only some of its rows."""
    rng, drawn = np.random.default_rng(0), []
    x, t = rng.uniform(-1, 1, rows), rng.permutation(rows)
    table = {"x": x, "t": t, "y": x**2 + rng.normal(0, 0.01, rows)}
    fit = truepost.fit(f"y ~ x{series}", table, noise_sd=0.3, noise_corr=0 if series else None)
    monkeypatch.setattr(Axes, "plot", lambda _, *points, **look: drawn.append(points[:2]))
    assert residuals(Subject(fit)).panels[0].title == "by x"
    along, heights = drawn[0]
    assert np.corrcoef(along**2, heights)[0, 1] > 0.99


def test_a_plot_leaves_no_row_out(three_rows):
    fit = truepost.fit("y ~ x", three_rows, noise_sd=1)
    fit.plot(ax=Figure().subplots())
    assert not {"leave_one_out", "adequacy"} & set(vars(fit))
