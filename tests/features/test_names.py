import unicodedata

import pandas as pd
import pytest

from truepost.features import Formula, needs_of


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize("column", ["GRÖSSE", "Größe ", decomposed("größe")])
@pytest.mark.parametrize(
    "typed", ["größe", decomposed("größe"), "größe".encode().decode("ascii", "surrogateescape")]
)
def test_a_column_goes_by_the_formulas_spelling(freeze, column, typed):
    features = freeze(f"y ~ {typed}", **{column: [1, 2]})
    assert features.names == ("Intercept", "größe")
    assert features.design(pd.DataFrame({column: [5]})).tolist() == [[1, 5]]


def test_an_exact_spelling_wins_and_a_tie_is_refused(freeze, design):
    assert design("t + T", T=[1], t=[2]).tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="2 columns named 'AB', 'Ab'"):
        freeze("y ~ ab", AB=[1], Ab=[2])


def test_one_column_never_stands_for_two(freeze):
    with pytest.raises(ValueError, match="no column 'T'"):
        freeze("y ~ t + T", T=[1], t=[2]).design(pd.DataFrame({"t": [1]}))


def test_the_dot_leaves_out_a_respelt_column():
    assert Formula.parse("y ~ . - id", ["Y", "ID", "x"]).predictor_columns == ("x",)


def test_a_level_is_the_same_in_either_unicode_form(freeze):
    features = freeze("y ~ g", g=[decomposed("ä"), "b", "ä"])
    assert features.levels == {"g": ("b", "ä")}
    assert features.design(pd.DataFrame({"g": [decomposed("ä")]})).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1.5", "2", "3.o"], "mostly numbers.*'3.o' at row 2"),
        (["1,5", "2,5"], "mostly numbers"),
        (["2024-01-01", "2024-01-02"], "dates as text"),
    ],
)
def test_unparsed_text_is_a_category_only_when_declared(freeze, values, cause):
    with pytest.raises(ValueError, match=cause):
        freeze("y ~ x", x=values)
    assert len(freeze("y ~ C(x)", x=values).names) == len(values)


def test_each_column_needs_what_its_strictest_use_does():
    texts = ["y ~ a + log(b) + b + C(c) + I(d == '1')", "y ~ c + C(e, levels=['01', '02'])"]
    assert needs_of(Formula.parse(text, "yabcde") for text in texts) == {
        "y": "numbers",
        "a": "anything",
        "b": "quantity",
        "c": "category",
        "d": "text",
        "e": "text",
    }
