"""Bayesian regression in PyMC, checked against the exact answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truepost.analytic.conditioning import condition
    from truepost.checking import check
    from truepost.comparison import compare, maximise_evidence
    from truepost.graph import UnsupportedModel, derive, reference
    from truepost.posterior import Posterior, Prediction
    from truepost.regression import Fit, FitWarning, fit, load
    from truepost.verdict import Verdict
    from truepost.verdict.difference import compare_posteriors

__all__ = [
    "Fit",
    "FitWarning",
    "Posterior",
    "Prediction",
    "UnsupportedModel",
    "Verdict",
    "check",
    "compare",
    "compare_posteriors",
    "condition",
    "derive",
    "fit",
    "load",
    "maximise_evidence",
    "reference",
]

# Each name is imported when it is first used, so that `truepost --help` need not wait for SciPy.
_NAMES_BY_MODULE = {
    "analytic.conditioning": ["condition"],
    "checking": ["check"],
    "comparison": ["compare", "maximise_evidence"],
    "graph": ["UnsupportedModel", "derive", "reference"],
    "posterior": ["Posterior", "Prediction"],
    "regression": ["Fit", "FitWarning", "fit", "load"],
    "verdict": ["Verdict"],
    "verdict.difference": ["compare_posteriors"],
}
_SUBMODULES = ("conjugate", "sklearn", "testing")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"truepost.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"truepost.{module}"), name)
    raise AttributeError(f"module 'truepost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
