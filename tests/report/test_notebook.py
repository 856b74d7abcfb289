"""What a notebook shows: tables, `Fit.plot`, and the report's panels of effects."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import truepost

HOSTILE = "<script>$x$</script>"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 4, (2, 40))
    y = np.sin(x) + rng.normal(9, 0.2, 40)
    return pd.DataFrame({"g": ["a", HOSTILE] * 20, "x": x, "z": z, "y": y, HOSTILE: y + z})


def test_every_result_shows_as_a_table_in_which_a_users_text_stays_text(frame):
    fit, two = truepost.fit("y ~ 0 + g", frame), truepost.fit(f"y + `{HOSTILE}` ~ 0 + g", frame)
    new = frame.set_index(frame.g.rename(HOSTILE))
    verdict = truepost.check(fit.posterior.draws((4, 500), seed=0), fit.posterior)
    results = [verdict, fit.plan(new, 2), fit.predict(new, scale="response")]
    for each in (fit, two):
        results += [each, each.posterior, each.predict(new), each.contrasts("g")]
    for result in results:
        html = result._repr_html_()
        assert "<table" in html
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert html.startswith('<div class="tex2jax_ignore')


def test_a_plot_has_the_data_the_mean_and_two_bands_on_the_given_axes(frame):
    fit, axes = truepost.fit("y ~ bs(x, df=5)", frame), Figure().add_subplot()
    assert fit.plot(ax=axes, interval=0.5) is axes
    (x, mean), data = axes.lines[0].get_data(), axes.lines[1].get_xydata()
    prediction = fit.predict({"x": x})
    assert_allclose(mean, prediction.mean)
    assert_allclose(data, frame[["x", "y"]])
    for band, noise in zip(axes.collections, (True, False), strict=True):
        top = band.get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(prediction.interval(0.5, noise=noise)[1].max())


def test_a_plot_takes_the_strongest_predictor_or_the_one_named(frame, tmp_path):
    truepost.fit(f"y + `{HOSTILE}` ~ g + z + x", frame).save(tmp_path)
    fit, open_before = truepost.load(tmp_path), plt.get_fignums()
    with pytest.raises(ValueError, match="no predictor 'w'; choose one of 'g', 'z', 'x'"):
        fit.plot("w")
    assert plt.get_fignums() == open_before
    drawn = [fit.plot(), fit.plot(response=HOSTILE), fit.plot("G")]
    assert [axes.get_xlabel() for axes in drawn] == ["x", "z", "g"]
    for axes in drawn:
        plt.close(axes.figure)


def test_the_report_draws_contrasts_and_slopes_and_says_what_it_cannot(frame, tmp_path, parse):
    frame = frame.assign(w=np.arange(40.0), v=np.arange(40.0) % 7)
    fit = truepost.fit("y ~ g * z + poly(x, 3) + I(w > 9) + v", frame)
    fit.report(tmp_path / "report.html")
    page = parse(tmp_path / "report.html")
    titles = [alt.split(",")[0] for alt in page.alts if alt.startswith(("Contrasts", "Slopes"))]
    assert titles == ["Contrasts of g", "Slopes along z", "Slopes along x"]
    assert "w is not drawn. The mean moves only in steps" in page.text
    assert "g = a" in page.drawn
    assert "script" not in page.tags


@pytest.mark.parametrize("formula", ["y ~ x * g", "y ~ x + (1 + x || g)"])
def test_a_plot_by_level_has_each_levels_own_mean_band_and_rows(frame, formula):
    held = {"group_sds": {"sd(1|g)": 1, "sd(x|g)": 1}} if "|" in formula else {}
    fit = truepost.fit(formula, frame, **held)
    axes = fit.plot("x", by="g", ax=Figure().add_subplot())
    labels = [text.get_text().replace("\\", "") for text in axes.get_legend().get_texts()]
    assert sorted(labels) == [HOSTILE, "a"]
    for k, level in enumerate(labels):
        (x, mean), own = axes.lines[2 * k].get_data(), frame[frame.g == level]
        prediction = fit.predict({"x": x, "g": [level] * len(x)})
        assert_allclose(mean, prediction.mean)
        assert_allclose([x.min(), x.max()], [own.x.min(), own.x.max()])
        assert_allclose(axes.lines[2 * k + 1].get_xydata(), own[["x", "y"]])
        top = axes.collections[k].get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(prediction.interval(0.9, noise=False)[1].max())


def test_a_plot_stays_near_the_data_unless_asked(frame):
    fit = truepost.fit("y ~ poly(x, 3)", frame)
    near, far = (fit.plot(ax=Figure().add_subplot(), beyond=b).get_xlim() for b in (0, 1))
    assert np.ptp(near) < 1.11 * np.ptp(frame.x)
    assert np.ptp(far) == pytest.approx(3 * np.ptp(frame.x))
    with pytest.raises(ValueError, match="another predictor must be on the x axis"):
        fit.plot(by="x")
