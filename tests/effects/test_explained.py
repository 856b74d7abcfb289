import numpy as np
import pytest

import truepost

DRAWS = 40_000


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "z"}, {"noise": "~ z", "seed": 0}],
    ids=["plain", "weights", "noise"],
)
def test_r2_of_a_saved_fit_is_that_of_draws_on_the_rows(trial, tmp_path, options):
    fit = truepost.fit("y ~ a + x", trial[:30], **options)
    fit.save(tmp_path)
    found, rows = truepost.load(tmp_path).r2(), fit.rows
    fitted = fit.posterior.draws(DRAWS, seed=1)["w"] @ rows.design.T

    def variance(values):
        centred = values - np.average(values, 1, rows.weights)[:, None]
        return np.average(centred**2, 1, rows.weights)

    shares = variance(fitted) / (variance(fitted) + variance(rows.response.T - fitted))
    error = shares.std() / np.sqrt(DRAWS)
    # An importance sample's own error is in its nodes, which draws do not use.
    error = np.hypot(error, fit.posterior.standard_error * shares.std())
    assert abs(found.mean - shares.mean()) < 4 * error
    assert abs(found.sd - shares.std()) < 4 * error
    assert abs(truepost.fit("y ~ a", trial[:30]).r2().mean - shares.mean()) > 4 * error


def test_with_almost_no_doubt_r2_is_that_of_least_squares(trial):
    found = truepost.fit("y + y2 ~ x", trial, prior_precision=0, noise_sd=1e-7).r2()
    assert found.mean == pytest.approx(trial[["y", "y2"]].corrwith(trial.x) ** 2)
    assert (found.sd < 1e-6).all()


def test_an_intercept_explains_nothing_and_a_constant_has_nothing_to_explain(trial):
    assert truepost.fit("y ~ 1", trial).r2().mean == pytest.approx(0, abs=1e-20)
    with pytest.raises(ValueError, match="does not vary"):
        truepost.fit("y ~ x", trial.assign(y=0.1), prior_sd=1, noise_sd=1).r2()
