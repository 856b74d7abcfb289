import numpy as np
import pytest
import xarray as xr

from truepost.studies.classify.mixing import Mixing, judge_mixing

NO_DIVERGENCES = xr.DataTree.from_dict({"sample_stats": xr.Dataset({"diverging": False})})


def logits(weights):
    """Of one hidden unit, at two inputs."""
    a, b, v, c = np.split(weights, 4, axis=-1)
    return np.tanh(a * [-1, 2] + b) * v + c


def test_chains_in_mirror_modes_have_mixed_on_predictions_but_not_on_weights():
    weights = np.random.default_rng(0).normal([1, 0.5, 2, 0], 0.1, (4, 2000, 4))
    weights[:2, :, :3] *= -1
    assert not Mixing.of(weights, NO_DIVERGENCES).mixed
    assert Mixing.of(logits(weights), NO_DIVERGENCES).mixed
    weights[0, :, 3] += 0.3
    assert not Mixing.of(logits(weights), NO_DIVERGENCES).mixed


@pytest.mark.parametrize(
    "bad", [Mixing(1.02, 900, 0), Mixing(1.0, 399, 0), Mixing(1.0, 900, 1), Mixing(np.nan, 900, 0)]
)
def test_one_bad_run_is_reported(bad):
    good = Mixing(1.005, 900, 0)
    assert "has mixed on the predictions in all of 2 runs" in judge_mixing([good, good])
    assert "NOT mixed on the predictions in 1 of 2 runs" in judge_mixing([good, bad])
