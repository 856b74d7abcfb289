"""Regression whose noise varies: log σ is linear in features of its own, and NUTS samples it."""

from truepost.varying.fitting import fit_varying
from truepost.varying.result import VaryingFit
from truepost.varying.saved import load_fit

__all__ = ["VaryingFit", "fit_varying", "load_fit"]
