"""emmeans 1.8.4's figures. Its standard errors are posterior sds under a flat prior, given σ."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import truepost


@pytest.fixture
def fitted(reference_data):
    def fit(name, formula, noise_sd):
        frame = pd.read_csv(reference_data / "effects" / f"{name}.csv")
        return truepost.fit(formula, frame, prior_precision=0, noise_sd=noise_sd)

    return fit


def test_warpbreaks(fitted):
    fit, order = fitted("warpbreaks", "breaks ~ wool * tension", 10.940284), {"tension": [*"LMH"]}
    cells = fit.means("tension", by="wool", at=order)
    assert list(cells) == ["tension", "wool", "mean", "sd", "lower", "upper", "extrapolating"]
    assert_allclose(cells["mean"], [44.5556, 24, 24.5556, 28.2222, 28.7778, 18.7778], atol=5e-5)
    assert_allclose(cells["sd"], 3.64676, atol=5e-6)
    margins = fit.means("tension", at=order)
    assert_allclose(margins["mean"], [36.3889, 26.3889, 21.6667], atol=5e-5)
    assert_allclose(margins["sd"], 2.57865, atol=5e-6)
    pairs = fit.contrasts("wool", by="tension", at=order)
    assert list(pairs["contrast"] + pairs["tension"]) == ["A - BL", "A - BM", "A - BH"]
    assert_allclose(pairs["mean"], [16.33333, -4.77778, 5.77778], atol=5e-6)
    assert_allclose(pairs["sd"], 5.1573, atol=5e-5)
    assert not any(table["extrapolating"].any() for table in (cells, margins, pairs))


def test_pigs(fitted):
    fit = fitted("pigs", "log(conc) ~ source + C(percent)", 0.115127992)
    means, ratios = fit.means("source"), fit.contrasts("source", scale="response")
    assert_allclose(means["mean"], [3.39449, 3.79677, 3.66726], atol=5e-6)
    assert_allclose(means["sd"], [0.0366812, 0.0393828, 0.0374480], atol=5e-8)
    assert list(ratios["contrast"]) == ["fish / skim", "fish / soy", "skim / soy"]
    assert_allclose(ratios["median"] ** [1, 1, -1], [0.668795, 0.761270, 0.878526], atol=5e-7)
    assert not means["extrapolating"].any()


def test_fiber(fitted):
    slopes = fitted("fiber", "strength ~ diameter * machine", 1.67493655).slopes(
        "diameter", by="machine"
    )
    assert_allclose(slopes["mean"], [1.104278, 0.857143, 0.864197], atol=1e-6)
    assert_allclose(slopes["sd"], [0.193663, 0.223823, 0.208071], atol=5e-7)
    assert not slopes["extrapolating"].any()


def test_differences_of_differences_and_contrasts_by_weights(fitted):
    fit, order = fitted("warpbreaks", "breaks ~ wool * tension", 10.940284), {"tension": [*"LMH"]}
    both = fit.contrasts(["wool", "tension"], at=order)
    assert list(both["contrast"]) == [f"(A - B) by ({x})" for x in ("L - M", "L - H", "M - H")]
    assert_allclose(both["mean"], [21.1, 10.6, -10.6], atol=0.05)
    assert_allclose(both["sd"], 7.29, atol=0.005)
    weights = {"linear": [-1, 0, 1], "bend": pd.Series({"M": -2, "H": 1, "L": 1})}
    shapes = fit.contrasts("tension", at=order, weights=weights)
    assert_allclose(shapes[["mean", "sd"]], [[-14.72, 3.65], [5.28, 6.32]], atol=0.005)


def test_contrasts_against_a_control(fitted):
    found = fitted("PlantGrowth", "weight ~ group", 0.623374627).contrasts("group", against="ctrl")
    assert list(found["contrast"]) == ["trt1 - ctrl", "trt2 - ctrl"]
    assert_allclose(found[["mean", "sd"]], [[-0.371, 0.279], [0.494, 0.279]], atol=5e-4)


def test_joint_tests(fitted):
    found = fitted("warpbreaks", "breaks ~ wool * tension", 10.940284).terms()
    assert list(found["df"]) == [1, 2, 2]
    ratios = stats.chi2.isf(found["tail_probability"], found["df"]) / found["df"]
    assert_allclose(ratios, [3.765, 8.498, 4.189], atol=5e-4)
