import pytest

import truepost
from tests.cli.test_long_tables import QUICK, in_small_blocks, table, text


def test_a_long_file_takes_priors_by_name(command, tmp_path):
    (tmp_path / "long.csv").write_text(text())
    priors = ("--prior", "x=0.1,0.001", "--prior", "g=flat")
    with in_small_blocks():
        found = command("fit", "long.csv", "y ~ x + g", *priors, *QUICK).json
    frame = table().astype({"x": float, "y": float})
    with pytest.warns(truepost.FitWarning, match="x conflicts with the data"):
        held = truepost.fit("y ~ x + g", frame, priors={"x": (0.1, 0.001), "g": "flat"})
    means = [each["mean"] for each in found["coefficients"].values()]
    assert means == pytest.approx(held.posterior.mean, rel=1e-9)


def test_a_name_runs_to_the_last_equals_sign(command):
    priors = ("--prior", "poly(x, 1, raw=True) = (7, 1e-9)", "--prior", "Intercept=flat")
    formula = "y ~ poly(x, 1, raw=True)"
    found = command("fit", "three.csv", formula, "--noise-sd", 1, *priors, *QUICK).json
    assert [each["mean"] for each in found["coefficients"].values()] == pytest.approx([2, 7])


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        (["x"], "NAME=MEAN,SD"),
        (["x=1"], "mean and an sd"),
        (["x=a,b"], "NAME=MEAN,SD"),
        (["=0,1"], "NAME=MEAN,SD"),
        (["x=flat", "x=0,1"], "twice"),
    ],
)
def test_a_malformed_prior_is_refused(command, priors, cause):
    outcome = command("fit", "three.csv", "y ~ x", *(f"--prior={text}" for text in priors), *QUICK)
    assert outcome.status == 2
    assert cause in outcome.err
