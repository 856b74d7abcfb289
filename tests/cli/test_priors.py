import pytest

import truepost
from tests.cli.test_long_tables import QUICK, in_small_blocks, table, text
from truepost.cli.options import priors_of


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


def test_a_name_runs_to_the_last_equals_sign():
    found = priors_of(["wt=-5,0.5", "bs(x, df=4) = 0, 1e3", "treat=flat"])
    assert found == {"wt": (-5, 0.5), "bs(x, df=4)": (0, 1000), "treat": "flat"}


@pytest.mark.parametrize("options", [["wt"], ["wt=1"], ["wt=a,b"], ["=0,1"], ["a=flat", "a=0,1"]])
def test_a_malformed_prior_is_refused(options):
    with pytest.raises(ValueError, match=r"NAME=MEAN,SD|two priors"):
        priors_of(options)
