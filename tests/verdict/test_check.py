import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, stats

import truepost
from tests import textbook
from truepost.verdict.judge import judge_scores

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

MEAN, SD = np.array([3 / 2, 5 / 3]), np.sqrt([1 / 4, 1 / 3])


@pytest.fixture
def exact(three_rows):
    return truepost.fit("y ~ x", three_rows, prior_precision=1, noise_sd=1).posterior


@pytest.fixture(scope="module")
def learned():
    frame, formula = textbook.random_table(0, 10, 2)
    posterior = truepost.fit(formula, frame, shrink=True).posterior
    return posterior, posterior.draws((4, 1000), seed=0)


def white(seed=0, length=1000, autocorrelation=0.0):
    """Standard normal AR(1) chains, made without the code under test."""
    shocks = np.random.default_rng(seed).standard_normal((4, length + 1000, 2))
    gain = np.sqrt(1 - autocorrelation**2)
    return signal.lfilter([gain], [1, -autocorrelation], shocks, axis=1)[:, 1000:]


def judge(scores, exact):
    return truepost.check({"w": MEAN + SD * scores}, exact)


def test_exact_draws_agree_and_the_verdict_states_its_sensitivity(exact):
    verdict = judge(white(), exact)
    assert (verdict.status, verdict.exit_status) == ("agrees", 0)
    assert f"shift of {verdict.smallest_shift:.2f} sd" in verdict.message


def test_errors_of_the_stated_size_are_seen_about_95_times_in_100(exact):
    stated = judge(white(), exact)
    shift, scale = [stated.smallest_shift, 0], [1 + stated.smallest_scale_error, 1]
    seen = [judge(white(seed) + shift, exact).status for seed in range(1, 11)]
    seen += [judge(white(seed) * scale, exact).status for seed in range(11, 21)]
    assert seen.count("disagrees") >= stats.binom.ppf(0.002, 20, 0.95)


@pytest.mark.parametrize(
    ("fault", "finding", "cause"),
    [
        (lambda z: z * 1.3, "the sd is", "variance"),
        (lambda z: z * np.sqrt(2), "the sd is", "β = 1/(2σ²)"),
        (lambda z: z * 0.8, "the sd is", "too narrow"),
        (lambda z: z + np.array([0, 0.15]), "w[x]: the mean is", "another prior"),
        (lambda z: z @ [[1, 0.5], [0, 0.75**0.5]], "w[x]: the correlation is 0.", "together"),
        (lambda z: np.clip(z, -2.3, 2.3) / 0.98, "tails", "the tails are wrong"),
    ],
)
def test_a_fault_is_named_with_its_likely_cause(exact, fault, finding, cause):
    verdict = judge(fault(white()), exact)
    assert (verdict.status, verdict.exit_status) == ("disagrees", 1)
    assert any(finding in text for text in verdict.findings)
    assert cause in verdict.cause


def test_too_few_draws_are_inconclusive(exact):
    verdict = judge(white(length=50), exact)
    assert (verdict.status, verdict.exit_status) == ("inconclusive", 3)
    assert "effective draws" in verdict.message


def test_chains_that_are_each_stuck_somewhere_plausible_are_inconclusive(exact):
    verdict = judge(white()[:, :1] + 0.01 * white(1), exact)
    assert verdict.status == "inconclusive"
    assert "not mixed" in verdict.message


def test_a_chain_that_never_moves_is_not_passed(exact):
    assert judge(np.zeros((4, 500, 2)), exact).status != "agrees"


def test_one_long_chain_is_enough(exact):
    assert judge(white().reshape(1, -1, 2), exact).status == "agrees"


@pytest.mark.parametrize("autocorrelation", [-0.5, 0.9])
def test_autocorrelation_raises_no_more_false_alarms_than_allowed(exact, autocorrelation):
    chains = ({"w": MEAN + SD * white(seed, 500, autocorrelation)} for seed in range(30))
    alarms = [truepost.check(w, exact, false_alarm_rate=0.05).status == "disagrees" for w in chains]
    assert sum(alarms) <= stats.binom.isf(0.002, 30, 0.05)


def test_learned_scales_agree_with_or_without_their_draws(learned):
    posterior, draws = learned
    assert truepost.check(draws, posterior).status == "agrees"
    assert truepost.check({"w": draws["w"]}, posterior).status == "agrees"


def test_a_gaussian_with_the_right_moments_is_not_the_mixture(learned):
    posterior, _ = learned
    w = np.random.default_rng(0).multivariate_normal(
        posterior.mean, posterior.covariance, (4, 4000)
    )
    assert truepost.check({"w": w}, posterior).status == "disagrees"


def test_a_wrong_correlation_is_seen_without_the_scales(learned):
    posterior, draws = learned
    w = draws["w"].copy()
    w[..., 0] = w[::-1, :, 0]
    assert truepost.check({"w": w}, posterior).status == "disagrees"


def test_weights_must_go_with_their_own_draws_of_the_noise(learned):
    posterior, draws = learned
    shuffled = draws | {"noise_sd": draws["noise_sd"][::-1]}
    assert truepost.check(shuffled, posterior).status == "disagrees"


def test_a_wrong_scale_is_named(learned):
    posterior, draws = learned
    verdict = truepost.check(draws | {"prior_sd": draws["prior_sd"] * 1.2}, posterior)
    assert verdict.findings[0].startswith("prior_sd")
    assert "Jacobian" in verdict.cause


def test_the_variance_split_is_recomputed_from_the_draws(learned):
    posterior, draws = learned
    table = truepost.check(draws, posterior).comparisons.set_index(["quantity", "statistic"])
    name, row = next(iter(posterior.probes.items()))
    epistemic = table.loc[(name, "epistemic variance")]
    assert_allclose(epistemic["sampled"], np.var(draws["w"] @ row))
    assert_allclose(epistemic["exact"], row @ posterior.covariance @ row)
    aleatoric = table.loc[("noise_sd", "aleatoric variance")]
    assert_allclose(aleatoric["sampled"], np.mean(draws["noise_sd"] ** 2))


def test_projections_find_a_joint_error_among_many_weights():
    frame, formula = textbook.random_table(0, 400, 60)
    posterior = truepost.fit(formula, frame, prior_sd=1, noise_sd=1).posterior
    w = posterior.draws((4, 800), seed=0)["w"]
    assert truepost.check({"w": w}, posterior).status == "agrees"
    w[..., 30:] = w[::-1, :, 30:]
    assert truepost.check({"w": w}, posterior).status == "disagrees"


def test_several_outputs_are_judged_together_and_named():
    frame, _ = textbook.random_table(0, 20, 2)
    posterior = truepost.fit("y + x1 ~ x0", frame).posterior
    draws = posterior.draws((4, 1000), seed=0)
    assert truepost.check(draws, posterior).status == "agrees"
    draws["w"][..., 1, 1] += 0.3 * posterior.sd[1, 1]
    assert truepost.check(draws, posterior).findings[0].startswith("x1: w[x0]")


def test_labels_and_not_positions_match_the_weights(exact):
    w = xr.DataArray(
        MEAN + SD * white(), dims=("chain", "draw", "k"), coords={"k": ["Intercept", "x"]}
    )
    reordered = w.isel(k=[1, 0]).transpose("k", "draw", "chain")
    assert truepost.check(reordered.to_dataset(name="w"), exact).status == "agrees"


@pytest.mark.parametrize(
    ("draws", "cause"),
    [
        ({"beta": np.zeros((4, 100, 2))}, "beta"),
        ({"w": np.zeros((4, 100, 3))}, "shape"),
        ({"w": np.zeros((4, 3, 2))}, "at least"),
        ({"w": np.full((4, 100, 2), np.nan)}, "NaN"),
        (np.zeros((4, 100, 2)), "DataTree"),
    ],
)
def test_draws_that_cannot_be_judged_are_refused(exact, draws, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.check(draws, exact)


def test_a_misnamed_variable_is_no_clean_pass(learned):
    posterior, draws = learned
    with pytest.warns(UserWarning, match="misnamed.*Not in the draws: w.*Not checked: beta"):
        verdict = truepost.check({"beta": draws["w"], "noise_sd": draws["noise_sd"]}, posterior)
    assert verdict.message.startswith("The draws of noise_sd alone agree")


def test_columns_numbered_after_an_underscore_are_matched(exact):
    w = MEAN + SD * white()
    assert truepost.check({"w_0": w[..., 0], "w_1": w[..., 1]}, exact).status == "agrees"
    assert truepost.check({"w_0": w[..., 0], "w_1": w[..., 1] + 1}, exact).status == "disagrees"


@pytest.mark.parametrize(("correlation", "status"), [(0.6, "consistent"), (0.4, "disagrees")])
def test_the_score_identities_see_a_wrong_correlation_among_few_values(correlation, status):
    drawn, right = (np.array([[1, r, 0], [r, 1, 0], [0, 0, 1]]) for r in (correlation, 0.6))
    free = np.random.default_rng(0).multivariate_normal(np.zeros(3), drawn, (4, 2000))
    verdict = judge_scores(["a", "b", "c"], free, -free @ np.linalg.inv(right), 0, 1e-5)
    assert verdict.status == status
