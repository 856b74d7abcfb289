import numpy as np
import pandas as pd
import pytest

import truepost
from tests.groups import dense
from truepost.report.groups import ranked_effects
from truepost.wording import number


def test_each_panel_has_its_own_levels_intervals_and_a_loaded_fit_has_the_same(tmp_path, parse):
    frame = dense.table().replace({"b": {"p": "<b>$p$"}})
    fit = truepost.fit("y ~ x + (1 | b) + (x | a)", frame)
    for f, j, grouping, term in [(0, 0, "b", "1"), (1, 0, "a", "1"), (1, 1, "a", "x")]:
        names, _, bounds = ranked_effects(fit.solutions[0], f, j)
        table = fit.group_effects(grouping)
        table = table[table["term"] == term].sort_values("mean")
        assert names == [*map(str, table["level"])]
        np.testing.assert_allclose(bounds, table[["lower", "upper"]].T, 1e-7)

    fit.report(tmp_path / "first.html")
    fit.save(tmp_path)
    truepost.load(tmp_path).report(tmp_path / "loaded.html")
    first, loaded = (parse(tmp_path / f"{name}.html") for name in ("first", "loaded"))
    alts = [alt for alt in loaded.alts if " by a" in alt or " by b" in alt or "Shares" in alt]
    assert len(alts) == 7
    assert set(alts) <= set(first.alts)
    assert "<b>$p$" in first.drawn
    assert "b" not in first.tags


def test_thousands_of_levels_stay_small_and_keep_their_extremes(tmp_path, parse):
    rng, g = np.random.default_rng(0), np.arange(5000)
    frame = pd.DataFrame({"g": g, "y": rng.normal(0, 2, len(g)), "se": rng.uniform(1, 2, len(g))})
    fit = truepost.fit("y ~ (1 | g)", frame, se="se", group_sds={"sd(1|g)": 1.5})
    fit.report(path := tmp_path / "report.html")
    page, highest = parse(path), fit.group_effects("g").nlargest(1, "mean").iloc[0]
    assert path.stat().st_size < 400_000
    assert any(f"to {number(highest['mean'])} at {highest['level']}." in alt for alt in page.alts)
    share = 1.5**2 / (1.5**2 + 1 / np.mean(frame["se"] ** -2))
    assert f"Shares of the variance: g {share:.0%}, standard errors {1 - share:.0%}." in page.alts
    assert "A random 500 levels of g are drawn." in page.text
    assert "5,000 levels of g" in page.drawn


@pytest.mark.parametrize(
    ("held", "titles"), [({"sd(1|a)": 0}, 2), ({"sd(1|a)": 0, "sd(x|a)": 0}, 0)]
)
def test_an_effect_held_at_zero_has_no_panel(held, titles, tmp_path, parse):
    fit = truepost.fit("y ~ (x | a)", dense.table(), group_sds=held, noise_sd=1)
    fit.report(tmp_path / "report.html")
    text = parse(tmp_path / "report.html").text
    assert (text.count("slope of x by a"), text.count("intercept by a")) == (titles, 0)
    assert "Variance by source" in text
