"""From a typed table to the design matrix Φ, by a formula that is frozen once fitted.

Start with `Features`, in `feature_map`. `formula/` turns text into terms, whose factors are
`nodes`. The formula's `calls` ask the rows for what they need, and freeze that as `bases` and
`categories`; `gp/` does so for gp terms. `layout` says which columns each term gives, the
`evaluator` fills them from a table's `columns`, and `rows` gathers a fit's arrays.
"""

from truepost.features.feature_map import Features
from truepost.features.formula import Formula, needs_of, parse_noise

__all__ = ["Features", "Formula", "needs_of", "parse_noise"]
