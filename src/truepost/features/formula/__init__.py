"""From a formula's text to its terms. No data is touched, and no code is run.

`formula` splits the text into `tokens` and then into its two sides. `terms` expands the right side,
and `factors` reads each column name or call in it.
"""

from truepost.features.formula.formula import Formula, needs_of, parse_noise

__all__ = ["Formula", "needs_of", "parse_noise"]
