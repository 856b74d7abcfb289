"""Bambi's draws, put back as its PyMC model sampled them."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from truepost.checking.bambi import as_sampled, built
from truepost.verdict.draws import Draws


def test_offsets_are_recovered_when_a_group_and_its_sd_have_aliases():
    import bambi

    model = bambi.Model("y ~ (1|g)", pd.DataFrame({"y": [1.0, 2, 4, 3], "g": list("aabb")}))
    model.set_alias({"1|g": "effect", "sigma": "tau"})
    assert "effect_tau" in built(model).named_vars
    rng = np.random.default_rng(0)
    offsets, sds = rng.normal(size=(2, 100, 2)), rng.uniform(1, 2, (2, 100))
    draws = Draws.of({"effect": offsets * sds[..., None], "effect_tau": sds})
    assert_allclose(as_sampled(draws, model)[0].variables["effect_offset"], offsets)
