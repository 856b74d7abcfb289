from dataclasses import replace

import numpy as np
import pytest

import truepost
from truepost.cli.results import as_json, show_results


def test_a_gp_term_shows_its_length_scales_and_not_its_weights(mcycle, capsys):
    fit = truepost.fit("accel ~ gp(times, length_scale=4.5, centres=20) + times", mcycle)
    show_results(fit, None)
    text = capsys.readouterr().out
    assert fit.features.notes[0] in text
    assert "times 4.5" in text
    assert f"sd of its {len(fit.features.kernels[0])} weights" in text
    assert "[1]" not in text
    line = next(line for line in text.splitlines() if line.startswith("times"))
    slope = fit.posterior.mean[fit.features.names.index("times")]
    assert float(line.split()[1]) == pytest.approx(slope, rel=1e-3)
    result = as_json(fit, None)
    assert list(result["length_scales"].values()) == [{"times": 4.5}]
    (term,) = result["length_scales"]
    expected = fit.posterior.summary().loc[f"sd({term})", ["q5", "median", "q95"]]
    assert result["smooths"] == {term: expected.to_dict()}
    assert len(result["coefficients"]) == len(fit.features.names)


def test_a_judgement_on_a_sample_of_the_rows_says_so(capsys):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    whole = truepost.fit("y ~ x", {"x": x, "y": x + x**2 + noise}, prior_sd=9)
    fit = replace(whole, table=whole.table[::10], rows=whole.rows[::10])
    show_results(fit, None)
    text = capsys.readouterr().out
    assert "(3000 rows)" in text
    assert "judged on a random 300 of the 3,000 rows" in text
    assert "nan" not in text
    result = as_json(fit, None)
    assert (result["rows"], result["judged_rows"], result["model_fits"]) == (3000, 300, False)
