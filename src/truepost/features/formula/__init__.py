"""From a formula's text to its terms. No data is touched, and no code is run.

Of `features`, it may import `kinds` and what that imports.
"""

from truepost.features.formula.formula import Formula
from truepost.features.formula.needs import needs_of
from truepost.features.formula.noise import parse_noise

__all__ = ["Formula", "needs_of", "parse_noise"]
