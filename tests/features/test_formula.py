import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truepost.features import Formula
from truepost.tables.names import find_columns

COLUMNS = ["y", "x", "z", "g", "Sepal.Length", "body mass"]
MANY = [f"v{i}" for i in range(2_500)]


def refusal(text, columns=COLUMNS):
    with pytest.raises(ValueError, match=r"[.?]$") as caught:
        Formula.parse(text, columns)
    message = str(caught.value)
    assert "\x1b" not in message
    assert "\n" not in message
    return message


def test_each_side_lists_its_columns_in_order_of_appearance():
    formula = Formula.parse("log(y) + `body mass` ~ g:I(z * x) + Sepal.Length + x", COLUMNS)
    assert formula.response_columns == ("y", "body mass")
    assert formula.predictor_columns == ("g", "z", "x", "Sepal.Length")


def test_a_dot_means_the_other_columns_and_a_removed_one_is_not_read():
    formula = Formula.parse("log(y) ~ . - g", COLUMNS)
    assert formula.predictor_columns == ("x", "z", "Sepal.Length", "body mass")


def test_spacing_does_not_change_a_formula():
    assert Formula.parse("y~I(x^2)", COLUMNS) == Formula.parse(" y ~\n{x ** 2} ", COLUMNS)
    assert Formula.parse("y ~ I(x^2)", COLUMNS) != Formula.parse("y ~ I(x^3)", COLUMNS)


def test_a_groups_effects_are_read_as_any_right_side_is():
    (group,) = Formula.parse("y ~ (-1 + {x + 1} || g)", COLUMNS).groups
    assert group.terms == Formula.parse("y ~ 0 + I(x + 1)", COLUMNS).terms
    assert (group.by, group.correlated) == (("g",), False)


def test_a_change_from_baseline_may_be_regressed_on_the_baseline():
    assert Formula.parse("I(y - x) ~ x", COLUMNS).response_columns == ("y", "x")


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "x.mean()",
        "x.real",
        "log(x).real",
        "I((x).real)",
        "x[0]",
        "I(x[0])",
        "I([x])",
        "mean(x)",
        "np.mean(x)",
        "I(np.e * x)",
        "eval('1')",
        "`log`(x)",
        "log(x)(z)",
        "I(*x)",
        "rbf(x, len('abc'))",
        "C(g, coding())",
        "__import__('math').sqrt(x)",
    ],
)
def test_what_is_not_listed_is_refused_with_the_list(term):
    assert "the functions I, log, log2" in refusal(f"y ~ {term}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one ~"),
        ("y + x", "one ~"),
        ("~ x", "one ~"),
        ("y ~", "one ~"),
        ("y ~ x ~ z", "one ~"),
        ("(y ~ x)", "outside brackets"),
        ("y ~ 0", "no terms"),
        ("y ~ x - x - 1", "no terms"),
        ("y ~ x + y", "predict itself"),
        ("log(y) ~ I(x * y)", "predict itself"),
        ("y + y ~ x", "twice"),
        ("y / x ~ z", "inside I()"),
        ("y - x ~ z", "inside I()"),
        ("y ~ x + 1 | g", "own brackets"),
        ("y ~ x^2", "I(x^2)"),
        ("y ~ x + x**3", "I(x^3)"),
        ("y ~ x^0.5", "I(x^0.5)"),
        ("y ~ x^-1", "I(x^n)"),
        ("y ~ x*x", "I(x^2)"),
        ("y ~ log(x)^2", "I(log(x)^2)"),
        ("y ~ (x + z)^1.5", "whole number"),
        ("y ~ (x + 1)^2", "inside I()"),
        ("y ~ 2*x", "I(2 * x)"),
        ("y ~ x:0", "I(2 * x)"),
        ("y ~ x - z", "I(a - b)"),
        ("y ~ -x", "I(a - b)"),
        ("y ~ x + (-z)", "I(a - b)"),
        ("y ~ (x + z):(1 | g)", "own brackets"),
        ("y ~ (x) (z)", "not allowed"),
        ("body (mass) ~ x", "`body mass`"),
        ("y ~ x > 0", "inside I()"),
        ("y ~ x +", "lacks a term"),
        ("y ~ x * * z", "lacks a term"),
        ("y ~ ()", "lacks a term"),
        ("y ~ body mass", "backticks"),
        ("y ~ log(x z)", "backticks"),
        ("y ~ 'body mass'", "backticks"),
        ("y ~ x$z", "backticks"),
        ("y ~ log(x", "closing ')'"),
        ("y ~ x)", "no opening"),
        ("y ~ `body mass", "does not close"),
        ("y ~ log(x, 2)", "one argument"),
        ("y ~ poly(x, 2, rwa=True)", "degree, raw"),
        ("y ~ rbf(x, centres=[1], centers=[1])", "at most once"),
        ("y ~ poly(x, z)", "constant"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ I(2)", "reads no column"),
        ("y ~ I(0 < x < 1)", "multiply"),
        ("y ~ I((x > 0) & (z > 0))", "multiply"),
        ("y ~ sepal.lenght", "did you mean 'Sepal.Length'?"),
        ("y ~ body_mass", "did you mean 'body mass'?"),
        ("y ~ x + X", "did you mean 'x'?"),
        (None, "is text"),
    ],
)
def test_a_bad_formula_gets_one_sentence_that_names_the_cause(text, cause):
    assert cause in refusal(text)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("x + " * 20_000 + "x", "50,000 characters"),
        ("(" * 5_000 + "x" + ")" * 5_000, "nests"),
        ("I(" + "-" * 20_000 + "x)", "nests"),
        ("I(" + "x+" * 20_000 + "x)", "nests"),
        ("I(x * 9**9**9)", "not a finite number"),
        ("rbf(x, 3, width=" + "9" * 400 + ")", "not a finite number"),
        ("(x + z)^9^9^9", "whole number"),
        (f"({'+'.join(MANY[:30])})^20", "2,000 design columns"),
        ("*".join(MANY[:30]), "2,000 design columns"),
        (f"({'+'.join(MANY[:400])}):({'+'.join(MANY[400:800])})", "100,000 steps"),
        (f"({'+'.join(MANY[:10])})^9" + "/v0" * 15_000, "100,000 steps"),
        (":".join(MANY[:31]), "30 factors"),
        (".", "2,000 design columns"),
    ],
    ids=lambda value: value[:20],
)
def test_a_formula_past_a_limit_is_refused(terms, cause):
    assert cause in refusal(f"y ~ {terms}", COLUMNS + MANY)


def test_a_dot_repeated_on_a_wide_table_is_refused():
    assert "100,000 steps" in refusal("y ~ ." + "+." * 100, ["y", *MANY[:1_999]])


def test_a_wide_table_and_a_needlessly_high_order_are_accepted():
    assert len(Formula.parse("y ~ .", ["y", *MANY[:1_999]]).terms) == 2_000
    assert Formula.parse("y ~ (x + z)^1000000000", COLUMNS) == Formula.parse("y ~ x*z", COLUMNS)


def test_the_deepest_brackets_may_hold_the_deepest_arithmetic():
    text = "y ~ " + "(x * z:" * 98 + "I(" + "g + " * 97 + "g)" + ")" * 98
    assert Formula.parse(text, COLUMNS).predictor_columns == ("x", "z", "g")


def test_a_repeated_column_name_matters_only_if_it_is_read():
    assert "2 columns named 'x'" in refusal("y ~ .", ["y", "x", "x"])
    assert Formula.parse("y ~ z", ["y", "x", "x", "z"]).predictor_columns == ("z",)


def test_a_missing_column_with_no_near_name_lists_the_columns():
    with pytest.raises(ValueError, match="no column 'weight'; its columns are 'a', 'b'"):
        find_columns(["a", "weight"], ["a", "b"])


_WORDS = "x z g . 0 1 2 + + - * : / ^ ( ) %in% I( C( poly( , = == [ ] { } 'a' True"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_WORDS.split()), min_size=1, max_size=7))
def test_any_string_of_tokens_is_parsed_or_gets_a_value_error(words):
    text = "y ~ " + " ".join(words)
    try:
        formula = Formula.parse(text, COLUMNS)
    except ValueError:
        refusal(text)
    else:
        assert set(formula.predictor_columns) <= set(COLUMNS[1:])


def test_parsing_a_formula_loads_no_heavy_library():
    parse = "truepost.features.Formula.parse('y ~ a*b', 'yab')"
    code = f"import sys, truepost.features; {parse}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pymc", "arviz", "matplotlib", "formulaic"} & set(loaded)
