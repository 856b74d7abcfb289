"""Every public function explains its arguments, and has an example that pytest runs."""

import doctest
import inspect
import re

import pytest

import truepost
from truepost import conjugate
from truepost.posterior import LinearPrediction
from truepost.report import write_check_report
from truepost.sklearn import BayesianRegressor
from truepost.testing import assert_agrees

METHODS = {
    truepost.Fit: "predict means contrasts slopes r2 plan plot group_effects update save "
    "maximum_likelihood to_pymc sample report",
    truepost.Posterior: "summary draws to_arviz",
    truepost.Prediction: "interval to_frame",
    LinearPrediction: "draws log_density cdf",
    BayesianRegressor: "fit partial_fit predict predict_distribution",
}
EXPORTED = [getattr(module, name) for module in (truepost, conjugate) for name in module.__all__]
PUBLIC = [
    *filter(inspect.isfunction, EXPORTED),
    *(getattr(owner, name) for owner, names in METHODS.items() for name in names.split()),
    BayesianRegressor,
    assert_agrees,
    write_check_report,
]
for_each_public_function = pytest.mark.parametrize(
    "function", PUBLIC, ids=lambda each: each.__qualname__
)


@for_each_public_function
def test_a_public_function_has_an_example_that_calls_it(function):
    examples = doctest.DocTestParser().get_examples(function.__doc__)
    run = [each for each in examples if not each.options.get(doctest.SKIP)]
    assert any(f"{function.__name__}(" in each.source for each in run)
    assert any(each.want for each in run)


@for_each_public_function
def test_a_public_function_explains_each_argument_in_order(function):
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(function), re.MULTILINE)
    # `unknown` only gathers the options that `fit` does not have, to refuse them.
    arguments = inspect.signature(function).parameters
    assert explained == [name for name in arguments if name not in ("self", "fit", "unknown")]
