import pickle
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", 9),
        ("I(1 + 2*x^2)", 19),
        ("I(-x^2)", -9),
        ("I(2^x^2)", 512),
        ("I(x^-1)", 1 / 3),
        ("I(x**50)", 3.0**50),
        ("I(x % 2 + x // 2)", 2),
        ("I((x > 2) + (x >= 3) - (x == 4))", 2),
        ("cos(pi * x)", -1),
        ("log2(1 + abs(-x))", 2),
        ("np.log1p(sqrt(3 * x))", np.log(4)),
    ],
)
def test_arithmetic_on_integers_is_real_arithmetic(design, term, expected):
    assert_allclose(design(term, x=np.array([3], dtype=np.int8)), [[expected]])


def test_raw_powers_of_integers_do_not_wrap_around(design):
    assert_allclose(design("poly(x, 10, raw=True)", x=[2020])[0, -1], float(2020**10))


@pytest.mark.parametrize(
    "x", [pd.array([1, 2]), np.float32([1, 2]), pd.Series([Decimal(1), Decimal(2)])]
)
def test_every_kind_of_number_becomes_float64(design, x):
    assert_array_equal(design("x", x=x), np.array([[1.0], [2.0]]), strict=True)


_NAMES = "a b|<b>|$x^$|a/b|a, b|class|1|é|e\u0301|ﬁ|log|C|pi|True|it's|a\\|~|f0|_0|.|x)|"


@pytest.mark.parametrize("name", _NAMES.split("|"))
def test_a_name_in_backticks_may_hold_anything(freeze, name):
    frame = pd.DataFrame({name: [1.0, 3.0], "a_b": [10.0, 30.0]})
    features = freeze(f"y ~ `{name}` + center(`{name}`) + center(a_b) + log(`{name}`)", frame)
    assert features.names[1] == unicodedata.normalize("NFC", name)
    later = pd.DataFrame({name: [5.0], "a_b": [0.0]})
    assert_allclose(features.design(later), [[1, 5, 3, -20, np.log(5)]])
    assert type(features).from_json(features.to_json()) == features


def test_a_column_may_share_its_name_with_a_function_or_a_constant(design):
    found = design("log(log) + C + I(pi * np.pi)", log=[np.e], C=[2], pi=[3])
    assert_allclose(found, [[1, 2, 3 * np.pi]])


def test_columns_labelled_by_integers_are_found(freeze):
    frame = pd.DataFrame([[1.0, 2.0]])
    assert_array_equal(freeze("y ~ .", frame).design(frame), [[1, 1, 2]])


def test_design_needs_no_response_and_keeps_rows_in_order(freeze, three_rows):
    later = pd.DataFrame({"x": [3, 0, 3]}, index=[5, 5, 1])
    assert_array_equal(freeze("y ~ x", three_rows).design(later), [[1, 3], [1, 0], [1, 3]])
    assert_array_equal(freeze("y ~ 1", three_rows).design(later), np.ones((3, 1)))


@pytest.mark.parametrize(
    ("term", "bad", "cause"),
    [
        ("x", np.nan, "'x' has no value at row 17"),
        ("x", pd.NA, "'x' has no value at row 17"),
        ("x", np.inf, "'x' is inf at row 17"),
        ("log(x)", 0, r"log\(x\) is -inf at row 17, where x = 0"),
        ("exp(log(x))", 0, r"log\(x\) is -inf at row 17"),
        ("sqrt(x)", -1, r"sqrt\(x\) is undefined at row 17, where x = -1"),
        ("exp(x)", 1000, r"exp\(x\) is inf at row 17, where x = 1000"),
        ("poly(x, 2)", 1e200, r"poly\(x, 2\) is inf at row 17"),
        ("x:abs(x)", 1e200, r"x:abs\(x\) is inf at row 17"),
        ("x", "1,5", "'x' holds values of type int and str"),
    ],
)
def test_a_bad_value_is_named_with_its_row_and_never_dropped(freeze, term, bad, cause):
    with pytest.raises(ValueError, match=cause):
        freeze(f"y ~ {term}", x=[1, 2, 3]).design(pd.DataFrame({"x": [1, bad]}, index=[4, 17]))


def test_a_missing_value_in_a_nullable_column_is_named(freeze):
    with pytest.raises(ValueError, match="'x' has no value at row 1"):
        freeze("y ~ x", x=[1]).design(pd.DataFrame({"x": pd.array([1, None])}))


def test_rows_from_a_file_are_called_lines(freeze):
    frame = pd.DataFrame({"y": [1, 0]}, index=pd.Index([2, 17], name="line"))
    with pytest.raises(ValueError, match=r"log\(y\) is -inf at line 17"):
        freeze("log(y) ~ 1", frame).response(frame)


def test_a_numeric_column_that_arrives_as_text_is_refused(freeze):
    with pytest.raises(ValueError, match=r"'x' holds text.*'2o' at row 1.*must hold numbers"):
        freeze("y ~ x", x=[1, 2]).design(pd.DataFrame({"x": ["1", "2o"]}))


def test_a_missing_column_is_named(freeze):
    with pytest.raises(ValueError, match="no column 'mass'; did you mean 'Masse'"):
        freeze("y ~ mass", mass=[1]).design(pd.DataFrame({"Masse": [1]}))


@pytest.mark.parametrize(
    ("response", "y"),
    [("y", ["a", "b"]), ("y", [True, False]), ("y", pd.Categorical([1, 2])), ("C(y)", [1, 2])],
)
def test_a_categorical_response_is_refused(freeze, response, y):
    with pytest.raises(ValueError, match="regression needs a column of numbers"):
        freeze(f"{response} ~ 1", y=y)


_DAYS = pd.date_range("2020-01-01", periods=2)


@pytest.mark.parametrize(
    "t", [_DAYS, _DAYS.date, _DAYS.as_unit("s"), _DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")]
)
def test_dates_count_as_days_since_1970(freeze, design, t):
    assert design("t", t=t).ravel().tolist() == [50 * 365 + 12, 50 * 365 + 13]
    features = freeze("y ~ t", t=t)
    assert features.from_json(features.to_json()).dates == ("t",)


def test_dates_as_a_category_go_by_their_iso_text(freeze):
    features = freeze("y ~ C(t)", t=_DAYS)
    assert (features.levels, features.dates) == ({"t": ("2020-01-01", "2020-01-02")}, ())


def test_durations_are_refused_with_a_way_forward(freeze):
    with pytest.raises(ValueError, match=r"'t' holds durations.*convert it"):
        freeze("y ~ t", t=_DAYS - _DAYS[0])


@pytest.mark.parametrize(
    "terms",
    [
        "rbf(x, 2000)",
        "rbf(x, 1000):rbf(x, 999):rbf(x, 998)",
        ":".join(f"C(x + {i})" for i in range(30)),
    ],
)
def test_too_wide_a_design_is_refused_before_it_is_built(freeze, terms):
    with pytest.raises(ValueError, match="limit of 2,000 design columns"):
        freeze(f"y ~ {terms}", x=[0, 1])


def test_features_are_equal_only_if_all_that_is_frozen_is(freeze):
    text = "y ~ rbf(x, 3) + g"
    features = freeze(text, x=[0, 1, 2], g=["a", "b", "a"])
    same = freeze("y~rbf(x,3)+g", x=[2.0, 0.0], g=["b", "a"])
    assert features == same == pickle.loads(pickle.dumps(features))
    assert hash(features) == hash(same)
    assert features != freeze(text, x=[0, 3], g=["a", "b"])
    assert features != freeze(text, x=[0, 2], g=["A", "b"])
    assert features != freeze(f"log(y){text[1:]}", x=[0, 2], g=["a", "b"])
