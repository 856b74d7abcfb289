"""emmeans 1.8.4's figures. Its standard errors are posterior sds under a flat prior, given σ."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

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
