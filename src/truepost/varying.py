"""A released import path. A fit with varying noise is an ordinary `Fit`."""

from truepost.regression import Fit as VaryingFit
from truepost.regression import fit_varying

__all__ = ["VaryingFit", "fit_varying"]
