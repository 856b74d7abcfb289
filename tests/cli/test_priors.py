import pytest

from truepost.cli.options import priors_of


def test_a_name_runs_to_the_last_equals_sign():
    found = priors_of(["wt=-5,0.5", "bs(x, df=4) = 0, 1e3", "treat=flat"])
    assert found == {"wt": (-5, 0.5), "bs(x, df=4)": (0, 1000), "treat": "flat"}


@pytest.mark.parametrize("options", [["wt"], ["wt=1"], ["wt=a,b"], ["=0,1"], ["a=flat", "a=0,1"]])
def test_a_malformed_prior_is_refused(options):
    with pytest.raises(ValueError, match=r"NAME=MEAN,SD|two priors"):
        priors_of(options)
