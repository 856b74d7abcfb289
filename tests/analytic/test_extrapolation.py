import numpy as np
import pandas as pd
import pytest

import truepost


def fitted(terms, **columns):
    return truepost.fit(f"y ~ {terms}", pd.DataFrame(columns).assign(y=0), prior_sd=1, noise_sd=1)


def flags(fit, **columns):
    return fit.predict(columns).extrapolating.tolist()


def test_a_row_beyond_a_range_is_flagged_and_one_with_a_gap_is_not():
    fit = fitted("x", x=[-1, 0, 1])
    assert flags(fit, x=[-1.01, -1, 1, 1.01, np.nan]) == [True, False, False, True, False]


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-30)])
def test_a_new_combination_within_the_ranges_is_flagged_by_a_loaded_fit(tmp_path, offset, unit):
    a, b = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 200).T
    fitted("a + b", a=a * unit + offset, b=b).save(tmp_path)
    new = np.array([1.5, 1.5, 0]) * unit + offset
    assert flags(truepost.load(tmp_path), a=new, b=[1.5, -1.5, 0]) == [False, True, False]


@pytest.mark.parametrize("terms", ["g + x", "g*x"])
def test_a_value_that_only_another_level_had_is_flagged(terms):
    x = np.linspace(0, 1, 100)
    fit = fitted(terms, g=np.repeat(["a", "b"], 100), x=np.r_[x, x + 2])
    assert flags(fit, g=[*"ab"], x=[2.5, 2.5]) == [True, False]


def test_what_the_rows_never_showed_is_flagged():
    x = np.arange(20.0)
    assert flags(fitted("a + b", a=x, b=2 * x), a=[5, 5], b=[10, 10.1]) == [False, True]
    assert flags(fitted("g*h", g=[*"aabb"], h=[*"uvuu"]), g=[*"ab"], h=[*"vv"]) == [False, True]
    assert flags(fitted("C(g, levels=[1, 2])", g=[1, 1]), g=[1, 2]) == [False, True]
    assert flags(fitted("rbf(x, 9)", x=np.r_[x, x + 80]), x=[10, 50]) == [False, True]


@pytest.mark.parametrize("terms", ["poly(x, 10)", "bs(x, df=8)", "0 + g", "g + x", "g*x", "1"])
def test_rare_levels_and_the_ends_of_a_curve_are_not_flagged(terms):
    rows = {"x": np.linspace(0, 1, 200), "g": np.where(np.arange(200) % 40, "usual", "rare")}
    assert not any(flags(fitted(terms, **rows), **rows))


def test_rows_like_the_fitted_ones_are_flagged_about_as_often_as_they_leave_a_range():
    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        old, new = (dict(zip("abc", rng.normal(size=(3, n)), strict=True)) for n in (99, 1000))
        rates.append(np.mean(flags(fitted("a + b + c", **old), **new)))
    # Of 100 exchangeable values, any one is the least or the greatest with probability 2/100.
    assert abs(np.mean(rates) - (1 - 0.98**3)) < 3 * np.std(rates) / np.sqrt(40)
