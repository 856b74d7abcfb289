"""Bayesian regression in PyMC, checked against the exact answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truepost.analytic.conditioning import condition
    from truepost.posterior import Posterior
    from truepost.prediction import Prediction
    from truepost.regression import Fit, FitWarning, fit, load
    from truepost.verdict import Verdict, check

__all__ = [
    "Fit",
    "FitWarning",
    "Posterior",
    "Prediction",
    "Verdict",
    "check",
    "condition",
    "fit",
    "load",
]

# Each name is imported when it is first used, so that `truepost --help` need not wait for SciPy.
_HOMES = {
    "Fit": "regression",
    "FitWarning": "regression",
    "Posterior": "posterior",
    "Prediction": "prediction",
    "Verdict": "verdict",
    "check": "verdict",
    "condition": "analytic.conditioning",
    "fit": "regression",
    "load": "regression",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'truepost' has no attribute {name!r}")
    return getattr(import_module(f"truepost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
