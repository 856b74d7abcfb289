"""Formulas and bases: from a table to the design matrix Φ, frozen once fitted."""

from truepost.features.formula import Formula
from truepost.features.frozen import Features
from truepost.features.noise import parse_noise
from truepost.tables.names import find_columns

__all__ = ["Features", "Formula", "find_columns", "parse_noise"]
