"""Formulas and bases: from a table to the design matrix Φ, frozen once fitted."""

from truepost.features.columns import require_columns
from truepost.features.formula import Formula
from truepost.features.frozen import Features

__all__ = ["Features", "Formula", "require_columns"]
