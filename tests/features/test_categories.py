import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (pd.Series(["b", "a", "b"], dtype=object), ("a", "b")),
        (pd.Series(["b", "a", "b"], dtype="string"), ("a", "b")),
        (pd.Series([True, False, True]), (False, True)),
        (pd.Series([True, False, True], dtype="boolean"), (False, True)),
        (pd.Series([True, False, True], dtype=object), (False, True)),
        (pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"]), ("lo", "hi")),
        (pd.Categorical([10, 2, 10]), (2, 10)),
        (pd.cut([3, 1, 3], [0, 2, 4]), ("(0, 2]", "(2, 4]")),
    ],
)
def test_levels_are_those_that_occur_and_design_accepts_them(freeze, column, levels):
    features = freeze("y ~ g", g=column)
    assert features.levels == {"g": levels}
    assert features.names == ("Intercept", f"g[T.{levels[1]}]")
    assert_array_equal(features.design(pd.DataFrame({"g": column}))[:, 1], [1, 0, 1])
    assert_array_equal(features.design(pd.DataFrame({"g": levels}))[:, 1], [0, 1])


def test_one_and_one_point_zero_are_one_level(freeze):
    features = freeze("y ~ C(k)", k=[1.0, 2.0, 2.5])
    assert features.names == ("Intercept", "C(k)[T.2]", "C(k)[T.2.5]")
    assert_array_equal(features.design(pd.DataFrame({"k": [2, 1]})), [[1, 1, 0], [1, 0, 0]])


def test_long_integer_codes_stay_distinct(design):
    assert_array_equal(design("C(k)", k=[2**60, 2**60 + 1]), np.eye(2))


@pytest.mark.parametrize("option", ["reference='b'", "ref='b'", "Treatment(reference='b')"])
def test_the_reference_level_can_be_chosen(freeze, option):
    features = freeze(f"y ~ C(g, {option})", g=["a", "b", "c"])
    assert_array_equal(features.design(pd.DataFrame({"g": ["b", "a"]})), [[1, 0, 0], [1, 1, 0]])


def test_listed_levels_need_no_rows(freeze):
    features = freeze("y ~ x + C(g, levels=['b', 'a'])", pd.DataFrame(columns=["y", "x", "g"]))
    assert features.levels == {"g": ("b", "a")}
    assert features.numeric_columns == ("x",)


def test_a_category_can_be_compared_with_a_level(freeze):
    frame = pd.DataFrame({"g": ["a", "b", "c"], "on": [True, False, True], "x": [1, 2, 3]})
    features = freeze("y ~ 0 + I(g != 'b') + I(x * (on == False)) + C(x > 2)", frame)
    assert_array_equal(features.design(frame), [[1, 0, 1, 0], [0, 2, 1, 0], [1, 0, 0, 1]])
    assert features.levels == {"g": ("a", "b", "c"), "on": (False, True)}
    assert features.numeric_columns == ("x",)


@pytest.mark.parametrize("term", ["g", "0 + g", "C(g)", "I(g == 'a')"])
def test_an_unseen_level_is_named_and_never_coded_as_the_baseline(freeze, term):
    with pytest.raises(ValueError, match="'g' has the unseen level 'c' at row 1"):
        freeze(f"y ~ {term}", g=["a", "a", "b"]).design(pd.DataFrame({"g": ["a", "c"]}))


@pytest.mark.parametrize(
    ("fitted", "later", "cause"),
    [
        (["1", "2"], [1], "'g' has the unseen level 1 .*levels are text"),
        ([1, 2], ["1"], "'g' has the unseen level '1' .*levels are numbers"),
        ([0, 1], [True], "'g' has the unseen level True .*levels are numbers"),
        (["a", "b"], ["a", None], "'g' has no value at row 1"),
        ([1, 2], [np.inf], "'g' is inf at row 0"),
    ],
)
def test_values_of_another_kind_are_refused(freeze, fitted, later, cause):
    with pytest.raises(ValueError, match=cause):
        freeze("y ~ C(g)", g=fitted).design(pd.DataFrame({"g": later}))


@pytest.mark.parametrize(
    ("term", "g", "cause"),
    [
        ("g", [f"id{i}" for i in range(5_000)], "In g, .* more levels than the limit of 2,000"),
        ("g", ["a", "a"], "one level 'a'"),
        ("g", pd.Series([], dtype="string"), "levels="),
        ("g", ["a", 1], "'g' holds values of type int and str"),
        ("C(g, reference='c')", ["a", "b"], "'c' is not among 'a', 'b'"),
        ("I(g == 'c')", ["a", "b"], "'c' is not among 'a', 'b'"),
        ("C(g, levels=['a', 'a'])", ["a"], "twice"),
        ("C(g, levels=['a', 1])", ["a"], "all text"),
        ("C(g, levels='ab')", ["a"], "a list"),
    ],
)
def test_levels_that_cannot_be_frozen_are_refused(freeze, term, g, cause):
    with pytest.raises(ValueError, match=cause):
        freeze(f"y ~ {term}", g=g)
