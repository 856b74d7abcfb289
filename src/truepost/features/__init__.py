"""From a typed table to the design matrix Φ, by a formula that is frozen once fitted.

`formula/` turns text into terms, whose factors are `nodes`. `kinds` lists the functions that take
something from the data, each behind one `interface`: most are `calls` that give `bases`.
`placement` takes it, `layout` says which columns each term gives, and `Features` holds the result.
`contrasts` recodes those columns for the default priors.

It may import `tables`, `spec` and `arrays`.
"""

from truepost.features.feature_map import Features
from truepost.features.formula import Formula, needs_of, parse_noise

__all__ = ["Features", "Formula", "needs_of", "parse_noise"]
