"""What R and patsy allow in a formula either works, or the error says what to write."""

import pytest

from truepost.features import Formula

COLUMNS = ["y", "x", "z", "g"]


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("g:offset(x)", "be added to the other terms"),
        ("offset(x, z)", "must hold one column"),
        ("offset(scale(x))", "must hold one column"),
        ("C(g, contr.sum)", r"contr\.sum.*reference="),
        ("C(g, contr.poly(3))", r"contr\.poly.*reference="),
        ("C(g, Sum)", "Sum.*reference="),
        ("factor(g)", r"write C\("),
        ("s(x)", r"s\(x\).*write gp\(x\)"),
        ("s(log(x), k=5, bs='cr', by=g)", r"gp\(x, by=g\)"),
        ("te(x, z, k=c(4, 4))", r"gp\(x, z\)"),
        ('s(g, bs="re")', r"\(1 \| g\)"),
        ("x:ar(z, by=g:x)", "added to the other terms"),
    ],
)
def test_the_error_says_what_to_write(term, advice):
    with pytest.raises(ValueError, match=advice):
        Formula.parse(f"y ~ {term}", COLUMNS)


def test_treatment_coding_needs_no_brackets():
    (factor,) = Formula.parse("y ~ C(g, contr.treatment)", COLUMNS).factors
    assert factor.options == {"reference": None}


def test_a_column_may_have_the_name_of_a_coding():
    formula = Formula.parse(
        "y ~ Sum + log(Treatment) + offset", ["y", "Sum", "Treatment", "offset"]
    )
    assert formula.predictor_columns == ("Sum", "Treatment", "offset")
