"""Names, order and values of the design, held to formulaic's on formulas that it gets right."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepost.features import Features, Formula

_rng = np.random.default_rng(0)
ROWS = 400
TABLE = pd.DataFrame(
    {
        "y": _rng.normal(size=ROWS),
        "x": _rng.uniform(1, 3, ROWS),
        "z": _rng.normal(size=ROWS),
        "k": _rng.integers(1, 4, ROWS),
        "g": pd.Series(_rng.choice(["b", "a", "c"], ROWS), dtype=object),
        "h": pd.Series(_rng.choice(["u", "v"], ROWS), dtype=object),
        "a b": _rng.uniform(1, 2, ROWS),
    }
)


def assert_as_formulaic(text):
    features = Features.freeze(Formula.parse(text, TABLE.columns), TABLE)
    expected = formulaic.model_matrix(text, TABLE)
    assert features.names == tuple(expected.rhs.columns)
    assert features.responses == tuple(expected.lhs.columns)
    np.testing.assert_allclose(features.design(TABLE), expected.rhs.to_numpy(float), atol=1e-12)
    np.testing.assert_allclose(features.response(TABLE), expected.lhs.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ 1",
        "y ~ x",
        "y ~ x - 1",
        "y ~ -1 + x",
        "y ~ x + -1",
        "y ~ 0 + x + 1",
        "y ~ .",
        "y ~ . - g - k",
        "y ~ 0 + .",
        "y + log(x) ~ z",
        "scale(y) ~ center(x) + scale(z) + I(center(x)**2)",
        "y ~ x:z + g + x",
        "y ~ 0 + g + h",
        "y ~ g:h",
        "y ~ 0 + g:h",
        "y ~ g*h*x",
        "y ~ g/x",
        "y ~ x %in% g",
        "y ~ (g + h + x + z)^3 - g:h",
        "y ~ (x + z)**2",
        "y ~ x*z:g + h",
        "y ~ (g + h)/x*z",
        "y ~ (x + z) %in% (g + h)",
        "y ~ (x + z + k)^2:g",
        "y ~ z:x + x*z - (x + - x + z)",
        "y ~ -1 + x - 0",
        "y ~ C(k) + C(g, levels=['c', 'a', 'b'])",
        "y ~ C(g, contr.treatment('b'))*x",
        "y ~ 0 + C(g, contr.treatment(base='c'))",
        "y ~ poly(x, 4) + poly(z, degree=3, raw=True)",
        "y ~ poly(scale(x), 2):g",
        "y ~ bs(x, df=7)*h",
        "y ~ bs(x, 5, degree=1) + bs(z)",
        "y ~ bs(x, df=4, degree=0)",
        "y ~ bs(x, knots=[1.5, 2], lower_bound=0, upper_bound=4)",
        "y ~ bs(x, df=6, include_intercept=True)",
        "y ~ 0 + bs(x, df=6, include_intercept=True)",
        "y ~ np.log(x) + exp(z) + log10(x) + np.sin(2*np.pi*x) + I(x/(1+z**2)) + I(x > 2)",
        "y ~ `a b` + log(`a b`):g",
    ],
)
def test_design_equals_formulaics(text):
    assert_as_formulaic(text)


_TERMS = st.lists(st.sampled_from(["g", "h", "C(k)", "x", "poly(z, 2)"]), min_size=1, unique=True)


@given(st.lists(_TERMS.map(":".join), min_size=1, max_size=4), st.sampled_from("01"))
def test_any_set_of_interactions_is_coded_as_formulaic_codes_it(terms, intercept):
    assert_as_formulaic(f"y ~ {intercept} + {' + '.join(terms)}")


def test_columns_of_a_local_basis_share_a_scale_group_and_others_do_not(freeze):
    features = freeze("y ~ poly(z, 2) + g + rbf(x, 3) + bs(z, df=3) + rbf(x, 2):h", TABLE)
    assert features.scale_groups == (0, 1, 2, 3, 4, 5, 5, 5, 6, 6, 6, 7, 7, 7, 7)


def test_the_intercept_comes_first_wherever_it_is_written(freeze):
    assert freeze("y ~ 0 + x + 1", TABLE).names == ("Intercept", "x")
    assert freeze("y ~ x", TABLE).has_intercept
    assert not freeze("y ~ 0 + g", TABLE).has_intercept


def test_names_that_would_collide_are_told_apart_by_backticks(freeze):
    frame = pd.DataFrame(dict.fromkeys(["y", "Intercept", "a", "b", "a:b", "log(y)"], (1.0, 2.0)))
    features = freeze("log(y) + `log(y)` ~ Intercept + `a:b` + a:b", frame)
    assert features.names == ("Intercept", "`Intercept`", "`a:b`", "a:b")
    assert features.responses == ("log(y)", "`log(y)`")


def test_each_gp_or_rbf_term_is_a_smooth_with_all_its_columns(freeze):
    gp = "gp(z, centres=[0, 1], kernel='gaussian', length_scale=1)"
    columns = {"x": range(8), "z": range(8), "a": [*"pq"] * 4, "b": [*"uuvv"] * 2}
    features = freeze(f"y ~ bs(x, df=3) + rbf(x, 3) + {gp} + a:b:rbf(x, 3)", **columns)
    assert features.smooths == {
        "rbf(x, 3)": range(4, 7),
        gp: range(7, 9),
        "a:b:rbf(x, 3)": range(9, 18),
    }
    assert len(features.names) == 18
